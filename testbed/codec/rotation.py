"""The randomised Hadamard transform, for rows of any length. It makes any values look Gaussian.

Stored streams depend on its signs and on the order of its sums.
"""

import hashlib

import numpy as np

from testbed.codec.base import Floats

_ROUNDS = 2  # After one, a row with a single value would have a single magnitude.


def rotate(rows: Floats, seed: int = 0, backward: bool = False) -> Floats:
    """A new matrix, in which each row has gone through the same orthonormal transform."""
    rows, length = rows.copy(), rows.shape[1]
    width = 1 << length.bit_length() - 1
    # Two windows cover a row whose length is no power of two. A shuffle then mixes their values.
    windows = [slice(start, start + width) for start in sorted({0, length - width})]
    shuffle = np.r_[0:length:2, 1:length:2]
    for turn in reversed(range(_ROUNDS)) if backward else range(_ROUNDS):
        if backward:
            rows[:, shuffle] = rows.copy()
            for window in reversed(windows):
                rows[:, window] = _hadamard(rows[:, window]) * _signs(seed, turn, window)
        else:
            for window in windows:
                rows[:, window] = _hadamard(rows[:, window] * _signs(seed, turn, window))
            rows = np.ascontiguousarray(rows[:, shuffle])
    return rows


def _signs(seed: int, turn: int, window: slice) -> Floats:
    """With the transform's scale. From a hash, since NumPy's generators may change."""
    width = window.stop - window.start
    digest = hashlib.shake_128(b"%d %d %d" % (seed, turn, window.start)).digest(width // 8 + 1)
    scale = np.float32(1 / np.sqrt(width))
    return np.where(np.unpackbits(np.frombuffer(digest, np.uint8), count=width), scale, -scale)


def _hadamard(rows: Floats) -> Floats:
    """Unscaled. Every stage has the same form (Pease's), so that NumPy's loops stay long."""
    half = rows.shape[1] // 2
    source, target = rows.copy(), np.empty(rows.shape, np.float32)
    for _ in range(half.bit_length()):
        np.add(source[:, ::2], source[:, 1::2], out=target[:, :half])
        np.subtract(source[:, ::2], source[:, 1::2], out=target[:, half:])
        source, target = target, source
    return source
