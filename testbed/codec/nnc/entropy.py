"""The state of one message's arithmetic code, and the short list of numbers that goes before it."""

from collections.abc import Iterable, Sequence

import numpy as np

from testbed.codec.base import Floats, Shape, StreamError
from testbed.codec.nnc import arithmetic
from testbed.codec.nnc.rows import NO_PRIORS, Priors, TileMode, code_tile, work_for
from testbed.codec.nnc.symbols import Code
from testbed.codec.nnc.tables import fresh_tables

_MOST_BITS_A_VALUE = 44


class EntropyEncoder:
    def __init__(self, shapes: Sequence[Shape]) -> None:
        self._work = work_for(shapes)
        self._tables = fresh_tables()
        self._words: arithmetic.Words = np.empty(0, np.uint32)
        self._registers = np.array([*arithmetic.start_encoding(), 0], np.uint64)

    def write(
        self, values: Floats, step: float, price: float, mode: TileMode, priors: Priors = NO_PRIORS
    ) -> tuple[Floats, float]:
        """The levels that were chosen, and their squared error in steps."""
        used = int(self._registers[2])
        needed = used + _MOST_BITS_A_VALUE * (values.size + len(values)) // 32 + 2
        if needed > len(self._words):
            self._words, written = np.empty(needed + used, np.uint32), self._words[:used]
            self._words[:used] = written
        levels = np.zeros(values.shape, np.float32)
        code = Code(self._tables, self._words, self._registers, False)
        return levels, code_tile(values, 1 / step, price, levels, mode, priors, code, self._work)

    def size(self) -> float:
        """Bytes so far."""
        _, span, position, _ = self._registers.tolist()
        return 4 * position + (65 - span.bit_length()) / 8

    def mark(self) -> None:
        self._marked = self._words[: int(self._registers[2])].copy(), self._registers.copy()

    def rewind(self) -> None:
        """Goes back to the mark. Contexts start afresh, so none may be used on both its sides."""
        words, self._registers[:] = self._marked
        self._words[: len(words)] = words
        self._tables.clear()

    def finish(self) -> bytes:
        return arithmetic.finish_encoding(self._words, *self._registers[:3].tolist())


class EntropyDecoder:
    def __init__(self, shapes: Sequence[Shape], data: memoryview) -> None:
        words, registers = arithmetic.start_decoding(data)
        self._code = Code(fresh_tables(), words, np.array([*registers, 0], np.uint64), True)
        self._work = work_for(shapes)

    def read(self, shape: Shape, mode: TileMode, priors: Priors = NO_PRIORS) -> Floats:
        levels = np.zeros(shape, np.float32)
        code_tile(levels, 0.0, 0.0, levels, mode, priors, self._code, self._work)
        return levels


def write_numbers(numbers: Iterable[int]) -> bytes:
    """Signed Exp-Golomb codes, in which zero takes one bit."""
    codes = (f"{2 * abs(number) + (number <= 0):b}" for number in numbers)
    bits = "".join("0" * (len(code) - 1) + code for code in codes)
    return (int(bits, 2) << -len(bits) % 8).to_bytes(-(-len(bits) // 8))


class NumberReader:
    _WINDOW = 64  # Bits; more than the longest code.

    def __init__(self, data: memoryview) -> None:
        self._data, self._at = data, 0

    def read(self, lowest: int, highest: int) -> int:
        byte, bit = divmod(self._at, 8)
        window = int.from_bytes(bytes(self._data[byte : byte + 8]).ljust(8, b"\0"))
        ahead = self._WINDOW - bit
        window &= (1 << ahead) - 1
        length = 2 * (ahead - window.bit_length()) + 1
        code = window >> max(ahead - length, 0)
        number = -(code // 2) if code % 2 else code // 2
        if length > ahead or not lowest <= number <= highest:
            raise StreamError("The stream is damaged: it holds a number that is out of range.")
        self._at += length
        return number

    def rest(self) -> memoryview:
        return self._data[-(-self._at // 8) :]
