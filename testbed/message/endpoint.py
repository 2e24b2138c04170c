"""What the server's and the clients' endpoints do alike."""

from collections.abc import Callable, Mapping, Sequence

from testbed.codec.base import Arrays
from testbed.codec.registry import build
from testbed.core.delivery import Send
from testbed.core.events import Event
from testbed.core.events.message import RecordCounts, RecordsCounted
from testbed.core.nodes import Direction
from testbed.message import framing
from testbed.message.coder import Coder, plain_block
from testbed.message.framing import Block, Mode, ReplyInfo
from testbed.message.settings import MessageSettings

Packed = tuple[Send, dict[int, int]]
"""With the size that each recipient's message would have without a codec."""
_MODE_NAMES = {
    Mode.KEY_FRAME: "key frame",
    Mode.LATE_KEY_FRAME: "key frame",
    Mode.RESIDUAL: "residual",
    Mode.WHOLE: "whole",
    Mode.UPDATE: "update",
}


class Endpoint:
    def __init__(self, settings: MessageSettings, report: Callable[[Event], None] | None) -> None:
        self._report = report
        self._missing = settings.missing
        self._erasures = settings.missing is not None
        self._uplink, self._downlink = settings.coding("uplink"), settings.coding("downlink")
        self._up, self._down = self._coder(settings, "uplink"), self._coder(settings, "downlink")
        self._depth = max(self._up.codec.history_depth, self._down.codec.history_depth)
        """How many of the downlink's residuals a reference keeps, for either direction's codec."""
        self._plain = not (self._erasures or settings.plugins())
        """Nothing touches the arrays, so nobody keeps any."""

    def _count(self, direction: Direction, counts: dict[str, RecordCounts]) -> None:
        if counts and self._report:
            self._report(RecordsCounted(direction, counts))

    def _coder(self, settings: MessageSettings, direction: Direction) -> Coder:
        codec = build(settings.coding(direction).codec)
        codec.warm_up()
        return Coder(codec, self._erasures)


def plain_blocks(records: Mapping[str, Arrays]) -> list[Block]:
    return [plain_block(record, arrays) for record, arrays in records.items()]


def raw_sizes(headers: Mapping[int, bytes], plain: list[Block]) -> dict[int, int]:
    """For each recipient of these blocks, the size of its message without a codec."""
    shared = framing.size_of(framing.write_shared(plain, erasures=False))
    return {
        node: shared + framing.size_of(framing.write_own(ReplyInfo(), header))
        for node, header in headers.items()
    }


def count_record(plain: Block, blocks: Sequence[Block], messages: int = 1) -> RecordCounts:
    """For so many messages that each carry one record in these blocks."""
    last = blocks[-1]
    way = (
        _MODE_NAMES[last.label.mode] if last.lossy_values else "exact" if last.size else "unchanged"
    )
    return RecordCounts(
        coding={way: messages},
        raw_bytes=messages * plain.size,
        coded_bytes=messages * sum(block.size for block in blocks),
        squared_error=messages * last.squared_error,
        energy=messages * last.energy,
        lossy_values=messages * last.lossy_values,
    )
