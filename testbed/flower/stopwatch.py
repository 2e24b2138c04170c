"""Tells the emulated system's time from the experimenter's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

Activity = Literal["scoring", "pause"]


@dataclass
class Lap:
    seconds: float = 0.0
    train_seconds: float = 0.0
    """The part of `seconds` in which an update was awaited."""
    held_seconds: float = 0.0
    """The part of `seconds` in which the testbed paused the server."""
    scoring_seconds: float = 0.0
    paused_seconds: float = 0.0


class Stopwatch:
    """Stands still for scoring and pauses, unless a request is open: its client goes on working."""

    def __init__(self, now: Callable[[], float]) -> None:
        self.open_requests = 0
        self.open_updates = 0
        self._now = now
        self._since = now()
        self._lap = Lap()
        self._activities: list[Activity] = []

    @property
    def is_aside(self) -> bool:
        """Whether the experimenter's work is under way."""
        return bool(self._activities)

    def count(self, requests: int, updates: int) -> None:
        """Requests have opened or, with negative numbers, settled."""
        self.read()
        self.open_requests += requests
        self.open_updates += updates

    def enter(self, activity: Activity) -> None:
        self.read()
        self._activities.append(activity)

    def leave(self, activity: Activity) -> None:
        self.read()
        self._activities.remove(activity)

    def read(self) -> Lap:
        """The present lap so far."""
        now, lap = self._now(), self._lap
        passed, self._since = now - self._since, now
        if self.open_requests or not self._activities:
            lap.seconds += passed
            lap.train_seconds += passed if self.open_updates else 0.0
            lap.held_seconds += passed if "pause" in self._activities else 0.0
        elif "pause" in self._activities:
            lap.paused_seconds += passed
        else:
            lap.scoring_seconds += passed
        return lap

    def split(self) -> Lap:
        """Ends the lap. The next begins at the same instant, so that no time is lost."""
        lap = self.read()
        self._lap = Lap()
        return lap
