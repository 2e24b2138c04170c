"""Which arrays a codec or noise must leave alone, and which must not turn negative."""

from testbed.codec.base import Array
from testbed.codec.layout import is_exact, is_float

_MOST_COUNTERS = 1024  # Whole numbers in a larger array are signs or quantised values.


def is_lossless(array: Array) -> bool:
    """Whole numbers but for signs, and scalars: an averaged counter need not be whole."""
    if not (array.ndim and is_float(array)):
        return True
    if not is_exact(array):
        return False
    return not (array.size > _MOST_COUNTERS and array.min() == -1 and array.max() <= 1)


def takes_noise(array: Array) -> bool:
    """All floats but for scalars, counters and masks."""
    if not (array.ndim and array.size and is_float(array)):
        return False
    if not is_exact(array) or array.min() < 0:
        return True
    return bool(array.size > _MOST_COUNTERS and array.max() != 1)


def is_positive(array: Array) -> bool:
    """Whether it could be a variance.

    Such an array is mirrored at zero. Clipping it would make BatchNorm divide by nearly zero.
    """
    return bool(array.size and array.flat[0] >= 0 and array.min() >= 0 and array.any())
