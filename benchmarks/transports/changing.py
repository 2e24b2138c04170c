"""The fountain beside its peers on real sockets, where the link's rate keeps changing."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import testbed
from benchmarks.table import Result
from benchmarks.transports import floors
from benchmarks.transports.parts import MB, RIVALS

_TRACES = ("ATT-LTE-driving.down", "TMobile-LTE-short.down", "Verizon-LTE-short.down")
_MOVING = {"model": "uma", "bandwidth": "5MHz", "distance": "300m", "speed": "30km/h"}
_PATIENCE = 1.5  # Times the fountain's seconds.


def changing(folder: Path) -> Iterator[Result]:
    """A first message of 4 MB. `ideal` shows what the link could have carried."""
    files = [file for file in floors.unpack_traces(folder / "traces") if file.name in _TRACES]
    links = {file.name: {"link": floors.trace_link(file, 0)} for file in files}
    for rlc in ("am", "um"):
        link = {"delay": "20ms", "loss": floors.LOSS}
        links[f"uma, {rlc}"] = {"radio": _MOVING | {"rlc": rlc}, "link": link}
    for number, (name, keys) in enumerate(links.items()):
        here = folder / str(number)
        ours, overflow = _download(here / "fountain", keys, 120)
        least, _ = _download(here / "ideal", keys | {"clock": "virtual", "transport": "ideal"}, 120)
        limit = math.ceil(_PATIENCE * ours)
        theirs = {
            rival: _download(here / rival, keys | {"transport": transport}, limit)[0]
            for rival, transport in RIVALS.items()
        }
        times = ", ".join(
            f"{rival} {seconds:.2f}" if seconds < math.inf else f"{rival} >{limit}"
            for rival, seconds in theirs.items()
        )
        measured = f"{ours:.2f} s, overflow {overflow:.1%}; ideal {least:.2f}, {times}"
        yield Result(f"4 MB, {name}", measured, "the first", ours <= min(theirs.values()))


def _download(folder: Path, keys: dict[str, Any], timeout: int) -> tuple[float, float]:
    """Its seconds, and the share of its packets that overflowed."""
    job = {"app": "payload", "clients": 1, "rounds": 1, "round_timeout": f"{timeout}s"}
    job |= {"config": {"bytes": 4 * MB, "reply-bytes": 1}, "compute": "1ms"}
    counts = testbed.run(job | keys, out=folder, quiet=True).attrs["summary"]["downlink"]
    down = testbed.load(folder, "transfers").query("direction == 'downlink'").iloc[0]
    seconds = down["end"] - down["start"] if down["outcome"] == "delivered" else math.inf
    return seconds, counts["overflowed"] / max(counts["packets"], 1)
