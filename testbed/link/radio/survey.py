"""The clients' channels at any one time, without running the cell."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from testbed.core.compiler import compile_for, jitable
from testbed.core.topology import Topology
from testbed.link.model.state import Row, Table, record
from testbed.link.radio.build import build_radio
from testbed.link.radio.channel import fade, update
from testbed.link.radio.link_adaptation import steady_bytes
from testbed.link.radio.settings import Radio
from testbed.link.radio.tables import TEXTBOOK, RadioState

CHANNEL = record(
    "x y distance path_loss_db snr_db fade gain noise power share uplink_rate downlink_rate",
    "client los uplink downlink",
)
# Points that stand for the scattered field: even steps of its power's distribution, at phases
# that the golden angle spreads.
_STEPS = np.arange(64)
_POWERS = -np.log(1 - (_STEPS + 0.5) / len(_STEPS))
_SCATTER = np.sqrt(_POWERS / _POWERS.mean()) * np.exp(1j * np.pi * (3 - np.sqrt(5)) * _STEPS)


class Survey:
    """A row has, in metres, watts and bits a second:

    - `x`, `y`, `distance`, `los` and `path_loss_db`, which is without shadowing;
    - `gain`, linear, with shadowing and antennas, and the uplink's present `fade`, whose mean is 1;
    - `noise` over the band, and `snr_db` of the uplink there at `power`, without the fade;
    - the two rates on `share` of the band, as means over the fading if the client moves.
    """

    def __init__(self, topology: Topology, radios: Mapping[int, Radio], seed: int) -> None:
        self._radio = build_radio(topology, radios, seed)
        self._rows = rows = np.zeros(topology.clients, CHANNEL)
        links = np.arange(topology.link_count)
        rows["client"] = range(topology.clients)
        for direction in ("uplink", "downlink"):
            rows[direction] = links[topology.toward(direction)][: topology.clients]
        rows["power"] = self._radio.terminals["max_power"][: topology.clients]
        self._clients = sorted(radios)
        self._survey = compile_for(_survey, self._radio, rows, 0.0, True)

    def at(
        self,
        seconds: float,
        clients: Sequence[int] | None = None,
        shares: ArrayLike = 1.0,
        powers: ArrayLike | None = None,
        rates: bool = True,
    ) -> "np.recarray[tuple[int], np.dtype[np.record]]":
        """A row for each of the clients, by default all with a radio, since round 1 began."""
        rows = self._rows[self._clients if clients is None else list(clients)]
        rows["share"] = shares
        if powers is not None:
            rows["power"] = powers
        self._survey(self._radio, rows, max(float(seconds), 0.0), rates)
        return rows.view(np.recarray)


def _survey(radio: RadioState, rows: Table, seconds: float, rates: bool) -> None:
    for row in rows:
        terminal, flow = radio.terminals[row.client], radio.flows[row.uplink]
        band, terminal.power = radio.bands[flow.band], row.power
        update(radio, terminal, seconds)
        row.x, row.y = terminal.x + band.gnb_x, terminal.y + band.gnb_y
        row.distance, row.los, row.gain = terminal.distance, terminal.los, terminal.gain
        row.path_loss_db, row.noise = terminal.path_loss, band.block_noise * band.blocks
        row.snr_db = 10 * math.log10(row.power * row.gain / row.noise)
        row.fade = fade(radio.fading, band, terminal, flow, seconds)
        if rates and row.share > 0:
            row.uplink_rate = _mean_rate(radio, flow, row.share, seconds)
            row.downlink_rate = _mean_rate(radio, radio.flows[row.downlink], row.share, seconds)


@jitable
def _mean_rate(radio: RadioState, flow: Row, share: float, seconds: float) -> float:
    band, terminal = radio.bands[flow.band], radio.terminals[flow.terminal]
    width = share * band.blocks
    blocks = width if band.model == TEXTBOOK else float(math.ceil(width))
    if terminal.pace and terminal.scattered:
        each = 0.0
        for point in _SCATTER:
            gain = (terminal.steady + terminal.scattered * point.real) ** 2
            gain += (terminal.scattered * point.imag) ** 2
            each += steady_bytes(radio.mcs, band, terminal, blocks, gain) / len(_SCATTER)
    else:
        gain = fade(radio.fading, band, terminal, flow, seconds)
        each = steady_bytes(radio.mcs, band, terminal, blocks, gain)
    slots_a_second = band.own_slots / band.period / band.slot * width / blocks
    return float(8 * each * slots_a_second * (1 - band.bler_target))
