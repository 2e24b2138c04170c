"""The server's driver. The simulation runs inside the ServerApp's waits."""

import math
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

from testbed.core.delivery import Delivery, Send
from testbed.core.errors import RunError
from testbed.core.events import Event
from testbed.core.events.learning import AppOrder, Proceed, RoundStarting
from testbed.core.nodes import SERVER
from testbed.driver.virtual import app_time
from testbed.driver.virtual.app_code import place_of
from testbed.driver.virtual.node_driver import NodeDriver
from testbed.driver.virtual.simulation import Simulation
from testbed.driver.virtual.spin import Spin
from testbed.driver.virtual.waits import Waits
from testbed.flower.edges.backend import open_backend
from testbed.flower.exchanges import LONGEST_WAIT
from testbed.flower.grid import LinkGrid
from testbed.flower.hooks import Call, add_hooks
from testbed.flower.server import Server

_POLLS_OF_A_SPIN = 3
_END_OF_TIME = 1e10  # Three centuries.
_IDLE_WAITS, _IDLE_SECONDS = 1000, 10  # In real time, with nothing under way and nothing sent.


class VirtualServer(NodeDriver):
    """Also its port, and its app's clock. That is ahead of the simulation's while it computes."""

    def __init__(
        self,
        simulation: Simulation,
        order: AppOrder,
        measures: bool,
        abort: Callable[[BaseException], NoReturn],
    ) -> None:
        """If it `measures`, the server's work takes its CPU time, and else none."""
        super().__init__(simulation, SERVER)
        self.on_round: Callable[[int], None]
        self.waits = Waits(self._advance, self._notice)
        self.lock, self.wake = self.waits.lock, self.waits.wake
        self._abort, self._measures = abort, False
        self._at, self._cpu = simulation.now, threading.local()
        self._inbox: deque[Delivery | Event] = deque()
        self._moved_on()
        self._idle_waits, self._idle_since = 0, (0.0, 0.0)
        self._most_errors = _POLLS_OF_A_SPIN * order.topology.clients
        simulation.nodes[SERVER] = self
        app_time.stamp_messages(lambda: self._at)
        add_hooks(LinkGrid, pull_messages=self._pull)
        self._backend = open_backend(order, self, self)
        self.server = Server(order, self, self._backend)
        self._rounds, self._measures = self.server.exchanges.rounds, measures

    def run(self) -> None:
        self._take_inbox()
        self._skip_cpu()
        self.server.handle(Proceed())
        app_time.clock = self
        self.server.run()

    # For the Flower layer.

    def now(self) -> float:
        if self._measures:
            before, self._cpu.seconds = getattr(self._cpu, "seconds", 0.0), time.thread_time()
            if self._rounds.is_timed:
                self._at += self._cpu.seconds - before
        return self._at

    def report(self, event: Event) -> None:
        if isinstance(event, RoundStarting):
            self.catch_up()
            self.on_round(event.round)
            self._take_inbox()
            self.server.handle(Proceed())
        else:
            super().report(event)

    def wait(self, until: float) -> bool:
        return self.waits.wait(until, wakeable=True)

    def send(self, send: Send) -> None:
        self._moved_on()
        self._idle_waits = 0
        super().send(send)
        self._skip_cpu()

    # For the simulation.

    def deliver(self, node: int, delivery: Delivery) -> None:
        self.tell(delivery)

    def tell(self, news: Delivery | Event) -> None:
        self._inbox.append(news)
        self._simulation.stop()

    def catch_up(self) -> None:
        """Lets all happen that did while the server computed."""
        now = self.now()
        while not self._run(now):
            pass

    # For the app.

    def read(self, caller: FrameType) -> float:
        self._read_while_polling = True
        if step := self._spin.step(caller):
            self._pass(step, caller, wakeable=False)
        return self.now()

    def present(self, reading: float) -> float:
        return reading

    def sleep(self, seconds: float, caller: FrameType) -> None:
        self._pass(seconds, caller, wakeable=False)
        self._moved_on()

    def _pull(self, call: Call) -> Any:
        """An app that asks the same again and again without a sleep is waiting, so time passes."""
        grid, message_ids = call.args[0], tuple([*call.args, *call.kwargs.values()][1])
        if self._measures:
            with self.lock:
                self._advance(-math.inf)
        replies = call.function(grid, message_ids)
        news = [reply for reply in replies if reply.metadata.message_type != "system"]
        if any(reply.has_content() for reply in news):
            self._moved_on()
            return replies
        if not self._polls:
            self._polling_since, self._read_while_polling = self._at, False
        # A client that is down fails at once, however often it is asked.
        question, most = (None, self._most_errors) if news else (message_ids, _POLLS_OF_A_SPIN)
        self._polls[question] = count = self._polls.get(question, 0) + 1
        if count >= most:
            # One that reads the clock may have a time-out of its own, which ends at most 1% late.
            step = max((self._at - self._polling_since) / 100, 1e-3)
            if not self._read_while_polling and (deadlines := self._deadlines()):
                step = min(deadlines) - self._at
            self._pass(step, sys._getframe(), wakeable=True)
        return replies

    def _deadlines(self) -> list[float]:
        with self.lock:
            requests = self.server.exchanges.open.values()
            return [request.deadline - request.envelope.offline_for for request in requests]

    def _moved_on(self) -> None:
        self._spin = Spin(self._notice)
        self._polls: dict[tuple[str, ...] | None, int] = {}

    def _pass(self, seconds: float, caller: FrameType, wakeable: bool) -> None:
        with self.lock:
            if not self._idle_waits:
                self._idle_since = time.monotonic(), self._at
            self._idle_waits += 1
            if (
                not self._idle_waits % _IDLE_WAITS and self._is_in_vain()
            ) or self._at > _END_OF_TIME:
                self._abort(waits_for_ever(caller))
            self.waits.wait(self.now() + seconds, wakeable)

    def _is_in_vain(self) -> bool:
        """Whether the app has long waited with nothing under way, and for no client's return."""
        if max(self._deadlines(), default=0.0) > self._at:
            self._idle_waits = 0
            return False
        real, virtual = self._idle_since
        patience = LONGEST_WAIT if self.server.exchanges.presence.offline() else 0
        return time.monotonic() - real > _IDLE_SECONDS and self._at - virtual > patience

    def _advance(self, until: float) -> float:
        """To that time, or to news for the server."""
        if self._measures:
            self.catch_up()
        if not self._inbox and until >= self._at:
            self._run(until)
        if self._inbox:
            self._take_inbox()
        return self._at

    def _run(self, until: float) -> bool:
        try:
            done = self._simulation.run(until)
        except Exception as error:  # Raised in the app's sleep, it might be swallowed.
            self._abort(error)
        self._at = max(self._at, self._simulation.now)
        self._skip_cpu()
        return done

    def _take_inbox(self) -> None:
        news, self._inbox = self._inbox, deque()
        try:
            for each in news:
                if isinstance(each, Delivery):
                    self._backend.receive(each, self.server.exchanges)
                else:
                    self.server.handle(each)
        except Exception as error:
            self._abort(error)

    def _skip_cpu(self) -> None:
        """What this thread has computed since the last reading was the simulator's work."""
        if self._measures:
            self._cpu.seconds = time.thread_time()

    def _notice(self, text: str) -> None:
        self._rounds.notice(text, text)


def waits_for_ever(frame: FrameType) -> RunError:
    return RunError(
        f"The ServerApp waits for something that cannot come ({place_of(frame)}). "
        "Give that wait an end, or sleep with time.sleep, which passes virtual time."
    )
