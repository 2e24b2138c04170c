"""What was done to each record, and which of the scenario's settings touched nothing."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from testbed.core.errors import suggest
from testbed.core.events import Event
from testbed.core.events.message import RecordCounts, RecordsCounted, UpdatesWeighted
from testbed.core.events.run import NotApplied
from testbed.core.nodes import DIRECTIONS, Direction
from testbed.message.settings import MessageSettings

_NO_ARRAYS = "its messages held no arrays, as under secure aggregation, which sends masked bytes"
_ALL_EXACT = "all its arrays were exact: integers, counters, masks, or records named in `exact`"
_ONLY_MODELS = "over a transport that leaves holes, this codec sends a model uncoded"
_NO_UPDATES = (
    "no reply to send_and_receive held an update that the server can read, as under secure "
    "aggregation or with pull_messages"
)


class Records:
    """A sink."""

    def __init__(self, settings: MessageSettings) -> None:
        self._settings = settings
        self._weighted = False
        self._idle: dict[str, str] = {}
        self._counts: dict[Direction, dict[str, RecordCounts]] = {
            direction: defaultdict(RecordCounts) for direction in DIRECTIONS
        }

    def handle(self, event: Event) -> None:
        match event:
            case RecordsCounted():
                for name, counts in event.records.items():
                    self._counts[event.direction][name].add(counts)
            case UpdatesWeighted():
                self._weighted = True
            case NotApplied():
                self._idle[event.key] = event.cause

    def details(self) -> dict[str, Any]:
        """The keys that it adds to details.json."""
        rows = [
            _row(name, direction, counts)
            for direction in DIRECTIONS
            for name, counts in sorted(self._counts[direction].items())
        ]
        return {"records": rows, "not_applied": dict(self._not_applied())}

    def notices(self) -> list[str]:
        notices = [f"{key} had no effect: {cause}." for key, cause in self._not_applied()]
        seen = {name for counts in self._counts.values() for name in counts}
        for key, part in ("codec", self._settings.codec), ("noise", self._settings.noise):
            named = {name for direction in DIRECTIONS for name in part.exact_records(direction)}
            notices += [
                f"{key}.exact: no message had a record '{name}'. {suggest(name, seen)}".strip()
                for name in sorted(named - seen)
            ]
        return notices

    def _not_applied(self) -> Iterator[tuple[str, str]]:
        for direction in DIRECTIONS:
            counts = self._counts[direction].values()
            cause = _ALL_EXACT if any(each.raw_bytes for each in counts) else _NO_ARRAYS
            variants = self._settings.each()
            lossy = any(not each.coding(direction).codec.plugin.lossless for each in variants)
            noisy = any(each.noise.towards(direction) for each in variants)
            if lossy and not any(each.lossy_values for each in counts):
                conceals = self._settings.coding(direction).codec.plugin.conceals_holes
                spared = conceals and self._settings.missing and direction == "downlink"
                yield f"codec.{direction}", _ONLY_MODELS if spared else cause
            if noisy and not any(c.noisy_values for c in counts):
                yield f"noise.{direction}", cause
        if self._settings.weighting != "none" and not self._weighted:
            yield "weighting", _NO_UPDATES
        yield from self._idle.items()


def _row(name: str, direction: Direction, counts: RecordCounts) -> dict[str, Any]:
    return {
        "name": name,
        "direction": direction,
        "coding": dict(sorted(counts.coding.items())),
        "raw_bytes": counts.raw_bytes,
        "coded_bytes": counts.coded_bytes,
        "error": counts.squared_error / counts.energy if counts.energy else 0.0,
        "noise_share": counts.noisy_values / (counts.received_values or 1),
    }
