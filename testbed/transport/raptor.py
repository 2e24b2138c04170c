"""RaptorQ, block by block. Source symbols are plain slices, so a clean link costs no coding."""

import struct
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import itemgetter

from testbed.core.delivery import Body, Send
from testbed.transport.paced.flows import Malformed
from testbed.transport.spool import Spool

# Larger blocks waste fewer packets, but coding one stalls the modem for longer.
BLOCK_SYMBOLS = 768
_SHORT_END_SYMBOLS = 192
_ALIGNMENT = 8
_SMALLEST_FULL_SYMBOL = 64
# The block, and then the library's own four bytes: zero, and the symbol's number.
SYMBOL_HEADER = struct.Struct(">HI")
_BLOCK_BYTES = 2
_block_and_zeros = itemgetter(slice(4))  # No symbol's number needs more than two bytes.
_number = itemgetter(slice(4, SYMBOL_HEADER.size))
_symbol = itemgetter(slice(SYMBOL_HEADER.size, None))
_CACHE_BYTES = 128 << 20
_SPARE_BLOCKS = 512
_RESERVE_EVERY = 128


@dataclass(frozen=True)
class Layout:
    """How a body is cut. Both ends derive it from its size and the size of a symbol."""

    size: int
    symbol: int
    ends_short: bool = False
    """The last block is a small one, so that little decoding is left for after the last packet."""

    @classmethod
    def fitting(cls, size: int, max_payload: int, ends_short: bool) -> "Layout":
        symbol = (max_payload - SYMBOL_HEADER.size) // _ALIGNMENT * _ALIGNMENT
        count = -(-size // symbol)
        if count <= BLOCK_SYMBOLS:  # Pad a small body as little as possible.
            symbol = -(-size // (count * _ALIGNMENT)) * _ALIGNMENT
        return cls(size, symbol, ends_short)

    @cached_property
    def blocks(self) -> int:
        return -(-self._before_end // BLOCK_SYMBOLS) + bool(self._end)

    def start(self, block: int) -> int:
        return min(block * BLOCK_SYMBOLS, self._before_end) * self.symbol

    def span(self, block: int) -> tuple[int, int]:
        start = self.start(block)
        return start, min(start + self.symbols(block) * self.symbol, self.size)

    def symbols(self, block: int) -> int:
        left = self._before_end - block * BLOCK_SYMBOLS
        return min(left, BLOCK_SYMBOLS) if left > 0 else self._end

    @cached_property
    def _end(self) -> int:
        is_worth_it = self.ends_short and self.size > 2 * _SHORT_END_SYMBOLS * self.symbol
        return _SHORT_END_SYMBOLS if is_worth_it else 0

    @cached_property
    def _before_end(self) -> int:
        return -(-self.size // self.symbol) - self._end


class _Repairs:
    """A block's first repair symbols. The library can only make them all anew, from the first."""

    def __init__(self, data: bytes, symbol: int) -> None:
        import raptorq  # Only where symbols are coded: some platforms have no wheel of it.

        self._encoder = raptorq.Encoder.with_defaults(data, symbol)
        self._symbol, self._count = symbol, -(-len(data) // symbol)
        self.symbols: list[bytes] = []

    @property
    def weight(self) -> int:
        return (len(self.symbols) + 2 * self._count) * self._symbol

    def grow(self, count: int) -> None:
        count = max(count, 3 * len(self.symbols) // 2)
        self.symbols = self._encoder.get_encoded_packets(count)[self._count :]


class Code(ABC):
    """Makes repair symbols, and decodes with them."""

    @abstractmethod
    def repairs(self, encoder: "Encoder", block: int, numbers: range, likely: int) -> list[bytes]:
        """Payloads. Repairs count from 0, and those up to `likely` may be asked for next."""

    @abstractmethod
    def decode(self, layout: Layout, block: int, symbols: dict[bytes, bytes]) -> bytes | None:
        """From payloads by their number, some of them repairs. None if it needs more."""

    def clear(self) -> None:  # noqa: B027
        """Nothing is left to send."""


class RaptorQ(Code):
    """Keeps the repair symbols that were used last. Recipients of the same bytes share them."""

    def __init__(self, open_transfers: Callable[[], int]) -> None:
        self._open_transfers = open_transfers
        self._blocks: OrderedDict[Hashable, _Repairs] = OrderedDict()

    def repairs(self, encoder: "Encoder", block: int, numbers: range, likely: int) -> list[bytes]:
        (start, stop), size = encoder.layout.span(block), encoder.layout.symbol
        key = (encoder.identity_up_to(stop), size, start, stop)
        repairs = self._find(key, lambda: _Repairs(encoder.body.read(start, stop), size))
        if len(repairs.symbols) < numbers.stop:
            repairs.grow(likely)
        prefix = block.to_bytes(_BLOCK_BYTES)
        return [prefix + symbol for symbol in repairs.symbols[numbers.start : numbers.stop]]

    def decode(self, layout: Layout, block: int, symbols: dict[bytes, bytes]) -> bytes | None:
        import raptorq

        start, stop = layout.span(block)
        decoder = raptorq.Decoder.with_defaults(stop - start, layout.symbol)
        for payload in symbols.values():
            if data := decoder.decode(payload[_BLOCK_BYTES:]):
                return bytes(data)
        return None

    def _find(self, key: Hashable, make: Callable[[], _Repairs]) -> _Repairs:
        if key not in self._blocks:
            weight = sum(repairs.weight for repairs in self._blocks.values())
            # With fewer blocks than are being sent, each would be made anew for every few packets.
            in_use = 2 * self._open_transfers()
            while len(self._blocks) > in_use + (_SPARE_BLOCKS if weight < _CACHE_BYTES else 0):
                weight -= self._blocks.popitem(last=False)[1].weight
            self._blocks[key] = make()
        self._blocks.move_to_end(key)
        return self._blocks[key]

    def clear(self) -> None:
        self._blocks.clear()


class Encoder:
    """Gives each block's next symbols: its source, and then repairs without end."""

    def __init__(
        self,
        body: Body,
        max_payload: int,
        code: Code,
        shared: Hashable = None,
        shared_size: int = 0,
        ends_short: bool = False,
    ) -> None:
        """Encoders with the same `shared` key have the same first `shared_size` bytes."""
        self.layout = Layout.fitting(len(body), max_payload, ends_short)
        self.body, self._code = body, code
        self._shared, self._shared_size, self._own = shared, shared_size, object()
        self._counts = [self.layout.symbols(block) for block in range(self.layout.blocks)]
        self._made = [0] * self.layout.blocks

    def symbols(self, block: int, most: int, planned: int) -> list[bytes]:
        """From 1 to `most` payloads, the first of about `planned`."""
        made, count = self._made[block], self._counts[block]
        if made < count:
            payloads = self._source(block, made, min(most, count - made))
        else:
            # Repairs start over after so many that a repeat is rare below 95% loss.
            cycle = 20 * count + 200
            first = (made - count) % cycle
            likely = first + max(most, planned) * 9 // 8 + 32
            numbers = range(first, min(first + most, cycle))
            payloads = self._code.repairs(self, block, numbers, min(likely, cycle))
        self._made[block] += len(payloads)
        return payloads

    def _source(self, block: int, first: int, count: int) -> list[bytes]:
        size, pack = self.layout.symbol, SYMBOL_HEADER.pack
        start = self.layout.start(block) + first * size
        data = self.body.read(start, start + count * size).ljust(count * size, b"\0")
        return [pack(block, first + n) + data[n * size : (n + 1) * size] for n in range(count)]

    def identity_up_to(self, stop: int) -> Hashable:
        """Equal for encoders whose bodies start with the same `stop` bytes."""
        return self._shared if stop <= self._shared_size else self._own


def encoders_for(send: Send, max_payload: int, code: Code) -> dict[int, Encoder]:
    """One for each recipient's body."""
    key = object()
    return {
        peer: Encoder(send.body(peer), max_payload, code, key, len(send.shared))
        for peer in send.own
    }


class Decoder:
    """Keeps only what came, and moves each block to the spool as soon as it is decoded."""

    def __init__(self, size: int, code: Code, ends_short: bool = False) -> None:
        self._size, self._code, self._ends_short = size, code, ends_short
        self._layout: Layout | None = None
        self._spool = Spool()
        self._open: dict[int, dict[bytes, bytes]] = {}
        self._decoded: set[int] = set()
        self.first_open = 0
        self._last_seen = 0

    def take(self, *payloads: bytes) -> Spool | None:
        """Returns the body once it is whole."""
        layout = self._layout or self._learn_layout(len(payloads[0]) - SYMBOL_HEADER.size)
        if set(map(len, payloads)) != {SYMBOL_HEADER.size + layout.symbol}:
            raise Malformed
        for start, alike in groupby(payloads, _block_and_zeros):
            block = int.from_bytes(start[:_BLOCK_BYTES])
            if block >= layout.blocks or any(start[_BLOCK_BYTES:]):
                raise Malformed
            if block not in self._decoded:
                self._gather(layout, block, list(alike))
        return self._spool if self.first_open == layout.blocks else None

    @property
    def lacking(self) -> int:
        """At least so many symbols are still needed."""
        if not self._layout:
            return 0
        unseen = range(self._last_seen + 1, min(self._last_seen + 2, self._layout.blocks))
        return sum(self.deficits(self._layout.blocks)) + sum(map(self._layout.symbols, unseen))

    def deficits(self, most: int) -> list[int]:
        """The symbols that each block lacks, from the first open one to the last seen."""
        if not self._layout:
            return []
        blocks = range(self.first_open, min(self._last_seen + 1, self.first_open + most))
        symbols, held = self._layout.symbols, self._open.get
        return [0 if b in self._decoded else max(symbols(b) - len(held(b, ())), 1) for b in blocks]

    def _learn_layout(self, symbol: int) -> Layout:
        if symbol < min(self._size, _SMALLEST_FULL_SYMBOL) or symbol % _ALIGNMENT:
            raise Malformed
        self._layout = Layout(self._size, symbol, self._ends_short)
        return self._layout

    def _gather(self, layout: Layout, block: int, payloads: list[bytes]) -> None:
        symbols = self._open.setdefault(block, {})
        steps_before = len(symbols) // _RESERVE_EVERY
        symbols.update(zip(map(_number, payloads), payloads, strict=True))
        self._last_seen = max(self._last_seen, block)
        if len(symbols) >= layout.symbols(block):
            self._decode(layout, block, symbols)
        elif len(symbols) // _RESERVE_EVERY > steps_before and block >= layout.blocks - 2:
            # Work that is left for after the last packet delays the message.
            self._spool.reserve(layout.span(block)[0], len(symbols) * layout.symbol)

    def _decode(self, layout: Layout, block: int, symbols: dict[bytes, bytes]) -> None:
        start, stop = layout.span(block)
        data: bytes | None
        if int.from_bytes(max(symbols)) < layout.symbols(block):
            data = b"".join(map(_symbol, sorted(symbols.values())))
        else:
            data = self._code.decode(layout, block, symbols)
        if data:  # About once in 200, the code needs one symbol more.
            self._spool.write(start, memoryview(data)[: stop - start])
            del self._open[block]
            self._decoded.add(block)
            while self.first_open in self._decoded:
                self.first_open += 1
