"""Whole messages in a radio cell, for the ideal transport: a flow holds one message at a time."""

import numpy as np

from testbed.core.compiler import compile_for
from testbed.link.model.state import Table
from testbed.link.radio.carriers import add_backlog, next_due, wake
from testbed.link.radio.scheduler import step
from testbed.link.radio.tables import CANDIDATES, RadioState

_STEPS_A_CALL = 200_000  # So that Python gets to see Ctrl-C.


class MessageRadio:
    def __init__(self, radio: RadioState) -> None:
        self._radio, self._ended = radio, np.zeros(CANDIDATES, int)
        self._replace = compile_for(_replace, radio, 0, 0.0, 0.0, 0.0)
        self._run = compile_for(_run, radio, 0.0, self._ended)
        self.due = np.inf
        """When its next step begins."""

    def replace(self, flow: int, now: float, backlog: float, message: float) -> float:
        """Gives a flow the rest of a message of some size. Returns the bytes that it had left."""
        left, self.due = self._replace(self._radio, flow, now, backlog, message)
        return left

    def run(self, until: float) -> tuple[float, list[tuple[int, float]]]:
        """Stops early at a step that ends messages. Returns its time, and their flows and ends."""
        at, count, self.due = self._run(self._radio, until, self._ended)
        ends = self._radio.flows["ready_at"]
        return at, [(flow, float(ends[flow])) for flow in self._ended[:count].tolist()]


def _replace(
    radio: RadioState, number: int, now: float, backlog: float, message: float
) -> tuple[float, float]:
    flow = radio.flows[number]
    if flow.is_queued:
        wake(radio, flow.carrier, now)
    left, flow.backlog, flow.message = flow.backlog, 0.0, message
    if backlog:
        add_backlog(radio, number, now, backlog)
    return left, next_due(radio)


def _run(radio: RadioState, until: float, ended: Table) -> tuple[float, int, float]:
    at, count = until, 0
    for _ in range(_STEPS_A_CALL):
        if count or next_due(radio) > until or next_due(radio) == np.inf:
            break
        at = next_due(radio)
        for place in range(step(radio, radio.earliest[1])):
            if not radio.flows[radio.transmissions[place].flow].is_queued:
                ended[count] = radio.transmissions[place].flow
                count += 1
    return at, count, next_due(radio)
