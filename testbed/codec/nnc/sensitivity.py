"""Finer steps for the arrays whose errors cost a model most.

An error costs about its size times the array's gradients. Adam and its kin hide those, since they
move every weight alike. So the encoder guesses that they go as one over the norm of the array's
weights, as they do before a normalisation (Arora, Li and Lyu, ICLR 2019).
"""

from collections.abc import Mapping

import numpy as np

from testbed.codec.base import Array, Arrays, Floats
from testbed.codec.nnc.rate_distortion import weighted_median

# The largest matrix over the smallest. Among like layers the guess is too rough to gain anything.
_LEAST_SPREAD = 16
_MOST_OCTAVES = 4
_SAMPLED = 4096


def step_offsets(changes: Mapping[str, Floats], base: Arrays) -> dict[str, float]:
    """In octaves from the median step, for the arrays that have a base.

    A step goes as one over the root of the gradients.
    """
    names = [name for name in changes if name in base and base[name].shape == changes[name].shape]
    matrices = [changes[name].size for name in names if changes[name].ndim > 1]
    if not matrices or max(matrices) < _LEAST_SPREAD * min(matrices):
        return {}
    sizes = np.array([changes[name].size for name in names])
    powers = np.array([_power(base[name]) + _power(changes[name]) for name in names])
    log_norms = (np.log2(np.nan_to_num(powers) + 1e-300) + np.log2(sizes)) / 2
    offsets = (log_norms - weighted_median(log_norms, sizes)) / 2
    return dict(zip(names, offsets.clip(-_MOST_OCTAVES, _MOST_OCTAVES).tolist(), strict=True))


def _power(array: Array) -> float:
    with np.errstate(over="ignore"):
        sample = array.flat[:: array.size // _SAMPLED | 1].astype(np.float64)
        return float(np.square(sample).mean())
