"""The fountain beside its floor from the first packet on, on the virtual clock over many seeds.

Bytes count both directions and are means. Times are medians, with the mean in brackets.
"""

import math
import os
import random
import tarfile
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

import numpy as np

from benchmarks.table import Result
from benchmarks.transports.simulated import Outcome, Transfer, simulate
from testbed.link.profiles import PROFILES

KB, MB = 1000, 1_000_000
SEEDS = 30
LOSS = 0.1
_TRACE_PACKET_BYTES = 1500


class Row(NamedTuple):
    label: str
    transfer: Transfer
    most_bytes: float = math.inf
    most_seconds: float = math.inf
    skipped: int = 0
    """Messages that go first and do not count."""

    def judge(self, seeds: int) -> Result:
        transfer = self.transfer
        outcomes = [
            one for seed in range(seeds) for one in simulate(transfer, seed)[self.skipped :]
        ]
        sent = fmean(one.wire_bytes for one in outcomes) / transfer.floor_bytes
        times = [one.seconds / transfer.floor_seconds for one in outcomes]
        most_time = self.most_seconds / transfer.floor_seconds
        return Result(
            self.label,
            f"bytes {sent:.3f}, time {median(times):.2f} ({fmean(times):.2f}), "
            f"overflow {fmean(one.overflow for one in outcomes):.1%}",
            ", ".join(
                f"{most:.2f}" if most < math.inf else "-" for most in (self.most_bytes, most_time)
            ),
            sent <= self.most_bytes and median(times) <= most_time,
        )


def _on_profiles(size: int, messages: int) -> Iterator[tuple[str, Transfer]]:
    for name, profile in PROFILES.items():
        for way, back in (("downlink", "uplink"), ("uplink", "downlink")):
            if way == "downlink" or profile[way] != profile[back]:
                link = {"delay": profile["delay"], "loss": LOSS, **profile[way]}
                label = f"{size // KB} KB, {name} {way}"
                yield label, Transfer(size, link, messages, reverse=profile[back])


def first_rows() -> Iterator[Row]:
    for size, most_bytes in ((10 * KB, 1.5), (110 * KB, 1.25)):
        for label, transfer in _on_profiles(size, messages=1):
            most_seconds = 1.2 * transfer.floor_seconds + 4 * transfer.delay
            yield Row(f"first {label}", transfer, most_bytes, most_seconds)


def later_rows() -> Iterator[Row]:
    for size, most_bytes in ((10 * KB, 1.25), (110 * KB, 1.10)):
        for label, transfer in _on_profiles(size, messages=6):
            yield Row(f"later {label}", transfer, most_bytes, skipped=1)


def far_rows() -> Iterator[Row]:
    for rate in ("1Mbit", "50Mbit"):
        link = {"rate": rate, "delay": "2s", "loss": 0}
        yield Row(f"first 30 KB, 2 s away, {rate}", Transfer(30 * KB, link), 1.3)
        yield Row(f"second 30 KB, 2 s away, {rate}", Transfer(30 * KB, link, 2), 1.3, skipped=1)
    fast = Transfer(MB, {"rate": "500Mbit", "delay": "300ms", "loss": LOSS})
    yield Row("first 1 MB, 500 Mbit/s, 300 ms", fast, math.inf, fast.floor_seconds + 6 * fast.delay)


def jitter_rows() -> Iterator[Row]:
    link = {"rate": "50Mbit", "delay": "50ms", "jitter": "20ms", "loss": LOSS}
    transfer = Transfer(110 * KB, link, messages=8)
    yield Row("later 110 KB, jitter", transfer, 1.3, 1.3 * (transfer.floor_seconds + 0.02), 1)
    for size, rate in ((110 * KB, "5Mbit"), (110 * KB, "50Mbit"), (4 * MB, "50Mbit")):
        short = Transfer(size, link | {"rate": rate, "queue": "10ms"}, 8 if size < MB else 2)
        yield Row(f"{size // KB} KB, {rate}, jitter, 10 ms queue", short, 1.3)


def crowd_rows() -> Iterator[Row]:
    link, cell = {"rate": "50Mbit", "delay": "10ms", "loss": LOSS}, {"rate": "5Mbit"}
    for clients in (40, 500):
        for messages, name in ((1, "first"), (3, "later")):
            transfer = Transfer(20 * KB, link, messages, clients, cell)
            label = f"{name} 20 KB of {clients} clients in a cell"
            yield Row(label, transfer, 1.3, 1.2 * transfer.floor_seconds, int(messages > 1))


def first(folder: Path) -> Iterator[Result]:
    return (row.judge(SEEDS) for row in first_rows())


def later(folder: Path) -> Iterator[Result]:
    return (row.judge(SEEDS) for row in later_rows())


def far(folder: Path) -> Iterator[Result]:
    return (row.judge(SEEDS) for row in far_rows())


def jitter(folder: Path) -> Iterator[Result]:
    return (row.judge(SEEDS) for row in jitter_rows())


def crowd(folder: Path) -> Iterator[Result]:
    return (row.judge(SEEDS if row.transfer.clients < 100 else 3) for row in crowd_rows())


def unpack_traces(folder: Path) -> list[Path]:
    archive = Path(os.environ.get("TESTBED_DATA", ""), "traces", "mahimahi.tar.gz")
    if not archive.exists():
        return []
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(archive) as traces:
        for member in traces:
            if content := traces.extractfile(member):
                (folder / Path(member.name).name).write_bytes(content.read())
    return sorted(path for path in folder.iterdir() if path.suffix in (".up", ".down"))


def trace_link(file: Path, offset: float) -> dict[str, Any]:
    trace = {"file": str(file), "offset": f"{offset}s"}
    return {"delay": "20ms", "loss": LOSS, "downlink": {"trace": trace}}


def capacity(file: Path, start: float, seconds: float) -> float:
    """The bytes that a Mahimahi trace, which loops, can carry in that time."""
    chances = np.loadtxt(file) / 1000
    loops, rest = np.divmod([start, start + seconds], chances[-1])
    before, after = loops * len(chances) + np.searchsorted(chances, rest)
    return float(after - before) * _TRACE_PACKET_BYTES


def traces(folder: Path, offsets: int = 5) -> Iterator[Result]:
    """The share of the capacity that the floor's bytes and their headers would fill."""
    files = unpack_traces(folder)
    if not files:
        yield Result("Mahimahi traces", "not run: TESTBED_DATA holds no traces/mahimahi.tar.gz")
    for file in files:
        used, outcomes = [], list[Outcome]()
        for seed in range(offsets):
            transfer = Transfer(4 * MB, trace_link(file, 20 * seed))
            (outcome,) = simulate(transfer, seed)
            offered = capacity(file, 20 * seed, outcome.seconds - transfer.delay)
            used.append(transfer.floor_bytes / offered)
            outcomes.append(outcome)
        payload, overflow = fmean(used), fmean(one.overflow for one in outcomes)
        share = payload * 1500 / 1440
        measured = f"{share:.1%} of the capacity ({payload:.1%} without headers), "
        met = share >= 0.95 and overflow < 0.05
        yield Result(f"4 MB, {file.name}", f"{measured}overflow {overflow:.1%}", "95%, 5%", met)


def random_transfer(seed: int) -> Transfer:
    draw = random.Random(seed)

    def between(low: float, high: float) -> float:
        return math.exp(draw.uniform(math.log(low), math.log(high)))

    delay = between(0.001, 0.8)
    link = {
        "rate": f"{between(30, 500_000):.0f}kbit",
        "delay": f"{1000 * delay:.1f}ms",
        "loss": draw.choice([0, 0.01, 0.1, 0.1, 0.3, 0.5, 0.8]),
        "queue": draw.choice(["10ms", "30ms", "100ms", "100ms", "500ms"]),
    }
    if draw.random() < 0.3:
        link["jitter"] = f"{1000 * delay * draw.uniform(0.05, 0.5):.2f}ms"
    if link["loss"] and draw.random() < 0.2:
        link["burst"] = f"{draw.choice([5, 20])} packets"
    return Transfer(round(between(5 * KB, 2 * MB)), link, messages=3)


def untuned(folder: Path, seeds: range = range(20_000, 20_200)) -> Iterator[Result]:
    """Three messages on each of 200 random links. The time is over the floor plus a round trip."""
    found = []
    for seed in seeds:
        transfer = random_transfer(seed)
        outcomes = simulate(transfer, seed)
        sent = fmean(one.wire_bytes for one in outcomes) / transfer.floor_bytes
        time = fmean(one.seconds for one in outcomes) / (
            transfer.floor_seconds + 2 * transfer.delay
        )
        link = ", ".join(f"{key} {value}" for key, value in transfer.link.items())
        found.append((sent, time, f"{transfer.size // KB} KB, {link}", seed))
    for name, column in (("bytes", 0), ("time", 1)):
        middle, high = np.percentile([row[column] for row in found], [50, 90])
        yield Result(
            f"{len(found)} random links, {name}", f"median {middle:.2f}, 90% under {high:.2f}"
        )
    for sent, time, label, seed in sorted(found, key=lambda row: -max(row[:2]))[:10]:
        yield Result(f"link {seed}", f"bytes {sent:.2f}, time {time:.2f}: {label}")


def extreme(folder: Path) -> Iterator[Result]:
    for loss in (0.95, 0.99):
        for size in (10 * KB, 110 * KB):
            link = {"rate": "50Mbit", "delay": "10ms", "loss": loss}
            for name, messages in (("first", 1), ("later", 3)):
                transfer = Transfer(size, link, messages)
                row = Row(
                    f"{name} {size // KB} KB, loss {loss}", transfer, skipped=int(messages > 1)
                )
                yield row.judge(10)._replace(target="", met=None)
