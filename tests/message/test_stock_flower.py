"""The mod and the Grid wrapper, between a stock strategy and a stock ClientApp."""

import itertools
import os

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.common import serde
from flwr.serverapp.strategy import FedAvg

from testbed.core.errors import InputError
from testbed.flower import compression
from testbed.flower.compression import CompressedGrid, CompressionMod
from testbed.flower.private import set_identity
from tests.message.coarse import NAME as COARSE
from tests.message.exchange import Cell, normal

NODES, SIZE = (11, 12), 3000


@pytest.fixture(autouse=True)
def identity():
    set_identity(1, 1)


def trained(weights, node):
    return weights + np.float32(0.1) * (normal(node, SIZE) - weights)


def client_app(*mods):
    app = ClientApp(mods=list(mods))

    @app.train()
    def train(message, context):
        weights = trained(message.content["arrays"]["w"].numpy(), context.node_id)
        arrays, metrics = ArrayRecord({"w": Array(weights)}), MetricRecord({"num-examples": 1})
        return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)

    return app


class Deployment:
    """Like Flower's own: messages and contexts are serialised, and each message gets a new app."""

    def __init__(self, make_app):
        self.make_app = make_app
        self.contexts = {node: Context(1, node, {}, RecordDict(), {}) for node in NODES}
        self.ids, self.replies, self.bytes = map(str, itertools.count()), {}, 0

    def get_node_ids(self):
        return NODES

    def push_messages(self, messages):
        for message in messages:
            vars(message.metadata)["_message_id"] = next(self.ids)
            node = message.metadata.dst_node_id
            context = serde.context_from_proto(serde.context_to_proto(self.contexts[node]))
            reply = self.make_app()(self.carry(message), context)
            self.contexts[node] = context
            self.replies[message.metadata.message_id] = self.carry(reply)
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, message_ids):
        return [self.replies.pop(message_id) for message_id in message_ids]

    def send_and_receive(self, messages, timeout=None):
        return self.pull_messages(self.push_messages(messages))

    def carry(self, message):
        proto = serde.message_to_proto(message)
        self.bytes += proto.ByteSize()
        return serde.message_from_proto(proto)


def request(node, weights):
    return Message(RecordDict({"arrays": ArrayRecord({"w": Array(weights)})}), node, "train")


def federate(grid):
    first = ArrayRecord({"w": Array(normal(0, SIZE))})
    return FedAvg(fraction_evaluate=0).start(grid, first, num_rounds=6).arrays["w"].numpy()


def test_it_learns_what_the_testbed_learns_on_fewer_bytes():
    coded, plain = Deployment(lambda: client_app(CompressionMod(COARSE))), Deployment(client_app)
    result = federate(CompressedGrid(coded, COARSE))
    assert np.abs(result - federate(plain)).max() < 0.1
    assert coded.bytes < 0.3 * plain.bytes

    cell, weights = Cell(2, codec=COARSE), normal(0, SIZE)
    for _ in range(6):
        replies = [
            cell.answer(
                c, sent, lambda given, c=c: {"a": {"w": trained(given["a"]["w"], NODES[c])}}
            )
            for c, sent in cell.send({"a": {"w": weights}}).items()
        ]
        weights = sum(cell.server.unpack(each).records["a"]["w"] / 2 for each in replies)
    assert np.array_equal(result, weights)


def test_a_node_that_lost_its_context_costs_one_update():
    deployment = Deployment(lambda: client_app(CompressionMod(COARSE)))
    grid, errors = CompressedGrid(deployment, COARSE), []
    for round_ in range(4):
        if round_ == 2:
            deployment.contexts[11].state = RecordDict()
        ids = grid.push_messages([request(11, normal(0, SIZE) + round_ / 100) for _ in range(2)])
        errors.append([reply.has_error() for reply in grid.pull_messages(ids)])
    assert errors == [[False, False], [False, False], [True, True], [False, False]]


@pytest.fixture
def memory_files(monkeypatch, tmp_path):
    monkeypatch.setenv("FLWR_HOME", str(tmp_path))
    monkeypatch.setattr(compression, "_MOST_IN_CONTEXT", SIZE)
    (tmp_path / "testbed.memory").mkdir()
    return tmp_path / "testbed.memory"


def test_a_large_memory_is_one_private_file_and_changes_no_result(memory_files, monkeypatch):
    (memory_files / "of an old run").touch()
    os.utime(memory_files / "of an old run", (0, 0))
    deployment = Deployment(lambda: client_app(CompressionMod(COARSE)))
    result = federate(CompressedGrid(deployment, COARSE))
    assert [file.stat().st_mode & 0o77 for file in memory_files.iterdir()] == [0] * len(NODES)
    assert serde.context_to_proto(deployment.contexts[11]).ByteSize() < 200

    monkeypatch.setattr(compression, "_MOST_IN_CONTEXT", 100 * SIZE)
    in_context = Deployment(lambda: client_app(CompressionMod(COARSE)))
    assert np.array_equal(result, federate(CompressedGrid(in_context, COARSE)))


def test_a_node_that_lost_its_file_costs_one_update(memory_files):
    grid = CompressedGrid(Deployment(lambda: client_app(CompressionMod(COARSE))), COARSE)
    errors = []
    for round_ in range(4):
        if round_ == 2:
            next(memory_files.iterdir()).unlink()
        (reply,) = grid.send_and_receive([request(11, normal(0, SIZE) + round_ / 100)])
        errors.append(reply.has_error())
    assert errors == [False, False, True, False]


def test_unequal_codecs_and_bad_options_are_named():
    grid = CompressedGrid(Deployment(lambda: client_app(CompressionMod("fp16"))), COARSE)
    with pytest.raises(InputError, match="Give both the same codec"):
        grid.send_and_receive([request(11, normal(0, SIZE))])
    with pytest.raises(InputError, match=r"codec: unknown codec 'ncc'"):
        CompressionMod("ncc")
