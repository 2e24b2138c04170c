"""One process answers many clients, on a clock that the test moves and with no sockets."""

import sys
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from flwr.app import ArrayRecord, Message, RecordDict
from msgspec import structs

from testbed.core.events.learning import AppOrder, ClientWorked
from testbed.core.nodes import SERVER
from testbed.core.topology import Topology
from testbed.flower.backend import LinkBackend
from testbed.flower.client import Client, Responder
from testbed.flower.exchanges import Exchanges
from testbed.flower.grid import LinkGrid
from testbed.flower.rounds import Rounds
from tests.flower.bench import A, B, C
from tests.message.exchange import deliver, normal

APP = """
import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

app = ClientApp()

@app.train()
def train(message, context):
    calls = context.state.setdefault("calls", MetricRecord({"count": 0}))
    calls["count"] += 1
    (weights,) = message.content["arrays"].to_numpy_ndarrays()
    step = np.random.normal(0, 0.01, weights.shape).astype(np.float32)
    seen = MetricRecord({"calls": calls["count"], "ttl": message.metadata.ttl})
    content = RecordDict({"arrays": ArrayRecord([weights + step]), "seen": seen})
    return Message(content, reply_to=message)
"""


class Loop:
    """Driver and transport of all nodes. A request takes `transit` seconds, and a reply none."""

    lock = nullcontext()
    wake = cancel = begin_work = end_work = lambda *_: None

    def __init__(self, folder, shared=True, transit=1.0):
        self.time, self.transit, self.events, self.sends = 0.0, transit, [], []
        self.report, self.send = self.events.append, self.sends.append
        settings = {"codec": "topk"}
        order = AppOrder(SERVER, Topology.star(3), 0, str(folder), {}, 10, 2, 1, settings, "")
        self.clients = [Client(structs.replace(order, node=node)) for node in range(3)]
        self.responders = [Responder(client.order, self) for client in self.clients]
        if shared:
            self.responders = self.responders[:1] * 3
        self.backend = LinkBackend(order, self, self)
        self.exchanges = Exchanges(self.backend, Rounds(self, self.backend.round_metrics), 3)
        self.grid = LinkGrid(self.exchanges, order.round_timeout, None)

    def now(self):
        return self.time

    def limit(self, _):
        return nullcontext()

    def hold(self, until):
        self.time = until

    def wait(self, until):
        if self.exchanges.rounds.paused:
            self.exchanges.rounds.proceed()
        elif not self.sends:
            self.time = until
            return False
        requests, self.sends[:], sent_at = list(self.sends), [], self.time
        for send in requests:
            for node in send.own:
                self.time = sent_at + self.transit
                delivery = replace(deliver(send, SERVER, node), deadline=sent_at + send.ttl)
                self.responders[node].answer(self.clients[node], delivery, self)
                if self.sends:
                    self.backend.receive(deliver(self.sends.pop(), node, SERVER), self.exchanges)
        return True

    def train(self, *nodes):
        content = RecordDict({"arrays": ArrayRecord([normal(0, 500)])})
        replies = self.grid.send_and_receive([Message(content, node, "train") for node in nodes])
        return [reply.content for reply in replies]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "counting.py").write_text(APP)
    components = 'serverapp = "counting:app"\nclientapp = "counting:app"'
    (tmp_path / "pyproject.toml").write_text(f"[tool.flwr.app.components]\n{components}")
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    yield tmp_path
    del sys.modules["counting"]


def test_one_process_answers_as_a_process_for_each_client_would(folder):
    runs = []
    for shared in (True, False):
        loop = Loop(folder, shared)
        replies = [each for nodes in [(A, B), (A, C), (A, B, C)] for each in loop.train(*nodes)]
        assert [reply["seen"]["calls"] for reply in replies] == [1, 1, 2, 1, 3, 2, 2]
        assert loop.time == 3 * (1 + 2)
        runs.append(np.array([reply["arrays"]["0"].numpy() for reply in replies]))
    assert np.array_equal(*runs)
    assert not np.array_equal(runs[0][0], runs[0][1])


@pytest.mark.parametrize(("transit", "ttls", "work"), [(7, [3], [2]), (9, [], [1]), (10, [], [])])
def test_a_client_works_no_longer_than_the_server_waits(folder, transit, ttls, work):
    loop = Loop(folder, transit=transit)
    assert [reply["seen"]["ttl"] for reply in loop.train(A)] == ttls
    worked = [event.compute_seconds for event in loop.events if isinstance(event, ClientWorked)]
    assert worked == work
