"""A range coder that moves 32 bits at a time. The same calls encode and decode.

Its registers are `low` (when decoding: the code's distance above it), `span` and `position`.
Words past the end of the buffer read as zero and are not written, so no input can overrun it.
"""

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from testbed.core.compiler import inline

Words = NDArray[np.uint32]
Registers = tuple[u64, u64, u64]

_WORD = u64(32)
_ONE = u64(1)
_FULL_SPAN = 2**64 - 1


def start_encoding() -> list[int]:
    return [0, _FULL_SPAN, 0]


def finish_encoding(words: Words, low: int, span: int, position: int) -> bytes:
    """The shortest bytes that, followed by zeros, lie in the final interval."""
    unit = 1 << (span.bit_length() - 1)
    code = int.from_bytes(words[:position].astype(">u4").tobytes()) << 64
    code += -(-low // unit) * unit
    return code.to_bytes(4 * position + 8).rstrip(b"\0")


def start_decoding(data: memoryview) -> tuple[Words, list[int]]:
    padded = bytes(data) + bytes(8 + -len(data) % 4)
    words = np.frombuffer(padded, ">u4").astype(np.uint32)
    return words, [int.from_bytes(padded[:8]), _FULL_SPAN, 2]


@inline
def narrow(
    words: Words, low: u64, start: u64, span: u64, position: u64, decoding: bool
) -> Registers:
    """Moves to the part of the interval that begins at `start` and is `span` wide."""
    if decoding:
        low -= start
    else:
        low += start
        if low < start:
            carry = min(position, u64(len(words)))
            while carry:
                carry -= _ONE
                words[carry] += np.uint32(1)
                if words[carry]:
                    break
    if not span >> _WORD:
        word = u64(0)
        if position < u64(len(words)):
            if decoding:
                word = u64(words[position])
            else:
                words[position] = low >> _WORD
        return (low << _WORD) | word, span << _WORD, position + _ONE
    return low, span, position


@inline
def code_bits(
    words: Words, low: u64, span: u64, position: u64, value: u64, count: u64, decoding: bool
) -> tuple[u64, u64, u64, u64]:
    """Up to 24 bits, all values equally likely. Returns the registers and the value."""
    span >>= count
    if decoding:
        value = min(low // span, (_ONE << count) - _ONE)
    low, span, position = narrow(words, low, value * span, span, position, decoding)
    return low, span, position, value
