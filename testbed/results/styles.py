"""One look for each transport. Marker and dashes repeat what the colour says."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from testbed.results.charts import Series

Dashes = tuple[float, ...]


@dataclass(frozen=True)
class LineStyle:
    colour: str
    marker: str
    dashes: Dashes


_MARKERS = "os^Dv<>PXph*"
_DASHES: tuple[Dashes, ...] = (
    (),
    (4, 1.5),
    (5, 1.5, 1, 1.5),
    (2, 1.5),
    (8, 2),
    (4, 1, 1, 1, 1, 1),
    (2, 3),
    (7, 1.5, 2.5, 1.5),
    (1, 1),
    (6, 3),
    (3, 1, 3, 3),
    (9, 1.5, 1, 1.5),
)
MAX_SERIES = len(_MARKERS)

# The first six are from Okabe and Ito's palette for readers without full colour vision.
_TRANSPORT_COLOURS = {
    "fountain": "#0072b2",
    "tcp": "#d55e00",
    "broadcast": "#009e73",
    "fountain-stop": "#56b4e9",
    "arq": "#e69f00",
    "quic": "#cc79a7",
    "udp": "#6b6b6b",
    "flower": "#6b3e13",
}
_TRANSPORTS = {
    name: LineStyle(colour, marker, dashes)
    for (name, colour), marker, dashes in zip(
        _TRANSPORT_COLOURS.items(), _MARKERS, _DASHES, strict=False
    )
} | {"ideal": LineStyle("#332288", "X", ())}
# For series that are not transports, mostly from Paul Tol's muted palette.
_OTHER_COLOURS = (
    "#332288",
    "#cc6677",
    "#117733",
    "#999933",
    "#aa4499",
    "#44aa99",
    "#882255",
    "#222222",
    "#ee7733",
    "#6699cc",
    "#997700",
    "#888888",
)
FLOOR_COLOUR = "#000000"
SPAN_COLOURS = ("#332288", "#b5b5b5", "#cc6677")


def styles_for(series: Sequence[Series]) -> list[LineStyle]:
    transports = Counter(each.transport for each in series)
    # Lines that all share one transport differ in something else, which then takes the colour.
    by_transport = len(transports) > 1 or len(series) == 1
    styles = []
    for place, each in enumerate(series):
        turn = place % MAX_SERIES
        style = LineStyle(_OTHER_COLOURS[turn], _MARKERS[turn], _DASHES[turn])
        if each.transport and by_transport:
            own = _transport_style(each.transport)
            distinct = max(transports.values()) == 1 and transports.keys() <= _TRANSPORTS.keys()
            style = own if distinct else replace(style, colour=own.colour)
        styles.append(style)
    return styles


def _transport_style(name: str) -> LineStyle:
    turn = zlib.crc32(name.rpartition(":")[2].encode()) % MAX_SERIES
    return _TRANSPORTS.get(name) or LineStyle(_OTHER_COLOURS[turn], _MARKERS[turn], _DASHES[turn])
