"""The verdict must neither cry wolf nor miss a link that did not hold."""

import pytest

from testbed.core.events.learning import ClientWorked, MessageSent, RoundEnded
from testbed.core.events.link import LinkMeasured
from testbed.core.events.transport import ModemAccount
from testbed.core.nodes import EVERYONE, SERVER
from testbed.link.network import NetworkSpec
from testbed.link.userspace.fidelity import measure
from testbed.link.userspace.timing import new_timing
from testbed.link.virtual import VirtualAir
from testbed.results.fidelity import Fidelity

OUTAGE = [{"at": "0.1s", "loss": 1}, {"at": "0.2s", "loss": 0.5}]


def judged(link, clients, packets, tamper=None):
    network = NetworkSpec.star(link, clients)
    air = VirtualAir(network)
    for number in range(packets):
        air.send(number * 1e-3, SERVER, EVERYONE, None, 100)
    if tamper:
        air.state.losses[tamper] *= 1.15
    return measure(
        network, air.state, new_timing(2 * clients), ring_drops=0, seconds=packets * 1e-3
    )


@pytest.mark.parametrize("packets", [3, 400])
@pytest.mark.parametrize("schedule", [[], OUTAGE])
@pytest.mark.parametrize("burst", ["none", "10 packets", "300 packets", "1ms", "200ms"])
@pytest.mark.parametrize("loss", [0.001, 0.3, 0.9])
def test_chance_raises_no_alarm_on_hundreds_of_links(loss, burst, schedule, packets):
    assert judged({"loss": loss, "burst": burst, "schedule": schedule}, 300, packets).notes == []


@pytest.mark.parametrize(("burst", "value"), [("5 packets", 5), ("5ms", 0.005)])
def test_rows_put_measured_beside_asked(burst, value):
    row = judged({"loss": 0.3, "burst": burst}, 1, 50_000).rows[1]
    assert (row["direction"], row["loss"], row["burst"]) == ("downlink", 0.3, value)
    assert row["measured_loss"] == pytest.approx(0.3, abs=0.02)
    assert row["measured_burst"] == pytest.approx(value, rel=0.06)


@pytest.mark.parametrize(
    ("burst", "tamper", "words"),
    [
        ("none", "lost", "client-0 downlink lost 3"),
        ("5 packets", "ended", "client-0 downlink had"),
        ("5ms", "ended", "client-0 downlink had"),
    ],
)
def test_a_link_that_does_something_else_is_noticed(burst, tamper, words):
    (note,) = judged({"loss": 0.3, "burst": burst}, 1, 50_000, tamper).notes
    assert words in note


def verdict(*events):
    fidelity = Fidelity()
    for event in events:
        fidelity.handle(event)
    return fidelity.verdict()


def modem(cpu=0.2, starved=0.1, drops=0, active=2.0):
    return ModemAccount(
        node=SERVER,
        active_seconds=active,
        cpu_seconds=cpu,
        starved_seconds=starved,
        socket_drops=drops,
        details={},
    )


def work(overrun):
    return ClientWorked(
        client=3,
        round=2,
        kind="train",
        started_at=0,
        compute_seconds=2 + overrun,
        overrun_seconds=overrun,
        metrics={},
    )


def round_of(seconds):
    return RoundEnded(
        round=1,
        started_at=0,
        seconds=seconds,
        train_seconds=seconds,
        updates_expected=2,
        updates_delivered=2,
        metrics={},
    )


HELD = LinkMeasured(rows=[], notes=[])


def test_a_run_that_sent_nothing_has_no_link_to_check():
    assert verdict() == {"ok": True, "notes": [], "links": []}


def test_a_healthy_run_is_ok():
    assert verdict(HELD, modem(), modem(0.01, 0.04, active=0.05), work(0), work(0.005))["ok"]
    assert verdict(HELD, round_of(30), modem(starved=0.7))["ok"]


@pytest.mark.parametrize(
    ("events", "words"),
    [
        ([MessageSent(1, 0, "downlink", 0, 1, "train", 9, 9, 0)], "unchecked"),
        ([LinkMeasured([], ["The emulator ran late."])], "ran late"),
        ([HELD, work(0.1), work(0.5), work(0.2)], "client-3 took 2.50 s in round 2"),
        ([HELD, round_of(2), modem(starved=0.7)], "waited for a CPU for 0.70 s"),
        ([HELD, round_of(30), modem(starved=1.5)], "waited for a CPU for 1.50 s"),
        ([HELD, modem(cpu=1.9, starved=0)], "worked for 1.90 s"),
        ([HELD, modem(drops=40)], "dropped 40 packets at server"),
    ],
)
def test_each_cause_fails_the_verdict_by_name(events, words):
    found = verdict(*events)
    assert not found["ok"] and words in found["notes"][0]
