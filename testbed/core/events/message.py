"""What the message layer did to the arrays of each record."""

import msgspec

from testbed.core.events import Event
from testbed.core.nodes import Direction


class RecordCounts(msgspec.Struct, array_like=True):
    """Sums over the messages that carried one record."""

    coding: dict[str, int] = {}
    """How many of them coded it in each way."""
    raw_bytes: int = 0
    coded_bytes: int = 0
    squared_error: float = 0.0
    energy: float = 0.0
    """Of what a lossy codec was given."""
    lossy_values: int = 0
    received_values: int = 0
    """Counted only where noise is set."""
    noisy_values: int = 0

    def add(self, other: "RecordCounts") -> None:
        for way, messages in other.coding.items():
            self.coding[way] = self.coding.get(way, 0) + messages
        for name in self.__struct_fields__[1:]:
            setattr(self, name, getattr(self, name) + getattr(other, name))


class RecordsCounted(Event, frozen=True):
    direction: Direction
    records: dict[str, RecordCounts]


class UpdatesWeighted(Event, frozen=True):
    """`weighting` has found its first update to weigh."""
