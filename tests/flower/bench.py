"""The server's side of a run, with a test in the part of the link and of the experiment."""

import time

from flwr.app import Error, Message, RecordDict

from testbed.core.events.learning import RoundStarting
from testbed.driver.real.app import AppDriver
from testbed.flower.exchanges import Backend, Exchanges
from testbed.flower.grid import LinkGrid
from testbed.flower.private import set_identity
from testbed.flower.rounds import Rounds

A, B, C = 1000, 1001, 1002


class Bench(Backend):
    def __init__(self, now=time.monotonic):
        set_identity(1, 1)
        self.events, self.sent, self.cancelled = [], [], []
        self.control = type("Control", (), {"send": lambda _, event: self.hear(event)})()
        self.driver = AppDriver(self.control)
        self.driver.now = now
        self.rounds = Rounds(self.driver, self.round_metrics)
        self.exchanges = Exchanges(self, self.rounds, 3)
        self.grid = LinkGrid(self.exchanges, None, None)
        self.rounds.proceed()

    def hear(self, event):
        self.events.append(event)
        if isinstance(event, RoundStarting):
            self.between_rounds()
            self.rounds.proceed()

    def heard(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def send(self, requests, contents):
        self.sent += [(request, contents[request.client]) for request in requests]

    def cancel(self, number):
        self.cancelled.append(number)

    between_rounds = abandon = forget = lambda *_: None

    def push(self, *nodes, kind="train", ttl=None, content=None, group=""):
        messages = [
            Message(content or RecordDict(), node, kind, ttl=ttl, group_id=group) for node in nodes
        ]
        return self.grid.push_messages(messages)

    def answer(self, error=None):
        request, _ = self.sent.pop(0)
        reply = Message(Error(2, error) if error else RecordDict(), reply_to=request.stub)
        with self.driver.lock:
            self.exchanges.replied(request, reply)
