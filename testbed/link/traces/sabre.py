"""The network files of Sabre, a simulator of adaptive video: a JSON list of periods."""

from typing import Annotated

import msgspec
import numpy as np

from testbed.link.traces.layout import TraceLayout
from testbed.link.traces.recording import Recording


class _Period(msgspec.Struct):
    duration_ms: Annotated[float, msgspec.Meta(ge=0)]
    bandwidth_kbps: Annotated[float, msgspec.Meta(ge=0)]


def from_sabre(text: str, layout: TraceLayout) -> Recording:
    layout.refuse_keys("Sabre's JSON")
    periods = msgspec.json.decode(text, type=list[_Period], strict=False)
    seconds = np.array([period.duration_ms for period in periods]) / 1000
    rates = np.array([period.bandwidth_kbps for period in periods]) * 1000 / 8
    units = "rates in kbit/s, durations in ms, latencies unused"
    return Recording.of(seconds, seconds * rates, "Sabre JSON", units)
