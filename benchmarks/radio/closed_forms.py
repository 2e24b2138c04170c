"""The textbook model beside the formulas that it stands for."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.table import Result
from tests.radio import cells

_METRES, _HERTZ = 500, 20e6
_STANDING = cells.TEXTBOOK | {"distance": f"{_METRES}m"}
_FADING = _STANDING | {"fading": "rayleigh", "speed": "120km/h"}


def compared(check: str, measured: float, expected: float, unit: str, tolerance: float) -> Result:
    error = measured / expected - 1
    text = f"{measured:.4g} against {expected:.4g} {unit} ({error:+.2%})"
    return Result(check, text, f"within {tolerance:.0%}", abs(error) <= tolerance)


def closed_forms(folder: Path) -> Iterator[Result]:
    network = cells.cell(_STANDING, 4)
    cells.upload(network, range(4), 10**6)
    seconds = 8e6 / cells.shannon(_METRES, _HERTZ / 4)
    yield compared("upload time, 4 clients", cells.arrivals(network)[0], seconds, "s", 0.01)
    joules = network.counters().air_time.radiated_joules[0]
    yield compared("upload energy", joules, 10**-0.7 * seconds, "J", 0.01)

    snr = cells.textbook_snr(_METRES, _HERTZ)
    network = cells.cell(_FADING)
    cells.upload(network, [0], 10**9)
    capacity = 8e9 / cells.arrivals(network)[0] / _HERTZ
    yield compared("Rayleigh's ergodic capacity", capacity, cells.best_of(1, snr), "bit/s/Hz", 0.02)

    for clients in (2, 8, 32):
        fair, turns = (
            cells.full_buffer_rates(_FADING | {"scheduler": scheduler}, clients, 40).sum()
            for scheduler in ("proportional-fair", "round-robin")
        )
        gain = cells.best_of(clients, snr) / cells.best_of(1, snr)
        yield compared(f"proportional fair, {clients} clients", fair / turns, gain, "times", 0.05)
