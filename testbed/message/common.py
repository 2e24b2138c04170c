"""What the server's and the clients' endpoints do alike."""

from collections.abc import Mapping

import msgspec

from testbed.codec.base import Array, Arrays
from testbed.codec.registry import build
from testbed.core.nodes import Direction
from testbed.message import framing
from testbed.message.coder import Coder, plain_block
from testbed.message.framing import Block, Frame
from testbed.message.holes import HoleFiller
from testbed.message.roles import must_be_exact
from testbed.message.settings import MessageSettings


class _Nothing(msgspec.Struct):
    """The size of an envelope with nothing in it."""


class Endpoint:
    def __init__(self, settings: MessageSettings) -> None:
        self._holes = settings.missing is not None
        self._uplink, self._downlink = settings.coding("uplink"), settings.coding("downlink")
        self._up, self._down = self._coder(settings, "uplink"), self._coder(settings, "downlink")
        depths = self._up.codec.history_depth, self._down.codec.history_depth
        self._depth = 0 if self._holes else max(depths)
        """How many of the downlink's differences a base keeps, for either direction's codec."""
        self._plain = not (self._holes or settings.plugins())
        """Nothing touches the arrays, so nobody needs to know their roles."""

    def _coder(self, settings: MessageSettings, direction: Direction) -> Coder:
        codec = build(settings.coding(direction).codec)
        codec.warm_up()
        return Coder(codec, self._holes)

    def _as_plain(self, records: Mapping[str, Arrays]) -> list[Block]:
        return [plain_block(record, arrays) for record, arrays in records.items()]

    def _raw_bytes(self, headers: Mapping[int, bytes], plain: list[Block]) -> dict[int, int]:
        """For each recipient of these blocks."""
        shared = framing.size_of(framing.write_shared(plain, holes=False))
        frames = {node: Frame(_Nothing(), header, [], []) for node, header in headers.items()}
        return {
            node: shared + framing.size_of(framing.write_own(frame, holes=False))
            for node, frame in frames.items()
        }

    def _decode_values(
        self, coder: Coder, block: Block, filler: HoleFiller, known: Arrays
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """The values now known, and those for the app. They differ only with `rescale`."""
        filled = filler.fill(coder.decode(block), known)
        exposed = (name for name in filled if block.body and not must_be_exact(filled[name]))
        return filled, filler.rescale(filled, known, exposed)
