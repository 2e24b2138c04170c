"""What stands in for the values that an unreliable transport did not deliver."""

from collections.abc import Iterable

import numpy as np

from testbed.codec.base import Array, Arrays
from testbed.codec.stream import Unpacked
from testbed.core.delivery import Delivery
from testbed.message.exact import is_positive
from testbed.message.parcel import Dropped
from testbed.message.prediction import counterparts
from testbed.message.settings import Missing

_MEASURED_BYTES = 2**18  # Some 200 packets: fewer would bias one over the share that arrives.


class Concealer:
    """For one message."""

    def __init__(self, missing: Missing | None, arrivals: list[float]) -> None:
        """`arrivals` counts the peer's latest bytes, sent and arrived. It is updated in place."""
        self._missing = missing
        self._arrivals = arrivals
        self.alters = False
        """Whether the message reaches the app as something other than what was sent."""

    def inspect(self, delivery: Delivery) -> None:
        """Measures the loss. Raises Dropped for a message with erasures, if that is the policy."""
        size = len(delivery.shared)
        ranges = [(0, size)] if delivery.arrived is None else delivery.arrived
        arrived = sum(stop - start for start, stop in ranges)
        if self._missing == "drop" and arrived < size:
            raise Dropped(f"{size - arrived} of its {size} array bytes were lost")
        remembered = max(0.0, 1 - size / _MEASURED_BYTES)
        self._arrivals[0] = self._arrivals[0] * remembered + size
        self._arrivals[1] = self._arrivals[1] * remembered + arrived
        self.alters = arrived < size or self._factor != 1

    def fill(self, unpacked: Unpacked, known: Arrays) -> dict[str, Array]:
        """Puts the last known values in the erasures, or zeros where there are none."""
        arrays = dict(unpacked.arrays)
        known = counterparts(arrays, known)
        for name, erasures in unpacked.missing.items():
            arrays[name] = np.where(erasures, _known(name, arrays[name], known), arrays[name])
        return arrays

    def rescale(self, filled: Arrays, known: Arrays, names: Iterable[str]) -> dict[str, Array]:
        """Lets the values that came make up for the others, if that is the policy."""
        return stretch(filled, known, () if self._factor == 1 else names, self._factor)

    @property
    def _factor(self) -> float:
        sent, arrived = self._arrivals
        return sent / arrived if self._missing == "rescale" and arrived else 1.0


def stretch(arrays: Arrays, known: Arrays, names: Iterable[str], factor: float) -> dict[str, Array]:
    """Multiplies each named array's distance from the known values by the factor."""
    stretched, known = dict(arrays), counterparts(arrays, known)
    with np.errstate(invalid="ignore", over="ignore"):
        for name in names:
            array, start = arrays[name], _known(name, arrays[name], known)
            values = (start + (array - start) * factor).astype(array.dtype, copy=False)
            unusable = ~np.isfinite(values)
            if is_positive(array) and is_positive(start):
                unusable |= values <= 0
            stretched[name] = np.where(unusable, array, values)
    return stretched


def _known(name: str, array: Array, known: Arrays) -> Array:
    return known[name].astype(array.dtype, copy=False) if name in known else np.zeros_like(array)
