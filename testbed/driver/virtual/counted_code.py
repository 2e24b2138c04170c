"""RaptorQ's effect without its cost, for nodes that share one process.

A repair symbol has its true size, but only names the body that it stands for. A receiver that has
counted enough symbols of a block then reads the block from that body, if it is still being sent.
"""

import struct
from itertools import count
from weakref import WeakKeyDictionary, WeakValueDictionary

from zlib_ng.zlib_ng import crc32

from testbed.transport.base import Transport
from testbed.transport.fountain import Fountain
from testbed.transport.raptor import SYMBOL_HEADER, Code, Encoder, Layout

_NAME = struct.Struct("<iI")  # The modem, and its encoder. The smallest symbol holds just this.
_FAILS_ONCE_IN = 200  # As RaptorQ does for each further symbol, from a block's own number on.


class CountedCode:
    """One for a whole network."""

    def __init__(self) -> None:
        self._nodes: dict[int, _NodeCode] = {}
        self._numbers = count()

    def install(self, transport: Transport, modem: int) -> None:
        """Replaces the code of a transport that has just started, if it uses RaptorQ."""
        if isinstance(transport, Fountain):
            code = _NodeCode(transport, modem, self._nodes, self._numbers)
            transport.code = self._nodes[modem] = code


class _NodeCode(Code):
    def __init__(
        self, transport: Fountain, modem: int, nodes: dict[int, "_NodeCode"], numbers: "count[int]"
    ):
        # Holding the transport means that its encoders go at a restart, and not when Python
        # collects its garbage, which would differ from run to run.
        self._transport, self._nodes, self._numbers = transport, nodes, numbers
        self._modem = modem
        self._encoders: WeakValueDictionary[int, Encoder] = WeakValueDictionary()
        self._symbols: WeakKeyDictionary[Encoder, bytes] = WeakKeyDictionary()

    def repairs(self, encoder: Encoder, block: int, numbers: range, likely: int) -> list[bytes]:
        symbol = self._symbols.get(encoder)
        if symbol is None:
            number = next(self._numbers)
            name = _NAME.pack(self._modem, number)
            symbol = self._symbols[encoder] = name.ljust(encoder.layout.symbol, b"\0")
            self._encoders[number] = encoder
        sources = encoder.layout.symbols(block)
        return [SYMBOL_HEADER.pack(block, sources + number) + symbol for number in numbers]

    def decode(self, layout: Layout, block: int, symbols: dict[bytes, bytes]) -> bytes | None:
        # As with the real code, success depends only on which symbols came.
        if crc32(b"".join(sorted(symbols))) % _FAILS_ONCE_IN == 0:
            return None
        node, number = _NAME.unpack_from(symbols[max(symbols)], SYMBOL_HEADER.size)
        encoder = self._nodes[node]._encoders.get(number)
        return encoder.body.read(*layout.span(block)) if encoder else None
