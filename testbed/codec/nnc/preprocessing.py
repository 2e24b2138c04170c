"""Tools that change the values before they are quantised: BatchNorm folding, pruning and signs.

At inference a BatchNorm layer is one scale and one shift for each channel. While its statistics
have moved only a little, they are left as they are, and the weight and bias are changed to give
the same scale and shift: two vectors travel in place of four. Once they have drifted further they
are sent, since training needs the weight and bias to stay near their own values.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from testbed.codec.base import Arrays, Floats

_EPSILON = 1e-5
_ROLES = ("weight", "bias", "running_mean", "running_var")
_MOST_DRIFT = 0.1  # Root mean square, in standard deviations of the layer's input.


def fold(changes: Mapping[str, Floats], base: Arrays) -> dict[str, Floats]:
    folded = dict(changes)
    for names in _layers(changes, base):
        old = np.array([base[name] for name in names], np.float64)
        weight, bias, mean, variance = old + [changes[name] for name in names]
        if not (np.isfinite(old).all() and old[3].min() >= 0 and variance.min() >= 0):
            continue
        deviation, old_deviation = np.sqrt(variance + _EPSILON), np.sqrt(old[3] + _EPSILON)
        drift = np.array([mean - old[2], deviation - old_deviation]) / old_deviation
        if np.mean(drift**2) < _MOST_DRIFT**2:
            scale = weight / deviation
            new = [scale * old_deviation, bias - scale * (mean - old[2]), old[2], old[3]]
            folded |= zip(names, (new - old).astype(np.float32), strict=True)
    return folded


def _layers(changes: Mapping[str, Floats], base: Arrays) -> Iterator[list[str]]:
    """By PyTorch's names, or else as the four vectors that come before a layer's batch counter."""
    order = list(base)
    for index, name in enumerate(order):
        if name.endswith(_ROLES[-1]):
            names = [name.removesuffix(_ROLES[-1]) + role for role in _ROLES]
        elif name.isdigit() and base[name].ndim == 0 and index >= len(_ROLES):
            names = order[index - len(_ROLES) : index]
        else:
            continue
        if all(name in changes and name in base for name in names):
            shapes = {arrays[name].shape for name in names for arrays in (changes, base)}
            if len(shapes) == 1 and len(shapes.pop()) == 1:
                yield names


def prune(
    arrays: Mapping[str, Floats], sparsity: float, channel_factor: float, step: float
) -> dict[str, Floats]:
    """NNCodec's sparsification (Becking et al.), for arrays with two axes or more.

    A layer loses its values under |mean| + delta * deviation, or under half the `step`. All layers
    share the least delta that makes `sparsity` of all values zero. Then weak channels go too.
    """
    deltas = {name: _deltas(array, step) for name, array in arrays.items() if array.ndim > 1}
    if not deltas:
        return dict(arrays)
    every = np.concatenate(list(deltas.values()), axis=None)
    zeros = round(sparsity * sum(array.size for array in arrays.values()))
    zeros -= sum(int((a == 0).sum()) for n, a in arrays.items() if n not in deltas)
    zeros = min(max(zeros, 0), len(every) - 1)
    least = max(np.partition(every, zeros)[zeros], np.finfo(np.float32).min)
    return dict(arrays) | {
        name: _without_weak_channels(arrays[name] * (delta >= least), channel_factor)
        for name, delta in deltas.items()
    }


def _deltas(array: Floats, step: float) -> Floats:
    """For each value, the delta beyond which it is pruned."""
    sizes = np.abs(array).astype(np.float64)
    deviation = array.std(dtype=np.float64)
    deltas = (sizes - abs(array.mean(dtype=np.float64))) / deviation if deviation else np.inf
    return np.where((sizes > 0) & (sizes >= step / 2), deltas, -np.inf).astype(np.float32)


def _without_weak_channels(array: Floats, factor: float) -> Floats:
    means = np.abs(array).reshape(len(array), -1).mean(axis=1, dtype=np.float64)
    # The strongest channel always stays, so that no factor wipes out a whole tensor.
    array[means < min(factor * means.mean(), means.max())] = 0
    return array


def binarise(array: Floats) -> Floats:
    """One bit a value: its sign, times the mean magnitude."""
    return np.asarray(np.copysign(np.float32(np.abs(array).mean(dtype=np.float64)), array))
