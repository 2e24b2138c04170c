"""The two Gaussian processes behind every client's channel, as functions of the distance moved.

Each is drawn once, as one period of a long loop, by shaping white noise in the frequency domain.
"""

from functools import lru_cache

import numpy as np

from testbed.core.seeds import derive_seed
from testbed.link.model.state import Table

SAMPLES = 2**18
SAMPLES_A_LENGTH = 32
"""In a wavelength, or in a correlation distance."""


@lru_cache(maxsize=2)
def fading(seed: int) -> Table:
    """Complex, of unit power, with Clarke's correlation J0(2 pi x / wavelength)."""
    generator = np.random.default_rng(derive_seed(seed, "fading"))
    # A wave from each angle has the Doppler shift of its cosine, so a bin's power is an arc.
    edges = (np.fft.fftfreq(SAMPLES) + np.array([[-0.5], [0.5]]) / SAMPLES) * SAMPLES_A_LENGTH
    low, high = np.arcsin(np.clip(edges, -1, 1))
    return _with_spectrum(high - low, generator).astype(np.complex64)


@lru_cache(maxsize=2)
def shadowing(seed: int) -> Table:
    """Standard normal, with Gudmundson's correlation exp(-x / correlation distance)."""
    generator = np.random.default_rng(derive_seed(seed, "shadowing"))
    step = np.exp(-1 / SAMPLES_A_LENGTH)
    spectrum = 1 / (1 + step**2 - 2 * step * np.cos(2 * np.pi * np.fft.fftfreq(SAMPLES)))
    values = _with_spectrum(spectrum, generator).real
    return (values / values.std()).astype(np.float32)


def _with_spectrum(power: Table, generator: np.random.Generator) -> Table:
    """Only the phases are random, so that every seed has the same correlation."""
    power[0] = 0
    values = np.fft.ifft(np.sqrt(power) * np.exp(2j * np.pi * generator.random(SAMPLES)))
    return values / np.sqrt(np.mean(np.abs(values) ** 2))
