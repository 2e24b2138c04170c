"""The `availability` key: when a client is online. Times count from the start of round 1."""

import math
import random
from collections.abc import Iterator
from itertools import count
from typing import Any, Self

from pydantic import model_validator

from testbed.core.seeds import derive_seed
from testbed.core.settings import BadKey, Settings
from testbed.core.units import Seconds, format_seconds

SHORTEST_MEAN = 0.1
_FORMS = "windows, like [[0s, 10min], [1h, 2h]], or means, like {mean_on: 10min, mean_off: 5min}"


class Availability(Settings):
    """When a client is online: in fixed windows, or at random. A bare list stands for `windows`."""

    windows: list[list[Seconds]] | None = None
    """Each is a start and an end since round 1 began; the last may have no end."""
    period: Seconds | None = None
    """The time after which the windows repeat, such as 24h."""
    mean_on: Seconds | None = None
    """The mean time online; each time is drawn from the exponential distribution."""
    mean_off: Seconds | None = None
    """The mean time offline."""

    @model_validator(mode="before")
    @classmethod
    def _from_windows(cls, value: Any) -> Any:
        if value == "always":
            return {"windows": [[0]]}
        value = {"windows": value} if isinstance(value, list) else value
        if not isinstance(value, dict | cls):
            raise ValueError(f"write `always`, {_FORMS}.")
        windows = value.get("windows") if isinstance(value, dict) else None
        for window in windows if isinstance(windows, list) else ():
            if not (isinstance(window, list | tuple) and 1 <= len(window) <= 2):
                raise ValueError(f"{window!r:.60} is no window. Write {_FORMS}.")
        return value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.windows is not None and self.mean_on is self.mean_off is None:
            self._check_windows(self.windows)
        elif (
            self.mean_on is None
            or self.mean_off is None
            or (self.windows, self.period) != (None, None)
        ):
            raise ValueError(f"give either {_FORMS}.")
        elif min(self.mean_on, self.mean_off) < SHORTEST_MEAN:
            key = "mean_on" if self.mean_on < self.mean_off else "mean_off"
            raise BadKey(key, f"it must be at least {format_seconds(SHORTEST_MEAN)}.")
        return self

    def _check_windows(self, windows: list[list[float]]) -> None:
        last = 0.0
        for number, (start, end) in enumerate(map(_ends, windows)):
            if not last <= start < end:
                cause = "it must end after it starts, and start after the one before has ended."
                raise BadKey(f"windows.{number}", f"{cause} List the times in rising order.")
            last = end
        if self.period is not None and not (windows and max(last, SHORTEST_MEAN) <= self.period):
            raise BadKey("period", "every window must end within it. Lengthen it.")

    def changes(self, seed: int, client: int) -> Iterator[float]:
        """When it comes online, goes offline, comes again and so on. Then infinity for ever."""
        if self.mean_on and self.mean_off:
            yield from _at_random(
                self.mean_on, self.mean_off, derive_seed(seed, "availability", client)
            )
        yield from _merged(self._repeated())
        while True:
            yield math.inf

    def _repeated(self) -> Iterator[tuple[float, float]]:
        windows = [_ends(window) for window in self.windows or ()]
        if self.period and math.isclose(sum(end - start for start, end in windows), self.period):
            yield 0.0, math.inf
            return
        for shift in count(0.0, self.period) if self.period else [0.0]:
            yield from ((start + shift, end + shift) for start, end in windows)


def _ends(window: list[float]) -> tuple[float, float]:
    return window[0], window[1] if window[1:] else math.inf


def _merged(windows: Iterator[tuple[float, float]]) -> Iterator[float]:
    """A client stays online between windows that touch."""
    last = None
    for start, end in windows:
        if last is None or not math.isclose(start, last):
            yield from (start,) if last is None else (last, start)
        last = end
    if last is not None:
        yield last


def _at_random(on: float, off: float, seed: int) -> Iterator[float]:
    """A two-state Markov process, which starts in its steady state."""
    generator = random.Random(seed)
    at = 0.0 if generator.random() < on / (on + off) else generator.expovariate(1 / off)
    while True:
        for mean in (on, off):
            yield at
            at += generator.expovariate(1 / mean)
