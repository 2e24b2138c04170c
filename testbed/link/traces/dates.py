"""Times that are written as a clock's reading, with or without a date and a zone."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from testbed.link.traces.table import Column, Numbers

_CLOCKS = [
    re.compile(clock + r"(?:\s*(?P<half>(?i:[ap]))\.?(?i:m)\b\.?)?(?P<rest>.*)")
    for clock in (
        r"(?<![\d:])(?P<m>\d\d):(?P<s>\d\d[.,]\d+)(?P<h>)",
        r"(?<!\d)(?P<h>\d\d?):(?P<m>\d\d)(?::(?P<s>\d\d(?:[.,]\d+)?))?(?![\d:])",
        r"(?:^|(?<=[\s_T]))(?P<h>\d\d?)[-._](?P<m>\d\d)[-._](?P<s>\d\d(?:\.\d+)?)(?!\d|[\s_T]\d)",
        r"(?:(?<=^\d{8})|(?<=^\d{8}[-\s_T]))(?P<h>\d\d)(?P<m>\d\d)(?P<s>\d\d(?:\.\d+)?)(?!\d)",
    )
]
_ZONE = re.compile(
    r"\s*(?:(?:UTC|GMT)?(?P<sign>[-+])(?P<h>\d\d?):?(?P<m>\d\d)?(?!\d))?"
    r"\s*[(\[]?(?:(?P<name>[A-Z][a-z]+/[\w/+-]+|[A-Z]{1,5}\b)|(?<=\()[^)]+)?[)\]]?"
)
_DAYS = (
    *("%Y %m %d", "%Y%m%d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d"),
    *("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", ""),
)
_WEEKDAY = re.compile(r"mon|tue|wed|thu|fri|sat|sun|t$|at$")
# Only a change of name within a file matters, which is a change to or from summer time.
_HOURS_EAST = {
    name: hours + summer
    for hours, names in {
        0: "UTC GMT/BST WET/WEST",
        1: "CET/CEST MEZ/MESZ",
        2: "EET/EEST",
        10: "AEST/AEDT",
        12: "NZST/NZDT",
        -5: "EST/EDT",
        -6: "CST/CDT",
        -7: "MST/MDT",
        -8: "PST/PDT",
    }.items()
    for pair in names.split()
    for summer, name in enumerate(pair.split("/"))
}
_NOT_A_TIME = "is not understood as a time. Write 2024-03-31 14:05:09."


class _Stamp(NamedTuple):
    day: str
    clock: timedelta
    zone: tzinfo | str


def has_clock(text: str) -> bool:
    return any(clock.search(text) for clock in _CLOCKS)


def is_date(text: str) -> bool:
    return bool(re.search(r":|\d[-/_]\w|\d\.\d+\.\d|^(?:19|20)\d{6}[-\sT]?\d{6}(?!\d)", text))


def seconds_of(column: Column) -> Numbers:
    """Since the first of them."""
    seconds = None
    if ":" in column.texts[0]:  # Python would take the 2 of 20240331235959.5 for a separator.
        with suppress(ValueError):  # The usual form, several times as fast.
            seconds = _elapsed(map(datetime.fromisoformat, column.texts))
    if seconds is None:
        seconds = _in_any_form(column)
    if not (seconds % 60).any() and (repeats := np.flatnonzero(np.diff(seconds) == 0)).size:
        fix = "Save the times with their seconds, or give `step`, such as `step: 1s`."
        raise column.fault(repeats[0] + 1, f"repeats the row above. {fix}")
    return seconds


def _elapsed(moments: Iterable[datetime]) -> Numbers:
    # Never the local zone, whose change to summer time would add an hour.
    seconds = np.array([each.replace(tzinfo=each.tzinfo or UTC).timestamp() for each in moments])
    return np.round(seconds - seconds[0], 6)


def _in_any_form(column: Column) -> Numbers:
    stamps = [_stamp(column, index) for index in range(len(column.texts))]
    zones = _zones(column, stamps)
    days = dict.fromkeys(stamp.day for stamp in stamps)
    dotted = re.search(r"\d\.\d+\.\d", stamps[0].day)  # Where points are used, days come first.
    forms = [form for form in _DAYS if not (dotted and form.startswith("%m"))]
    calendars = [_calendar(list(days), form) for form in forms]
    if len(best := max(calendars, key=len)) < len(days):
        raise column.fault(next(n for n, s in enumerate(stamps) if s.day not in best), _NOT_A_TIME)
    readings = []
    for calendar in (each for each in calendars if len(each) == len(days)):
        moments = ((calendar[s.day] + s.clock).replace(tzinfo=zones[s.zone]) for s in stamps)
        readings.append(_elapsed(moments))
    if (differing := np.flatnonzero(np.ptp(readings, axis=0))).size:
        raise column.fault(differing[0], "may have the day or the month first. Write 2024-03-31.")
    return readings[0]


def _stamp(column: Column, index: int) -> _Stamp:
    text = column.texts[index]
    clock = next(filter(None, (form.search(text) for form in _CLOCKS)), None)
    if not clock or not (zone := _ZONE.match(clock["rest"])):
        raise column.fault(index, _NOT_A_TIME)
    day = f"{text[: clock.start()]} {clock['rest'][zone.end() :]}".strip()
    hours, minutes = int(clock["h"] or 0), int(clock["m"])
    if not (day or clock["s"] or clock["half"]):
        raise column.fault(index, "may be hours or minutes. Write 14:05:00 or 00:14:05.")
    if clock["half"]:
        hours = hours % 12 + (12 if clock["half"] in "pP" else 0)
    seconds = float((clock["s"] or "0").replace(",", "."))
    if minutes > 59 or seconds >= 61 or int(zone["h"] or 0) > 14:
        raise column.fault(index, _NOT_A_TIME)
    since_midnight = timedelta(hours=hours, minutes=minutes, seconds=seconds)
    if zone["sign"]:
        east = timedelta(hours=int(zone["h"]), minutes=int(zone["m"] or 0))
        return _Stamp(day, since_midnight, timezone(east if zone["sign"] == "+" else -east))
    return _Stamp(day, since_midnight, zone["name"] if zone["name"] not in (None, "Z") else UTC)


def _zones(column: Column, stamps: list[_Stamp]) -> dict[tzinfo | str, tzinfo]:
    places = {stamp.zone: index for index, stamp in reversed(list(enumerate(stamps)))}
    zones: dict[tzinfo | str, tzinfo] = {}
    for zone, index in places.items():
        if isinstance(zone, tzinfo):
            zones[zone] = zone
        elif zone in _HOURS_EAST or (len(places) == 1 and "/" not in zone):
            zones[zone] = timezone(timedelta(hours=_HOURS_EAST.get(zone, 0)))
        else:
            try:
                zones[zone] = ZoneInfo(zone)
            except (ZoneInfoNotFoundError, ValueError, OSError):
                raise column.fault(index, "has an unknown zone. Write it like +02:00.") from None
    return zones


def _calendar(days: list[str], form: str) -> dict[str, datetime]:
    """The days that this form reads, up to the first that it does not."""
    calendar = {}
    with suppress(ValueError):
        for day in days:
            parts = re.findall(r"\d+|[a-z]+", day.lower())
            plain = " ".join(p if p.isdigit() else p[:3] for p in parts if not _WEEKDAY.match(p))
            if form == "%Y%m%d" and len(plain) != 8:
                break
            calendar[day] = datetime.strptime(plain, form)
    return calendar
