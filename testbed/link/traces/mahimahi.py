"""Mahimahi's format: each line is a millisecond in which one packet may go."""

import re

import numpy as np

from testbed.link.traces.recording import Recording
from testbed.link.traces.table import Column

_PACKET_BYTES = 1500
_HINT = (
    "A file of one column lists milliseconds, as Mahimahi's do. "
    "If these are rates, give `step` and `unit`, such as `step: 1s` and `unit: Mbit`."
)


def from_mahimahi(column: Column) -> Recording:
    """The last line ends the loop."""
    moments = column.numbers()
    if (fractions := np.flatnonzero(moments % 1)).size:
        raise column.fault(fractions[0], f"is not a whole number. {_HINT}")
    if re.fullmatch(r"\d+[.,]\d+", column.texts[-1]):
        raise column.fault(-1, f"has decimals. {_HINT}")
    column.refuse_going_back(moments, _HINT)
    loop = moments[-1]
    if not loop:
        raise column.fault(-1, "ends the trace, which so lasts no time.")
    starts, packets = np.unique(moments % loop, return_counts=True)
    after = np.cumsum(packets) * float(_PACKET_BYTES)
    before = after - packets * _PACKET_BYTES
    return Recording(
        seconds=np.r_[0, np.column_stack((starts, starts + 1)).ravel(), loop] / 1000,
        carried=np.r_[0, np.column_stack((before, after)).ravel(), after[-1]],
        format="Mahimahi",
        units=f"a {_PACKET_BYTES}-byte packet a line, times in ms",
        rate_window=1,
    )
