"""Servers that sample by either API, or steer the network themselves."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerConfig
from flwr.server import strategy as legacy
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg, FedMedian

from testbed import network

MODEL = [np.random.default_rng(0).normal(size=(100, 100)).astype(np.float32)]


def trained(arrays):
    return [each + np.random.normal(size=each.shape).astype(np.float32) for each in arrays]


class Legacy(NumPyClient):
    def fit(self, parameters, config):
        return trained(parameters), 1, {}


def answer(message, context, as_legacy):
    if "arrays" not in message.content:
        return as_legacy(message, context)
    content = {"metrics": MetricRecord({"num-examples": 1})}
    if message.metadata.message_type == "train":
        content["arrays"] = ArrayRecord(trained(message.content["arrays"].to_numpy_ndarrays()))
    return Message(RecordDict(content), reply_to=message)


client = ClientApp(client_fn=lambda context: Legacy().to_client(), mods=[answer])
server = ServerApp()


def train(grid):
    content = RecordDict({"arrays": ArrayRecord(MODEL)})
    grid.send_and_receive(Message(content, node, "train") for node in network.clients())


@server.main()
def main(grid, context):
    match context.run_config["style"]:
        case "sampling":
            FedAvg(0.5, fraction_evaluate=1.0).start(grid, ArrayRecord(MODEL), 3)
            first = ndarrays_to_parameters(MODEL)
            old = legacy.FedAvg(fraction_fit=0.5, fraction_evaluate=0, initial_parameters=first)
            ServerApp(strategy=old, config=ServerConfig(2))(grid, context)
        case "median":
            FedMedian().start(grid, ArrayRecord(MODEL), 1)
        case "shares":
            for node, share in zip(network.clients(), (0.25, "75%"), strict=True):
                network.assign(node, bandwidth=share)
            train(grid)
            known = [asdict(ue) for ue in network.clients().values()]
            Path("known.json").write_text(json.dumps(known, default=str))
