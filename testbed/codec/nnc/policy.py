"""What the options and the kind of message ask of each tile's step."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from testbed.codec.base import Context, Floats
from testbed.codec.nnc.options import LOWEST_QP, NncOptions
from testbed.codec.nnc.rate_control import ErrorRange, Goal
from testbed.codec.nnc.rate_distortion import Bounds
from testbed.codec.nnc.sensitivity import step_offsets
from testbed.codec.nnc.syntax import STEPS_AN_OCTAVE, Tile, step_index, step_size

_NONWEIGHT_QP = -75
_BATCH_NORM_EPSILON = 1e-5
_VARIANCE_STEPS = 8
_MOST_CHANNELS = 4096
_LEAST_BYTES_A_TILE = 4
_A_PACKET = 1000  # Bytes. Less than this is not worth any error.


def for_a_model(options: NncOptions, context: Context) -> NncOptions:
    """Without the settings that are meant for differences."""
    error = min(options.error or 1, context.model_error)
    return NncOptions(error=error, use_dq=options.use_dq, transform=options.transform)


def goal_of(
    options: NncOptions, context: Context, tiles: Sequence[Tile]
) -> Goal | ErrorRange | None:
    """None if the options fix the steps."""
    if options.ratio:
        budget = options.ratio * context.raw_bytes
        least = max(budget / 4, _LEAST_BYTES_A_TILE * (len(tiles) + 2))
        return Goal("bytes", max(budget - context.head_bytes, least))
    if options.fixes_steps:
        return None
    if options.error or context.kind != "difference" or not (context.base or context.recurring):
        return Goal("error", options.error or options.default_one_use_error)
    # Early updates have few strong directions. One fixed error would send only those, in very few
    # bytes, and hold back the rest of learning for rounds.
    budget = max(options.default_ratio * context.raw_bytes, _A_PACKET) - context.head_bytes
    return ErrorRange(*options.default_errors, budget)


def bounds_of(
    options: NncOptions, arrays: Mapping[str, Floats], context: Context, tiles: Sequence[Tile]
) -> Bounds:
    by_array = step_offsets(arrays, context.base) if options.weighs_arrays else {}
    offsets = np.array([by_array.get(tile.name, 0.0) for tile in tiles])
    lowest, highest = offsets - np.inf, offsets + np.inf
    shifts = _qp_shifts(arrays, options.qp) if options.opt_qp else {}
    vector_qp = options.nonweight_qp
    if vector_qp is None and options.qp is not None:
        vector_qp = _NONWEIGHT_QP
    for index, tile in enumerate(tiles):
        array = arrays[tile.name]
        qp = options.qp if array.ndim > 1 else vector_qp
        if shift := shifts.get(tile.name):
            offsets[index] = shift / 4
            qp = None if qp is None else qp + shift
        if options.bitdepth:
            lowest[index] = highest[index] = _step_of_bitdepth(array, options.bitdepth)
        elif qp is not None:
            lowest[index] = highest[index] = math.log2(step_of_qp(qp))
        elif (
            array.ndim == 1 and array.size <= _MOST_CHANNELS and (context.base or not options.ratio)
        ):
            highest[index] = _step_of_variances(array, context.base.get(tile.name))
    return Bounds(offsets, lowest, highest)


def step_of_qp(qp: int) -> float:
    return step_size(qp * STEPS_AN_OCTAVE // 4)


def _qp_shifts(arrays: Mapping[str, Floats], qp: int | None) -> dict[str, int]:
    """NNCodec's `opt_qp`. Without a QP, it starts from that of the weights' deviation."""
    names = [name for name, array in arrays.items() if array.ndim > 1]
    deviations = np.array([arrays[name].std(dtype=np.float64) for name in names])
    if not deviations.any():
        return {}
    shares = np.array([arrays[name].size for name in names], np.float64)
    shares /= shares.sum()
    if qp is None:
        qp = max(round(2 * math.log2(shares @ deviations**2)), LOWEST_QP)
    shares += 0.1 * (1 - deviations / deviations.max())
    shares[shares > 0.5] = 0.15
    return {name: round(qp * (1 - share)) - qp for name, share in zip(names, shares, strict=True)}


def _step_of_bitdepth(array: Floats, bitdepth: int) -> float:
    """The finest step whose levels fit. With one bit they are -1 and 1."""
    exact = float(np.abs(array).max()) / max(2 ** (bitdepth - 1) - 1, 1)
    index = step_index(math.log2(exact)) if exact else 0
    return math.log2(step_size(index + (step_size(index) < exact)))


def _step_of_variances(vector: Floats, base: np.ndarray | None) -> float:
    """A positive vector may hold variances, and a layer divides by even the smallest of them."""
    if base is not None and base.shape == vector.shape:
        vector = base + vector
    least = float(vector.min())
    return math.log2((least + _BATCH_NORM_EPSILON) / _VARIANCE_STEPS) if least >= 0 else math.inf
