"""From the clients' radios to the tables."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from testbed.core.nodes import DIRECTIONS, Direction
from testbed.core.seeds import derive_seed
from testbed.core.topology import Topology
from testbed.link.model.state import Row, Table, table
from testbed.link.radio import nr, processes, tables
from testbed.link.radio.path_loss import K_FACTOR, SPEED_OF_LIGHT
from testbed.link.radio.settings import RANGES, Radio, placed
from testbed.link.radio.tables import NO_ROW, RadioState
from testbed.link.radio.track import hand_out
from testbed.link.radio.units import watts

_TEXTBOOK_SLOT = 1e-3
_TEXTBOOK_PEAK = 8  # Bits a second and hertz. It only sizes queues and strides.
_HEADER_BYTES = 8  # Of PDCP, RLC and MAC, on each packet.


def build_radio(
    topology: Topology, radios: Mapping[int, Radio], seed: int, now: float = 0.0
) -> RadioState:
    """The channel's time runs from `now`, until round 1 starts it again."""
    cells = [(parent, direction) for parent in topology.inner_nodes for direction in DIRECTIONS]
    flows = topology.link_count + len(cells)
    leaves = 1 << (flows + len(cells)).bit_length()
    tracks = hand_out({client: radio.track for client, radio in radios.items() if radio.track})
    distinct = {id(points): points for points in tracks.values()}
    fades = any(radio.fading != "none" for radio in radios.values())
    radio = RadioState(
        totals=table(tables.TOTALS, 1),
        bands=table(tables.BAND, len(cells)),
        terminals=table(tables.TERMINAL, len(topology.parents)),
        flows=table(tables.FLOW, flows),
        carriers=table(tables.CARRIER, leaves),
        earliest=_first_leaves(leaves),
        candidates=table(tables.CANDIDATE, tables.CANDIDATES + 1),
        transmissions=table(tables.TRANSMISSION, tables.CANDIDATES),
        mcs=np.concatenate([nr.mcs_rows(number) for number in nr.MCS_TABLES]),
        waypoints=table(tables.WAYPOINT, sum(map(len, distinct.values()))),
        fading=processes.fading(seed) if fades else np.zeros(1, np.complex64),
        shadowing=processes.shadowing(seed),
    )
    radio.totals[0] = now, leaves
    for name, value in {"due": math.inf, "free_at": -math.inf, "head": NO_ROW}.items():
        radio.carriers[name] = value
    radio.carriers["weight"] = radio.carriers["last_priority"] = radio.flows["nominal"] = 1
    radio.flows["active_at"] = radio.flows["eligible_at"] = radio.flows["ready_at"] = -math.inf
    radio.flows["terminal"] = radio.flows["next_member"] = NO_ROW

    # A row for each client, so that its draws do not depend on how many others there are.
    draws = np.random.default_rng(derive_seed(seed, "radio")).random((topology.clients, 7))
    places = draws[:, 1:5] * processes.SAMPLES
    for number, (parent, direction) in enumerate(cells):
        clients = [client for client in topology.clients_of(parent) if client in radios]
        if not clients:
            continue
        cell, band, way = radios[clients[0]], radio.bands[number], DIRECTIONS.index(direction)
        _fill_band(band, cell, direction, radio.mcs)
        members = np.arange(topology.link_count)[topology.toward(direction)][clients]
        multicast = topology.link_count + number
        band.carrier, band.first_member = flows + number, members[0]
        band.multicast = NO_ROW if band.is_uplink else multicast
        radio.flows["next_member"][members[:-1]] = members[1:]
        radio.flows["terminal"][members] = clients
        radio.flows["is_recipient"][members] = True
        radio.flows["key"][members] = draws[clients, 5 + way] * 2**53
        # Under TDD both directions have the one channel.
        radio.flows["fade_start"][members] = places[clients, 0 if cell.tdd else way]
        own = [*members, multicast]
        radio.flows["band"][own] = radio.carriers["band"][[*own, band.carrier]] = number
        radio.flows["carrier"][own] = band.carrier
        radio.flows["backoff"][own] = nr.backoff_for(cell.bler_target or 0.1)
        radio.carriers[band.carrier].is_fair = cell.scheduler == "proportional-fair"
        radio.terminals["band"][clients] = number

    spans = _fill_waypoints(radio.waypoints, distinct)
    rows = []
    for client, own_radio in radios.items():
        span = spans[id(tracks[client])] if client in tracks else (0, 0)
        rows.append((*_path_of(placed(own_radio, seed, client), draws[client, 0]), *span))
    columns = "motion start_x start_y heading speed height extra_loss max_power los_setting"
    for name, values in zip(
        [*columns.split(), "first_point", "last_point"], zip(*rows, strict=True), strict=True
    ):
        radio.terminals[name][list(radios)] = values
    radio.terminals["power"] = radio.terminals["max_power"]
    radio.terminals["los_start"][: len(places)] = places[:, 2]
    radio.terminals["shadowing_start"][: len(places)] = places[:, 3]
    return radio


def _first_leaves(leaves: int) -> Table:
    """A tournament that the first player of each match has won."""
    tree = np.r_[np.zeros(leaves, int), np.arange(leaves)]
    while leaves := leaves // 2:
        tree[leaves : 2 * leaves] = tree[2 * leaves : 4 * leaves : 2]
    return tree


def _fill_band(band: Row, cell: Any, direction: Direction, mcs: Table) -> None:
    band.model, band.is_uplink = tables.MODELS.index(cell.model), direction == "uplink"
    band.frequency, band.wavelength = cell.frequency, SPEED_OF_LIGHT / cell.frequency
    band.gnb_x, band.gnb_y = cell.gnb_position or (0, 0)
    band.gnb_height, band.radius = cell.gnb_height or 0, cell.radius
    band.nearest, band.farthest = RANGES[cell.model]
    band.antenna_gain, band.efficiency = cell.antenna_gain or 0, 1 - (cell.overhead or 0)
    band.shadowing = -1 if cell.shadowing is True else cell.shadowing
    band.fades = cell.fading != "none"
    if cell.fading == "rice":
        decibels = K_FACTOR[band.model] if cell.k_factor is None else cell.k_factor
        band.k_factor = 10 ** (decibels / 10)
    band.period = band.own_slots = 1
    if cell.is_nr:
        _fill_link_layer(band, cell, direction, mcs)
    else:
        band.loss_at_1km, band.loss_exponent = cell.path_loss, cell.path_loss_exponent
        band.blocks, band.block_hertz, band.slot = 1, cell.bandwidth, _TEXTBOOK_SLOT
        band.peak_rate = _TEXTBOOK_PEAK * cell.bandwidth / 8
    band.block_power = watts(cell.gnb_power) / band.blocks
    band.block_noise = watts(cell.noise_density + (cell.noise_figure or 0)) * band.block_hertz
    if cell.interference is not None:
        band.block_noise += watts(cell.interference) / band.blocks


def _fill_link_layer(band: Row, cell: Any, direction: Direction, mcs: Table) -> None:
    band.blocks, band.block_hertz = cell.resource_blocks, 12 * cell.spacing
    band.slot, band.header = 15 / cell.spacing, _HEADER_BYTES
    band.p0, band.alpha, band.bler_target = watts(cell.p0), cell.alpha, cell.bler_target
    band.acknowledged, band.transmissions = cell.rlc == "am", 1 + cell.harq_retransmissions
    first_table = len(nr.mcs_rows(1))
    band.first_mcs, band.last_mcs = (
        (0, first_table - 1) if cell.mcs_table == 1 else (first_table, len(mcs) - 1)
    )
    if pattern := cell.tdd:
        letter = direction[0].upper()
        band.period, band.own_slots = len(pattern), pattern.count(letter)
        band.first_slot = pattern.index(letter)
    best = mcs[band.last_mcs]
    slots_a_second = band.own_slots / band.period / band.slot
    band.peak_rate = band.blocks * nr.ELEMENTS * best.order * best.rate / 8 * slots_a_second


def _fill_waypoints(rows: Table, tracks: Mapping[int, Table]) -> dict[int, tuple[int, int]]:
    spans, used = {}, 0
    for key, points in tracks.items():
        own = rows[used : used + len(points)]
        own["time"], own["x"], own["y"] = points.T
        own["travelled"][1:] = np.cumsum(np.hypot(*np.diff(points[:, 1:], axis=0).T))
        spans[key] = used, used + len(points) - 1
        used += len(points)
    return spans


def _path_of(radio: Any, turn: float) -> tuple[float, ...]:
    """Its start is in a frame whose x axis has the heading."""
    heading, point = 2 * math.pi * turn, radio.position or radio.start
    if radio.track:
        motion, start = tables.FOLLOWS_A_TRACK, 0j
    elif point is None:
        motion, start = tables.CIRCLES, complex(radio.distance)
    else:
        motion = tables.STAYS if radio.position else tables.ROAMS
        start = complex(*point) - complex(*radio.gnb_position or (0, 0))
        heading *= motion == tables.ROAMS
        start *= complex(math.cos(heading), -math.sin(heading))
    los = NO_ROW if radio.los is None else radio.los
    own = radio.speed / 3.6, radio.height or 0, radio.penetration_loss or 0, watts(radio.power)
    return motion, start.real, start.imag, heading, *own, los
