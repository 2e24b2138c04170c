"""iperf3's interval reports, as text or JSON, of all streams together."""

import re
from collections import defaultdict
from typing import Annotated

import msgspec
import numpy as np

from testbed.link.traces.layout import TraceLayout
from testbed.link.traces.recording import Recording

_NUMBER = r"\d+(?:[.,]\d+)?"
REPORT = re.compile(
    rf"\[ *(?P<stream>\d+|SUM)\](?:\[(?P<role>[TR]X)-[CS]\])?\s+(?P<start>{_NUMBER})- *"
    rf"(?P<end>{_NUMBER})\s+sec\s+{_NUMBER}\s+\w+\s+(?P<rate>{_NUMBER})\s+"
    r"(?P<prefix>[KMGT]?)(?P<base>bits|Bytes)/sec(?P<rest>.*)"
)
_ROUNDING = 0.05  # Of the times that iperf prints.
_Amount = Annotated[float, msgspec.Meta(ge=0)]


class _Sum(msgspec.Struct):
    start: _Amount
    end: _Amount
    bits_per_second: _Amount
    omitted: bool = False
    sender: bool = True


class _Interval(msgspec.Struct):
    sum: _Sum
    sum_bidir_reverse: _Sum | None = None


class _Test(msgspec.Struct):
    intervals: list[_Interval]
    error: str = ""


class _Event(msgspec.Struct):
    event: str
    data: msgspec.Raw


def from_iperf_text(text: str, layout: TraceLayout) -> Recording:
    reports = list(REPORT.finditer(text.partition("\nServer output:")[0]))
    summed = any(report["stream"] == "SUM" for report in reports)
    roles = defaultdict(list)
    for report in reports:
        left_out = re.search(r"sender|receiver|omitted", report["rest"])
        if not left_out and summed == (report["stream"] == "SUM"):
            start, end, rate = (
                float(report[k].replace(",", ".")) for k in ("start", "end", "rate")
            )
            power = " KMGT".index(report["prefix"] or " ")
            scale = 1000**power if report["base"] == "bits" else 8 * 1024**power
            roles[report["role"] or ""].append(_Sum(start, end, rate * scale))
    return _recording(roles, layout, "iperf3 text", "rates as each line names them")


def from_iperf_json(text: str, layout: TraceLayout) -> Recording:
    if re.match(r'\s*\{\s*"event"', text):  # --json-stream
        events = msgspec.json.Decoder(_Event).decode_lines(text)
        found = (event.data for event in events if event.event == "interval")
        test = _Test([msgspec.json.decode(data, type=_Interval) for data in found])
    else:
        test = msgspec.json.decode(text, type=_Test, strict=False)
    if test.error and not test.intervals:
        raise ValueError(f"iperf3 measured nothing: {test.error!r:.200}")
    roles = defaultdict(list)
    for interval in test.intervals:
        for each in filter(None, (interval.sum, interval.sum_bidir_reverse)):
            if not each.omitted:
                roles["TX" if each.sender else "RX"].append(each)
    return _recording(roles, layout, "iperf3 JSON", "rates in bit/s")


def _recording(
    roles: dict[str, list[_Sum]], layout: TraceLayout, format: str, units: str
) -> Recording:
    layout.refuse_keys(format, but="column" if len(roles) > 1 else "")
    if not roles:
        raise ValueError("it has no interval reports. Run iperf3 with `-i 1`.")
    role = str(layout.column).upper() if len(roles) > 1 else next(iter(roles))
    if role not in roles:
        raise ValueError(
            "it holds both directions. Give `column: TX` for what this end sent, "
            "or `column: RX` for what it received."
        )
    sums = roles[role]
    if sums[1:] and sums[-1].start == sums[0].start and sums[-1].end >= sums[-2].end - _ROUNDING:
        sums = sums[:-1]  # The total, which older releases do not mark.
    starts, ends, rates = np.array([(s.start, s.end, s.bits_per_second) for s in sums]).T
    jumps = np.abs(starts[1:] - ends[:-1]) > _ROUNDING
    if (breaks := np.flatnonzero(np.r_[False, jumps] | (ends < starts))).size:
        raise ValueError(
            f"the interval from {starts[breaks[0]]:g} s does not follow the one before it. "
            "Keep all the lines of one test."
        )
    units += f", times in s{f', direction {role}' if layout.column else ''}"
    return Recording.of(ends - starts, (ends - starts) * rates / 8, format, units)
