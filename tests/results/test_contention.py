"""The verdict on rounds that this machine slowed."""

import os
import subprocess
import sys
import time

import pytest

from testbed.core.cpu import waited_for_cpu
from testbed.core.events.learning import CpuWaited, RoundEnded
from testbed.core.events.link import StartClock
from testbed.core.events.transport import ModemAccount
from testbed.core.nodes import SERVER
from testbed.driver.real.app import AppDriver
from testbed.results.fidelity import Fidelity


def notes(*events, limited=()):
    fidelity = Fidelity(limited)
    for event in events:
        fidelity.handle(event)
    return fidelity.verdict()["notes"]


def ended(round, seconds=2.0, **fields):
    return RoundEnded(round, 0.0, seconds, seconds, 4, 4, {}, **fields)


@pytest.mark.parametrize("part", ["training", "evaluation", "coding"])
def test_each_part_that_waited_for_a_cpu_is_named(part):
    (note,) = notes(*(CpuWaited(client, 1, part, 0.6) for client in range(4)), ended(1))
    assert f"{part} waited for a CPU for about 0.60 s of their 2.00 s" in note
    assert ("Set `compute`" in note) == (part == "training")


def test_waits_add_up_over_rounds_whichever_client_is_sampled():
    rounds = [(CpuWaited(n, n, "training", 0.2), ended(n, 1.0)) for n in range(1, 5)]
    (note,) = notes(*sum(rounds, ()), CpuWaited(SERVER, 4, "coding", 0.1))
    assert "training and coding waited for a CPU for about 0.90 s" in note


def test_waits_side_by_side_count_once():
    assert not notes(*(CpuWaited(client, 1, "training", 0.15) for client in range(9)), ended(1))
    overlapping = [
        (CpuWaited(n, n, "training", 0.1), ended(n, 0.2, updates_open=8)) for n in range(1, 10)
    ]
    assert not notes(*sum(overlapping, ()))


def test_waits_that_are_asked_for_or_come_before_round_1_do_not_count():
    assert not notes(CpuWaited(0, 1, "training", 1.0), ended(1), limited={0})
    assert not notes(CpuWaited(0, 0, "queries", 1.0), StartClock(0.0), ended(1))


def test_a_stopped_modem_fails_the_verdict_however_long_the_run():
    account = ModemAccount(1, 0.0, 0.0, 0.0, 0, {}, stalled_seconds=2.0)
    (note,) = notes(ended(1, 500.0), account)
    assert "client-1 was stopped with work to do, for up to 2.00 s" in note


def test_a_server_that_the_testbed_held_up_fails_the_verdict():
    assert "held the server up for 0.50 s" in notes(ended(1, held_seconds=0.5))[0]


def test_the_kernel_reports_a_wait_for_a_shared_core():
    heard, allowed = [], os.sched_getaffinity(0)
    control = type("Control", (), {"send": lambda _, event: heard.append(event)})()
    os.sched_setaffinity(0, {min(allowed)})
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as rival:
        try:
            before, until = waited_for_cpu(), time.thread_time() + 0.1
            while time.thread_time() < until:
                pass
            AppDriver(control).end_work(before, 0, 1, "training")
        finally:
            rival.kill()
            os.sched_setaffinity(0, allowed)
    assert [(wait.node, wait.part) for wait in heard] == [(0, "training")]
