"""Rate, delay, traces and speed, each through a rig and with nothing of ours at the ends."""

import os
import tarfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from benchmarks.links import tools
from benchmarks.links.rig import BARE_VETH, Rig, rig
from benchmarks.table import Result
from testbed.core.nodes import SERVER, address_of
from testbed.core.units import parse_rate, parse_seconds

RATES = ("1Mbit", "20Mbit", "100Mbit")
DELAYS = ("0ms", "1ms", "10ms", "80ms")
TRACE = "mahimahi/Verizon-LTE-short.down"
TRACE_SECONDS = 12


def _received_rate(air: Rig, client: int, offered: float, seconds: int = 3) -> float:
    """IP bits a second at iperf3's receiver, after the first second."""
    intervals = [
        one["sum"] for one in tools.iperf(air, client, *tools.flood(offered, seconds))["intervals"]
    ]
    steady = intervals[1:seconds]
    packets = sum(one["bytes"] for one in steady) / tools.DATAGRAM_BYTES
    return float(8 * tools.PACKET_BYTES * packets / sum(one["seconds"] for one in steady))


def rates(_: Path) -> Iterator[Result]:
    with rig([{"rate": rate} for rate in RATES]) as air:
        for client, rate in enumerate(RATES):
            asked = parse_rate(rate)
            got = _received_rate(air, client, 1.2 * asked)
            text = f"{got / 1e6:.3f} Mbit/s ({got / asked - 1:+.2%})"
            yield Result(f"rate {rate}", text, "within 2%", abs(got / asked - 1) <= 0.02)


def delays(_: Path) -> Iterator[Result]:
    def round_trip(air: Rig, client: int) -> float:
        return float(median(seconds for _, seconds in tools.ping(air, client, 100, 0.007)))

    with rig([{}], emulator=BARE_VETH) as bare:
        baseline = round_trip(bare, 0)
    with rig([{"delay": delay} for delay in (*DELAYS, "10ms")]) as air:
        errors = {
            f"delay {delay}": round_trip(air, client) - baseline - 2 * parse_seconds(delay)
            for client, delay in enumerate(DELAYS)
        }
        with tools.busy(air, 0, 90e6):
            loaded = round_trip(air, len(DELAYS)) - baseline - 2 * 0.01
        errors["delay 10ms, beside a link with 90 Mbit/s"] = loaded
    for check, error in errors.items():
        text = f"{error / 2 * 1e3:+.3f} ms each way"
        yield Result(check, text, "within 0.5 ms", abs(error / 2) <= 0.0005)


def trace(folder: Path) -> Iterator[Result]:
    archive = Path(os.environ.get("TESTBED_DATA", ""), "traces", "mahimahi.tar.gz")
    if not archive.exists():
        yield Result("Mahimahi trace", "not run: TESTBED_DATA holds no traces/mahimahi.tar.gz")
        return
    folder.mkdir()
    file, capture = folder / "drive.down", folder / "capture.pcap"
    with tarfile.open(archive) as traces:
        member = traces.extractfile(TRACE)
        assert member
        file.write_bytes(member.read())
    asked = np.bincount(np.loadtxt(file, int) // 1000)[:TRACE_SECONDS] * tools.PACKET_BYTES
    # As a step, so that the flood does not build up a queue before the trace begins.
    step = {"at": "0s", "downlink": {"trace": str(file), "queue": "1s"}}
    with (
        rig([{"schedule": [step]}]) as air,
        tools.capture(air, 0, capture),
        tools.busy(air, 0, 40e6),
    ):
        time.sleep(0.2)
        started = time.time()
        air.start_clock()
        time.sleep(TRACE_SECONDS + 0.5)
    packets = tools.tshark(capture, "ip.src", "frame.time_epoch", "ip.len")
    times, sizes = np.array([row[1:] for row in packets if row[0] == address_of(SERVER)], float).T
    got = np.histogram(times - started, np.arange(TRACE_SECONDS + 1), weights=sizes)[0]
    worst = np.abs(got / asked - 1).max()
    check = f"{Path(TRACE).name}, bytes in each of {TRACE_SECONDS} s"
    yield Result(check, f"worst {worst:.2%}", "within 3%", bool(worst <= 0.03))


def speed(_: Path) -> Iterator[Result]:
    with rig([{}], emulator=BARE_VETH) as bare:
        yield Result("bare veth, flat out", f"{_received_rate(bare, 0, 1e11) / 1e6:.0f} Mbit/s")
    for rate in ("500Mbit", "1Gbit"):
        asked = parse_rate(rate)
        with rig([{"rate": rate, "delay": "10ms"}]) as air:
            air.start_clock()
            before = sum(psutil.Process(air.air.pid).cpu_times())
            got = _received_rate(air, 0, 1.05 * asked, seconds=4)
            spent = sum(psutil.Process(air.air.pid).cpu_times()) - before
            packets, notes = air.counters().downlink.packets, air.finish().notes
        text = f"{got / 1e6:.0f} Mbit/s, {spent / 4:.0%} of a core"
        text += f", {spent / packets * 1e6:.1f} µs a packet"
        held = abs(got / asked - 1) <= 0.02 and not notes
        yield Result(f"holds {rate}", text, *(("500 Mbit/s", held) if asked == 5e8 else ()))
    for rate in ("2Gbit", "5Gbit"):
        with rig([{"rate": rate}]) as air:
            air.start_clock()
            got = tools.iperf(air, 0, "-t", 2)["end"]["sum_received"]["bits_per_second"]
            notes = air.finish().notes
        text = f"{got / 1e6:.0f} Mbit/s, {'flagged' if notes else 'not flagged'}"
        honest = bool(notes) or got > 0.9 * parse_rate(rate)
        yield Result(f"TCP on a link of {rate}", text, "held or flagged", honest)
