"""The server's side of control, with a test in the part of the app and of the network."""

from pathlib import Path

from flwr.app import Message, RecordDict

from testbed.core.events.link import RadioAssigned
from testbed.core.nodes import SERVER
from testbed.flower.backend import LinkBackend
from testbed.flower.control import Control
from testbed.runtime.orders import AppOrders
from testbed.scenario import Draft
from tests.flower.bench import Bench


def resolve(**keys):
    written = {"app": "payload", "clients": 3, "clock": "virtual"} | keys
    return Draft(written, "scenario", Path.cwd()).resolve()


class Station(Bench):
    def __init__(self, **keys):
        self.now = 0.0
        super().__init__(lambda: self.now)
        order = AppOrders(resolve(**keys), Path()).of(SERVER)
        backend = LinkBackend(order, self.driver, None)
        self.exchanges.watcher = self.control = Control(order, self.exchanges, backend)

    def send(self, requests, contents):
        super().send(requests, contents)
        for request in requests:
            request.size = 100_000

    def assign(self, node, bandwidth=None, power=None, codec=None):
        self.control.assign(node, bandwidth, power, codec)

    def ask(self, *nodes, kind="train"):
        self.grid.push_messages(Message(RecordDict(), node, kind) for node in nodes)

    def shares(self):
        """As the air now has them."""
        told = {c: s for event in self.heard(RadioAssigned) for c, s in event.shares.items()}
        return {client: share for client, share in told.items() if share}
