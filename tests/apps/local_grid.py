"""Runs a bundled app in this process, with no link between its server and its clients."""

import importlib
import random
import tomllib
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from flwr.app import Context, RecordDict
from flwr.serverapp.strategy import Strategy
from flwr.supercore.task_identity import TaskIdentity

import testbed.apps

torch.set_num_threads(1)


def defaults(app):
    project = Path(testbed.apps.__file__).with_name(app) / "pyproject.toml"
    return tomllib.loads(project.read_text())["tool"]["flwr"]["app"]["config"]


def settings_of(app, config=None):
    module = importlib.import_module(f"testbed.apps.{app}.settings")
    return module.RunConfig.of(defaults(app) | (config or {}))


class LocalGrid:
    def __init__(self, client_app, contexts, tamper):
        self.client_app, self.contexts, self.tamper = client_app, contexts, tamper
        self.sent, self.replies = [], []

    def get_node_ids(self):
        return list(self.contexts)

    def send_and_receive(self, messages, timeout=None):
        messages = list(messages)
        replies = [self.client_app(m, self.contexts[m.metadata.dst_node_id]) for m in messages]
        self.sent += messages
        self.replies += replies
        return self.tamper(replies)


def run_app(app, clients, config=None, seed=0, tamper=lambda replies: replies):
    """The strategy's result, and the grid with all that crossed it."""
    module = importlib.import_module(f"testbed.apps.{app}.app")
    run_config = defaults(app) | (config or {})

    def context(node, **node_config):
        return Context(1, node, node_config, RecordDict(), run_config)

    contexts = {
        10 + k: context(10 + k, **{"partition-id": k, "num-partitions": clients})
        for k in range(clients)
    }
    grid = LocalGrid(module.client, contexts, tamper)
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)
    results, start = [], Strategy.start

    def observed(*args, **kwargs):
        results.append(start(*args, **kwargs))
        return results[-1]

    identity = mock.patch.multiple(TaskIdentity, _run_id=1, _node_id=1, _task_id=1)
    with identity, mock.patch.object(Strategy, "start", observed):
        module.server(grid, context(1))
    return results[0], grid
