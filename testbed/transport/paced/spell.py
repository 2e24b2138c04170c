"""A time with something to send, and how much of it has been answered."""

from testbed.transport.paced.sighting import Sighting


class Spell:
    """Slots count from its start."""

    def __init__(self, now: float, slots_before: float, window: float) -> None:
        self.since, self.slots_before = now, slots_before
        self.window = window
        """Slots that may go out before the first answer."""
        self.heard_at = now
        self.answered = 0.0
        """Slots up to the newest packet that was reported."""
        self.empty_at = now
        """When the queue would have been empty, had that packet been the last."""
        self._most_flying = 0.0
        self._has_queued = False

    @property
    def clear_flight(self) -> float:
        """Slots that the path has held at once with no queue."""
        return 0 if self._has_queued else min(self._most_flying, self.answered)

    def hear(self, seen: Sighting, flying: float, is_queued: bool, now: float) -> None:
        self._most_flying = max(self._most_flying, flying)
        self._has_queued |= is_queued
        self.heard_at, self.empty_at = now, seen.sent_at + seen.queue
        self.answered = seen.slots - self.slots_before
