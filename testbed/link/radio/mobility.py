"""Where a client is at any time, without walking there."""

import math

from testbed.core.compiler import jitable
from testbed.link.model.shaper import first_above
from testbed.link.model.state import Row, Table
from testbed.link.radio.tables import CIRCLES, FOLLOWS_A_TRACK, ROAMS


@jitable
def move(terminal: Row, band: Row, waypoints: Table, seconds: float) -> None:
    """Sets x and y from the base station, the distance travelled, and the present pace."""
    terminal.travelled, terminal.pace = terminal.speed * seconds, terminal.speed
    if terminal.motion == FOLLOWS_A_TRACK:
        _follow(terminal, waypoints, seconds)
        terminal.x -= band.gnb_x
        terminal.y -= band.gnb_y
        return
    # Before the turn by `angle`, it heads along the x axis.
    x, y, angle = terminal.start_x, terminal.start_y, terminal.heading
    if terminal.motion == CIRCLES:
        angle += terminal.travelled / max(x, 1.0)
    elif terminal.motion == ROAMS:
        # It bounces off the rim like a billiard ball, which keeps the clients evenly spread.
        # All its chords are alike, and each is turned by the same angle from the last.
        half = max(math.sqrt(max(band.radius**2 - y**2, 0.0)), 1e-9)
        chords = math.floor((x + half + terminal.travelled) / (2 * half))
        x += terminal.travelled - 2 * half * chords
        angle += chords * (math.atan2(y, half) - math.atan2(y, -half))
    terminal.x = x * math.cos(angle) - y * math.sin(angle)
    terminal.y = x * math.sin(angle) + y * math.cos(angle)


@jitable
def _follow(terminal: Row, waypoints: Table, seconds: float) -> None:
    """In straight lines. Before its first point and after its last, it waits there."""
    first, last = terminal.first_point, terminal.last_point
    after = first_above(waypoints["time"], first, last + 1, seconds)
    start, end = waypoints[max(after - 1, first)], waypoints[min(after, last)]
    duration = end.time - start.time
    part = (seconds - start.time) / duration if duration else 0.0
    terminal.x = start.x + part * (end.x - start.x)
    terminal.y = start.y + part * (end.y - start.y)
    terminal.travelled = start.travelled + part * (end.travelled - start.travelled)
    terminal.pace = (end.travelled - start.travelled) / duration if duration else 0.0
