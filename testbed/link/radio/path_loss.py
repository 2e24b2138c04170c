"""Path loss, line of sight and shadowing: 3GPP TR 38.901, Tables 7.4.1-1, 7.4.2-1 and 7.5-6.

Distances and heights are in metres, frequencies in GHz, and losses in dB.
"""

from math import exp, hypot, log10, pi

from testbed.core.compiler import jitable
from testbed.link.radio.tables import INH, RMA, UMA, UMI

SPEED_OF_LIGHT = 3e8  # As the report rounds it.
_BUILDING_HEIGHT, _STREET_WIDTH = 5.0, 20.0
# By model. The textbook's are the usual ones of the papers.
_LOS_SPREAD, _NLOS_SPREAD = (4.0, 4.0, 4.0, 3.0, 8.0), (6.0, 7.82, 8.0, 8.03, 8.0)
_LOS_LENGTH, _NLOS_LENGTH = (37.0, 10.0, 37.0, 10.0, 50.0), (50.0, 13.0, 120.0, 6.0, 50.0)
LOS_STATE_LENGTH = (50.0, 50.0, 60.0, 10.0, 50.0)
K_FACTOR = (9.0, 9.0, 7.0, 7.0, 9.0)


@jitable
def path_loss(model: int, los: bool, ground: float, ghz: float, gnb: float, ue: float) -> float:
    """`gnb` and `ue` are the heights of the antennas."""
    direct = max(hypot(ground, gnb - ue), 1.0)
    lg, carrier = log10(direct), 20 * log10(ghz)
    if model == INH:
        clear = 32.4 + 17.3 * lg + carrier
        blocked = 17.3 + 38.3 * lg + 24.9 * log10(ghz)
    elif model == RMA:
        bend = _rural_breakpoint(ghz, gnb, ue)
        clear = (
            _rural(direct, ghz) if ground <= bend else _rural(bend, ghz) + 40 * log10(direct / bend)
        )
        blocked = 161.04 - 7.1 * log10(_STREET_WIDTH) + 7.5 * log10(_BUILDING_HEIGHT)
        blocked -= (24.37 - 3.7 * (_BUILDING_HEIGHT / gnb) ** 2) * log10(gnb)
        blocked += (43.42 - 3.1 * log10(gnb)) * (lg - 3) + carrier
        blocked -= 3.2 * log10(11.75 * ue) ** 2 - 4.97
    else:
        bend = 4 * (gnb - 1) * (ue - 1) * ghz * 1e9 / SPEED_OF_LIGHT
        floor, slope, lift = (28.0, 22.0, 9.0) if model == UMA else (32.4, 21.0, 9.5)
        clear = floor + slope * lg + carrier
        if ground > bend:
            clear = floor + 40 * lg + carrier - lift * log10(bend**2 + (gnb - ue) ** 2)
        if model == UMA:
            blocked = 13.54 + 39.08 * lg + carrier - 0.6 * (ue - 1.5)
        else:
            blocked = 22.4 + 35.3 * lg + 21.3 * log10(ghz) - 0.3 * (ue - 1.5)
    return clear if los else max(clear, blocked)


@jitable
def los_probability(model: int, ground: float) -> float:
    """Indoors, that of the mixed office."""
    if model == RMA:
        return min(exp(-(ground - 10) / 1000), 1.0)
    if model == INH:
        if ground < 6.5:
            return min(exp(-(ground - 1.2) / 4.7), 1.0)
        return 0.32 * exp(-(ground - 6.5) / 32.6)
    near = 18 / max(ground, 18.0)
    return near + (1 - near) * exp(-ground / (36 if model == UMI else 63))


@jitable
def shadowing_spread(
    model: int, los: bool, ground: float, ghz: float, gnb: float, ue: float
) -> float:
    if model == RMA and los and ground > _rural_breakpoint(ghz, gnb, ue):
        return 6.0
    return _LOS_SPREAD[model] if los else _NLOS_SPREAD[model]


@jitable
def correlation_distance(model: int, los: bool) -> float:
    return _LOS_LENGTH[model] if los else _NLOS_LENGTH[model]


@jitable
def _rural_breakpoint(ghz: float, gnb: float, ue: float) -> float:
    return 2 * pi * gnb * ue * ghz * 1e9 / SPEED_OF_LIGHT


@jitable
def _rural(direct: float, ghz: float) -> float:
    buildings = _BUILDING_HEIGHT**1.72
    loss = 20 * log10(40 * pi * direct * ghz / 3) + min(0.03 * buildings, 10.0) * log10(direct)
    return float(loss - min(0.044 * buildings, 14.77) + 0.002 * log10(_BUILDING_HEIGHT) * direct)
