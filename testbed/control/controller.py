"""Runs the scenario's policies and the app's assignments on what the server has measured."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from numbers import Real

import numpy as np

from testbed.control.allocation import Equal
from testbed.control.band import ROUNDING, Band, too_much
from testbed.control.knowledge import Knowledge
from testbed.control.policy import RunState
from testbed.control.selection import Random
from testbed.control.settings import ControlSettings
from testbed.core.delivery import Measured
from testbed.core.errors import InputError
from testbed.core.events import Event
from testbed.core.seeds import derive_seed
from testbed.core.topology import Topology
from testbed.core.units import parse_fraction

_NEVER_SAMPLED = (
    "the app chose its training clients without Flower's sample_nodes or ClientManager.sample, "
    "inside a strategy. Let it choose with testbed.network.clients()"
)
_EVERYONE = "every client was asked in every round. Let the strategy sample fewer"
_NEVER_DIVIDED = "no training exchange had two clients in a cell to divide it among"


class Controller:
    """Every `seconds` is the time since round 1 began."""

    def __init__(
        self,
        settings: ControlSettings,
        topology: Topology,
        seed: int,
        node_ids: Sequence[int],
        round_timeout: float | None,
        report: Callable[[Event], None],
        notice: Callable[[str], None],
    ) -> None:
        self._settings, self._node_ids = settings, node_ids
        self.band = Band(settings, topology, report)
        self.knowledge = Knowledge(settings, topology, seed, node_ids, self.band)
        self._run = RunState(np.random.default_rng(derive_seed(seed, "control")), notice)
        self._run.round_timeout = round_timeout
        self._selection = settings.selection.plugin(settings.selection.options, self._run)
        self._allocation = settings.allocation.plugin(settings.allocation.options, self._run)
        self.selects = type(self._selection) is not Random
        self._allocates = type(self._allocation) is not Equal
        self._idle = {"selection": _NEVER_SAMPLED} if self.selects else {}
        self._idle |= {"allocation": _NEVER_DIVIDED} if self._allocates else {}

    def not_applied(self) -> Iterator[tuple[str, str]]:
        yield from self._idle.items()

    def client_of(self, node_id: object) -> int:
        if isinstance(node_id, bool) or node_id not in self._node_ids:
            first, last = self._node_ids[0], self._node_ids[-1]
            raise InputError(
                f"there is no node {node_id!r:.60}. Take ids from network.clients(): "
                f"they run from {first} to {last}."
            )
        return self._node_ids.index(node_id)

    def select(self, node_ids: Sequence[int], count: int, round: int, seconds: float) -> list[int]:
        self._run.round = round
        offered = self.knowledge.of(map(self.client_of, node_ids), seconds)
        answer = self._selection.select(dict(offered), count)
        name = f"selection: {self._settings.selection.name}"
        if not isinstance(answer, Iterable):
            got = "nothing" if answer is None else f"{answer!r:.60}"
            raise InputError(f"{name} returned {got}. Return a list of the node ids to ask.")
        chosen = list(answer)
        for node in chosen:
            if not isinstance(node, Real) or node not in offered:
                cause = f"chose {node!r:.60}, which is none of the node ids that it was offered"
                raise InputError(f"{name} {cause}. Return keys of `clients`.")
        if len(set(chosen)) < len(chosen):
            raise InputError(f"{name} chose a node twice. Return each node id once.")
        if len(chosen) < len(offered):
            self._idle.pop("selection", None)
        elif "selection" in self._idle:
            self._idle["selection"] = _EVERYONE
        return [int(node) for node in chosen]

    def assign_share(self, client: int, bandwidth: object) -> None:
        if self._settings.unable:
            raise InputError(f"bandwidth: {self._settings.unable}")
        if not self.band.is_shared(client):
            raise InputError(
                "bandwidth: the client shares no band. Give the scenario a cell or radio."
            )
        try:
            share = parse_fraction(float(bandwidth) if isinstance(bandwidth, Real) else bandwidth)
        except ValueError as error:
            raise InputError(f"bandwidth is a share of the band: {error}") from None
        if not share:
            raise InputError("bandwidth: a share of 0 carries nothing. Leave the client unasked.")
        self.band.assign(client, share)

    def assign_power(self, client: int, power: object) -> None:
        from testbed.link.radio.units import parse_dbm

        if not (radio := self._settings.radios.get(client)):
            raise InputError("power: the client has no radio. Give the scenario one.")
        try:
            dbm, most = parse_dbm(power), parse_dbm(radio["power"])
        except ValueError as error:
            raise InputError(f"power: {error}") from None
        if dbm > most + ROUNDING:
            cause = f"{power} is above client {client}'s {most:g}dBm"
            raise InputError(f"power: {cause}. Lower it, or raise radio.power.")
        self.band.set_power(client, 10 ** (dbm / 10 - 3))

    def asked(self, sizes: Mapping[int, int], training: bool, round: int, seconds: float) -> None:
        """These clients have been sent requests of so many bytes."""
        self._run.round = round
        for client, size in sizes.items() if training else ():
            history = self.knowledge.histories[client]
            history.asked, history.last_round = history.asked + 1, round
            history.download_bytes = size or None
        divide = partial(self._divide, seconds) if training and self._allocates else None
        self.band.open(sizes, training, divide)

    def settled(
        self,
        client: int,
        training: bool,
        waited: float,
        metrics: Mapping[str, float] | None,
        measured: Measured,
    ) -> None:
        """A request has its reply or, with no metrics, will not get one."""
        history = self.knowledge.histories[client]
        history.measure(measured, *self.band.share_of(client))
        if training and metrics is None:
            history.gave_up(waited)
        elif training and metrics is not None:
            history.updated(waited, metrics, measured)
        self.band.close(client)

    def _divide(self, seconds: float, clients: list[int], free: float) -> dict[int, float]:
        ues = self.knowledge.of(clients, seconds)
        shares = self._allocation.allocate(dict(ues), free)
        name = f"allocation: {self._settings.allocation.name}"
        if not isinstance(shares, Mapping) or shares.keys() != ues.keys():
            cause = "must return a share for each of the node ids that it is given, and no other"
            raise InputError(f"{name} {cause}. It returned {shares!r:.80}.")
        for node, share in shares.items():
            if not isinstance(share, Real) or not float(share) > 0:
                raise InputError(f"{name} gave node {node} {share!r:.40}. Give a share above 0.")
        if (total := sum(shares.values())) > free + ROUNDING:
            raise too_much(f"{name}'s shares", total, free)
        if len(clients) > 1:
            self._idle.pop("allocation", None)
        return {ues[node].client: float(share) for node, share in shares.items()}
