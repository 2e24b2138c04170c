"""Finer steps for the arrays whose errors cost a model most.

An error costs about its size times the array's gradients. Under SGD the update shows those, and one
step suits all arrays. Adam and its kin hide them, since they move every weight alike. The encoder
then guesses that they go as one over the norm of the array's weights, as they do before a
normalisation (Arora, Li and Lyu, ICLR 2019).
"""

from collections.abc import Mapping

import numpy as np

from testbed.codec.base import Array, Arrays, Floats
from testbed.codec.nnc.rate_distortion import Numbers, weighted_median

# The largest matrix over the smallest. Among like layers the guess is too rough to gain anything.
_LEAST_SPREAD = 16
# Of a matrix's power over its size, both as logarithms. SGD gives -0.2 to -1.5, and Adam about 0.
_LEAST_SLOPE = -0.15
_MOST_OCTAVES = 4
_SAMPLED = 4096


def step_offsets(changes: Mapping[str, Floats], base: Arrays) -> dict[str, float]:
    """In octaves from the median step. A step goes as one over the root of the gradients."""
    names = [name for name in changes if name in base and base[name].shape == changes[name].shape]
    sizes = np.array([changes[name].size for name in names])
    powers = np.array([_power(changes[name]) for name in names])
    moved = np.array([changes[name].ndim > 1 for name in names], bool) & (powers > 0)
    if not _hides_gradients(sizes[moved], powers[moved]):
        return {}
    powers += [_power(base[name]) for name in names]
    log_norms = (np.log2(np.nan_to_num(powers) + 1e-300) + np.log2(sizes)) / 2
    offsets = (log_norms - weighted_median(log_norms, sizes)) / 2
    return dict(zip(names, offsets.clip(-_MOST_OCTAVES, _MOST_OCTAVES).tolist(), strict=True))


def _hides_gradients(sizes: Array, powers: Numbers) -> bool:
    """Whether the weights of large matrices move as far as those of far smaller ones."""
    if not len(sizes) or sizes.max() < _LEAST_SPREAD * sizes.min():
        return False
    across = np.log2(sizes) - np.log2(sizes).mean()
    return bool(across @ np.log2(powers) > _LEAST_SLOPE * (across @ across))


def _power(array: Array) -> float:
    with np.errstate(over="ignore"):
        sample = array.flat[:: array.size // _SAMPLED | 1].astype(np.float64)
        return float(np.square(sample).mean())
