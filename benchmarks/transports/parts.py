"""Each part measures some cases, and yields a row for each with its target."""

import math
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.table import Result
from benchmarks.transports import uftp
from benchmarks.transports.measure import Case, Measured, measure
from testbed.core.nodes import SERVER
from testbed.runtime.namespaces import run_in_new_network
from testbed.transport.conformance.virtual import VirtualNetwork

MB = 1_000_000
LOSSES = [tenths / 10 for tenths in range(10)]
CELL = {"rate": "50Mbit"}
KCP = f"{Path(__file__).with_name('kcp_plugin.py')}:Kcp"
# KCP has no congestion control, so it gets the two windows that do best on this link.
RIVALS = {
    "tcp": "tcp",
    "quic": "quic",
    "kcp-128": {"name": KCP, "window": 128},
    "kcp-256": {"name": KCP, "window": 256},
}


def _note(measured: Measured) -> str:
    return "" if measured.link_held else " (link did not hold)"


def _against_floor(measured: Measured, most_bytes: float, most_time: float) -> Result:
    first, later = measured.first, measured.later
    return Result(
        measured.case.label,
        f"bytes {later.bytes_factor:.3f} ({first.bytes_factor:.2f}), "
        f"time {later.time_factor:.2f} ({first.time_factor:.2f}), {later.seconds:.3f} s, "
        f"feedback {later.feedback_share:.1%}{_note(measured)}",
        f"{most_bytes}, {most_time}",
        later.bytes_factor <= most_bytes and later.time_factor <= most_time,
    )


def large(folder: Path) -> Iterator[Result]:
    for measured in measure(
        [Case(f"4 MB, loss {p}", 4 * MB, p, seed=int(10 * p)) for p in LOSSES], folder
    ):
        yield _against_floor(measured, 1.1, 1.2)


def small(folder: Path) -> Iterator[Result]:
    cases = [Case(f"110 KB, loss {p}", 110_000, p, rounds=21, seed=int(10 * p)) for p in LOSSES]
    for measured in measure(cases, folder):
        yield _against_floor(measured, 1.35, 2)


def rivals(folder: Path) -> Iterator[Result]:
    for loss in (0, 0.1, 0.3, 0.5, 0.7, 0.9):
        case = Case(f"4 MB, loss {loss}", 4 * MB, loss, rounds=4 if loss < 0.5 else 2)
        case = replace(case, timeout=math.ceil(max(2.6 * case.floor_seconds(0), 6)))
        (ours,) = measure([case], folder / f"fountain-{loss}")
        # From half loss on, the rivals mostly wait for their timers, so they run side by side.
        cases = [replace(case, label=name, transport=rival) for name, rival in RIVALS.items()]
        theirs = measure(cases, folder / f"rivals-{loss}", jobs=1 if loss < 0.5 else len(cases))
        ratio = min(case.timeout, *(one.later.seconds for one in theirs)) / ours.later.seconds
        target = 2 if loss >= 0.3 else 1 / 1.1 if loss == 0 else None
        times = ", ".join(f"{one.case.label} {_seconds(one)}" for one in theirs)
        yield Result(
            case.label,
            f"fountain {_seconds(ours)}, {times}: at least {ratio:.2f} times as fast{_note(ours)}",
            f"{target:.2g}" if target else "",
            ratio >= target if target else None,
        )


def _seconds(measured: Measured) -> str:
    seconds = measured.later.seconds
    return f">{measured.case.timeout} s" if seconds == math.inf else f"{seconds:.2f} s"


def baselines(folder: Path) -> Iterator[Result]:
    cases = [
        Case(f"1 MB, loss {p}, {name}", MB, p, name, rounds=3)
        for p in (0.3, 0.7)
        for name in ("fountain", "fountain-stop", "arq")
    ]
    for measured in measure(cases, folder):
        yield _against_floor(measured, 0, 0)._replace(target="", met=None)


def hard(folder: Path) -> Iterator[Result]:
    base = Case("", 4 * MB, 0.3)
    cases = [
        replace(base, label="bursts of 20 packets", link={"burst": "20 packets"}, rounds=10),
        replace(base, label="100 ms each way", link={"delay": "100ms"}),
        replace(base, label="a 20 ms queue", link={"queue": "20ms"}),
        replace(base, label="500 KB at 1 Mbit/s", size=MB // 2, link={"rate": "1Mbit"}, rounds=3),
        replace(base, label="rate falls tenfold", rounds=1, fall=(0.48, "5Mbit")),
        # A schedule runs on the clock, so a run has one fall. Here it comes amid round 2.
        *(replace(base, rounds=2, fall=(1.55, "5Mbit"), seed=seed) for seed in range(3)),
    ]
    *steady, falling, one, two, three = measure(cases, folder)
    rounds = [falling.first, *(run.rounds[1] for run in (one, two, three))]
    for measured in (*steady, replace(falling, rounds=rounds)):
        yield _against_floor(measured, 1.2, 1.5)


def cell(folder: Path) -> Iterator[Result]:
    base = Case("cell, at once", MB, 0.3, rounds=3, clients=16, cell=CELL)
    plain = [base, replace(base, label="cell, staggered", stagger=0.5)]
    harder = [
        replace(base, label="cell, 100 ms each way", link={"delay": "100ms"}),
        replace(base, label="cell, 20 ms queue", cell=CELL | {"queue": "20ms"}),
    ]
    for measured in measure(plain + harder, folder):
        first, later, is_plain = measured.first, measured.later, measured.case in plain
        yield Result(
            measured.case.label,
            f"time {later.time_factor:.2f} ({first.time_factor:.2f}), "
            f"overflow {measured.overflow:.1%}{_note(measured)}",
            "1.2, 5%" if is_plain else "10%",
            later.time_factor <= 1.2 and measured.overflow < 0.05
            if is_plain
            else measured.overflow < 0.1,
        )
    overflow = stale_rate_overflow(seed=0)
    yield Result(
        "cell, stale rates (virtual time)", f"overflow {overflow:.1%}", "10%", overflow < 0.1
    )


def stale_rate_overflow(seed: int) -> float:
    """Each client learns the rate with the cell to itself, and then all upload at once."""
    link = {"rate": "50Mbit", "delay": "10ms", "loss": 0.3}
    net, clients = VirtualNetwork("fountain", link, 16, CELL, seed, batched=True), range(16)
    for client in clients:
        net.send(client, 1, bytes(MB // 2), {SERVER: b""})
        assert net.settle(60)
    before = net.air.counters().uplink
    for client in clients:
        net.send(client, 2, bytes(MB), {SERVER: b""})
    assert net.settle(60)
    after = net.air.counters().uplink
    return (after.overflowed - before.overflowed) / (after.packets - before.packets)


def broadcast(folder: Path) -> Iterator[Result]:
    cases = [
        Case(f"broadcast, loss {p}", MB, p, "broadcast", clients=16, rounds=6)
        for p in (0, 0.1, 0.3, 0.5, 0.7, 0.9)
    ]
    apart = [replace(case, transport="fountain", rounds=2) for case in cases]
    for ours, unicast in zip(
        measure(cases, folder / "one"), measure(apart, folder / "apart"), strict=True
    ):
        saving, later = unicast.later.wire_bytes / ours.later.wire_bytes, ours.later
        yield Result(
            ours.case.label,
            f"{saving:.1f} times fewer bytes, "
            f"time {later.time_factor:.2f} ({ours.first.time_factor:.2f}){_note(ours)}",
            "13, 1.4",
            saving >= 13 and later.time_factor <= 1.4,
        )


def multicast(folder: Path) -> Iterator[Result]:
    """Packets beside `uftp`. The whole round counts for us, with the answers to the replies."""
    if not shutil.which("uftp"):
        yield Result("broadcast beside uftp", "skipped: install Debian's uftp")
        return
    cases = [
        Case(f"broadcast packets, loss {p}", MB, p, "broadcast", rounds=8, clients=16, timeout=40)
        for p in (0.3, 0.5, 0.7, 0.9)
    ]
    for ours in measure(cases, folder):
        packets = ours.later.packets
        theirs, served = uftp.count_packets(ours.case)
        unfinished = served < ours.case.clients
        ending = f", and it served {served} of {ours.case.clients} clients" if unfinished else ""
        met = unfinished or packets <= theirs / 2
        yield Result(ours.case.label, f"{packets:.0f}; uftp {theirs}{ending}", "half", met)


def fastest(folder: Path) -> Iterator[Result]:
    probe = run_in_new_network("from testbed.link.capacity import measure; print(measure())")
    cases = [
        Case(f"100 MB at {rate}, {name}", 100 * MB, 0, name, {"rate": rate, "delay": "0ms"})
        for rate in ("500Mbit", f"{float(probe.stdout) / 1e6:.0f}Mbit")
        for name in ("fountain", "tcp")
    ]
    for measured in measure(cases, folder):
        first, later = 1 / measured.first.time_factor, 1 / measured.later.time_factor
        is_ours = measured.case.transport == "fountain"
        yield Result(
            measured.case.label,
            f"{later:.0%} ({first:.0%}) of the rate{_note(measured)}",
            "80%" if is_ours else "",
            later >= 0.8 if is_ours else None,
        )
