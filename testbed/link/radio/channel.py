"""A client's gain at a time, and the signal-to-noise ratio that follows. Ratios are linear."""

import math

from testbed.core.compiler import jitable
from testbed.link.model.state import Row, Table
from testbed.link.radio import path_loss as model
from testbed.link.radio.mobility import move
from testbed.link.radio.processes import SAMPLES, SAMPLES_A_LENGTH
from testbed.link.radio.tables import FOLLOWS_A_TRACK, NO_ROW, STAYS, TEXTBOOK, RadioState

UPDATE_SECONDS = 0.1
"""How long a moving client's position, path loss and shadowing are held."""


@jitable
def update(radio: RadioState, terminal: Row, seconds: float) -> None:
    """Brings everything but the fade up to this time since round 1 began."""
    if not terminal.since - 1e-9 <= seconds < terminal.until - 1e-9:
        _update(terminal, radio.bands[terminal.band], radio.waypoints, radio.shadowing, seconds)


@jitable
def _update(terminal: Row, band: Row, waypoints: Table, normal: Table, seconds: float) -> None:
    terminal.since = math.floor(seconds / UPDATE_SECONDS + 1e-6) * UPDATE_SECONDS
    terminal.until = terminal.since + UPDATE_SECONDS
    move(terminal, band, waypoints, terminal.since)
    if terminal.motion == FOLLOWS_A_TRACK:
        if terminal.since >= waypoints[terminal.last_point].time:
            terminal.until = math.inf
    elif terminal.motion == STAYS or not terminal.speed:
        terminal.until = math.inf
    moved = 0.0 if terminal.motion == STAYS else terminal.travelled
    terminal.distance = math.hypot(terminal.x, terminal.y)
    ground, kind = max(terminal.distance, band.nearest), band.model

    los = terminal.los_setting != 0 or kind == TEXTBOOK
    if terminal.los_setting == NO_ROW and kind != TEXTBOOK:
        value = normal[_place(terminal.los_start, moved / model.LOS_STATE_LENGTH[kind])]
        los = (1 + math.erf(value / math.sqrt(2))) / 2 < model.los_probability(kind, ground)
    geometry = kind, los, ground, band.frequency / 1e9, band.gnb_height, terminal.height
    if kind == TEXTBOOK:
        loss = band.loss_at_1km + 10 * band.loss_exponent * math.log10(ground / 1000)
    else:
        loss = model.path_loss(*geometry)
    terminal.los, terminal.path_loss = los, loss + terminal.extra_loss

    spread = model.shadowing_spread(*geometry) if band.shadowing < 0 else band.shadowing
    start = terminal.shadowing_start + los * SAMPLES // 2
    shadow = spread * normal[_place(start, moved / model.correlation_distance(kind, los))]
    gain = 10 ** ((band.antenna_gain - terminal.path_loss - shadow) / 10)
    terminal.gain = gain if terminal.distance <= band.farthest + 1e-6 else 0.0
    # Open-loop power control, TS 38.213 section 7.1.
    terminal.block_power = math.inf if kind == TEXTBOOK else band.p0 * gain**-band.alpha
    k_factor = band.k_factor if los else 0.0
    terminal.scattered = math.sqrt(1 / (k_factor + 1)) if band.fades else 0.0
    terminal.steady = math.sqrt(1 - terminal.scattered**2)


@jitable
def fade(fading: Table, band: Row, terminal: Row, flow: Row, seconds: float) -> float:
    """The power gain of the fast fading, whose mean is 1, at a time near the last update."""
    if not terminal.scattered:
        return 1.0
    travelled = terminal.travelled + terminal.pace * (seconds - terminal.since)
    scatter = fading[_place(flow.fade_start, travelled / band.wavelength)]
    real = terminal.steady + terminal.scattered * scatter.real
    return float(real**2 + (terminal.scattered * scatter.imag) ** 2)


@jitable
def transmit_power(terminal: Row, blocks: float) -> float:
    return float(min(terminal.power, terminal.block_power * blocks))


@jitable
def mean_snr(band: Row, terminal: Row, blocks: float) -> float:
    """On so many blocks. The base station spreads its power evenly over all of them."""
    power = transmit_power(terminal, blocks) / blocks if band.is_uplink else band.block_power
    return float(power * terminal.gain / band.block_noise)


@jitable
def _place(start: float, lengths: float) -> int:
    return math.floor(start + lengths * SAMPLES_A_LENGTH) & (SAMPLES - 1)
