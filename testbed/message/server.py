"""The server's end of the message layer."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from time import perf_counter

from testbed.codec.base import Arrays
from testbed.core.delivery import Delivery, Payload
from testbed.core.errors import InputError
from testbed.core.nodes import DIRECTIONS
from testbed.message import framing
from testbed.message.coder import Base
from testbed.message.common import Endpoint
from testbed.message.envelopes import Hiss, Reply, Request
from testbed.message.framing import Block, Frame, Role
from testbed.message.holes import HoleFiller
from testbed.message.noise import NoisyChannel, add_noise, mean_square
from testbed.message.parcel import Dropped, Incoming, Outgoing, OutOfStep, Parcel
from testbed.message.roles import NEAR, resembles
from testbed.message.settings import MessageSettings
from testbed.message.tracks import Tracks


@dataclass(frozen=True)
class _Exchange:
    message: int
    round: int
    kind: str


@dataclass(frozen=True)
class _OpenRequest:
    round: int
    versions: dict[int, int]
    """The version of each track that it carried."""
    origins: dict[int, tuple[Arrays, Base]]
    """For each track, the true model that an update is added to, and what the client holds."""


@dataclass
class _Client:
    """What the server knows of a client, all of it from that client's replies."""

    filler: HoleFiller
    holds: dict[int, int] = field(default_factory=dict)
    """The version of each track."""
    taken: int | None = None
    open: dict[int, _OpenRequest] = field(default_factory=dict)


class ServerEndpoint(Endpoint):
    def __init__(self, settings: MessageSettings, seed: int) -> None:
        super().__init__(settings)
        self._tracks = Tracks(self._down, self._downlink.differences, self._depth)
        self._clients: defaultdict[int, _Client] = defaultdict(
            lambda: _Client(HoleFiller(settings.missing))
        )
        self._noise = {
            direction: NoisyChannel(options, direction, settings.rounds, seed)
            for direction in DIRECTIONS
            if (options := settings.noise.towards(direction))
        }

    def pack(
        self, message: int, round_: int, kind: str, parcels: Mapping[int, Parcel]
    ) -> list[Outgoing]:
        """A send for each group of clients that get the very same array objects."""
        if kind == "train":
            self._refuse_sampling_if_differential(parcels)
        groups = _group_by_arrays(parcels)
        personal = not self._plain and sum(bool(parcels[g[0]].records) for g in groups) > 1
        if personal:  # One chain would zigzag between the clients' models.
            groups = [[client] for client in parcels]
        return [
            outgoing
            for group in groups
            for outgoing in self._pack_group(
                _Exchange(message, round_, kind),
                {c: parcels[c] for c in group},
                group[0] if personal else None,
            )
        ]

    def unpack(self, delivery: Delivery) -> Incoming:
        """Raises Dropped if the reply is lost after all."""
        started = perf_counter()
        client = self._clients[delivery.sender]
        request = client.open.pop(delivery.message, None)
        if request is None:
            raise Dropped("the server no longer waits for this reply")
        frame = framing.read(delivery, Reply, self._holes)
        if frame.envelope.out_of_step:
            client.holds.clear()
            raise OutOfStep(frame.envelope.refusal)
        if frame.envelope.refusal:
            raise Dropped(f"the request was lost: {frame.envelope.refusal}")
        for track, version in request.versions.items():
            client.holds[track] = max(version, client.holds.get(track, 0))
        client.filler.inspect(delivery)

        updates = {
            block.label.record: self._decode(block, request, delivery.sender)
            for block in frame.blocks
        }
        records: Mapping[str, Arrays] = {name: arrays for name, (arrays, _) in updates.items()}
        seconds = perf_counter() - started
        if (channel := self._noise.get("uplink")) and any(records.values()):
            power = mean_square(updates.values()) if channel.options.differential else None
            hiss = channel.draw(request.round, delivery.sender, power)
            if hiss is None:
                raise Dropped("the uplink was in a deep fade")
            records = add_noise(records, hiss)
        if frame.envelope.accumulated:
            client.taken = delivery.message
        return Incoming(Parcel(frame.header, records), seconds)

    def abandon(self, message: int, client: int) -> None:
        """The server has stopped waiting for this reply."""
        self._clients[client].open.pop(message, None)

    def forget(self, client: int) -> None:
        """The client has died. If it comes back, it holds nothing."""
        self._clients.pop(client, None)

    def round_metrics(self, round_: int) -> dict[str, float]:
        closed = (channel.close_round(round_) for channel in self._noise.values())
        return {name: value for metrics in closed for name, value in metrics.items()}

    def _pack_group(
        self, exchange: _Exchange, parcels: Mapping[int, Parcel], owner: int | None
    ) -> list[Outgoing]:
        started = perf_counter()
        records = next(iter(parcels.values())).records
        plain = self._as_plain(records)
        blocks = plain if self._plain else self._tracks.encode(records, owner)
        # All catch-ups come first, because a snapshot shortens the history for everyone.
        catch_ups = {client: self._catch_ups(client, blocks) for client in parcels}
        seconds = (perf_counter() - started) / len(parcels)
        hisses = self._draw_noise(exchange.round, parcels, blocks)

        # Holes are filled from the last model, so a client that has none must get every byte.
        newcomers = [c for c in parcels if self._holes and self._lacks_a_model(c, blocks)]
        others = [client for client in parcels if client not in newcomers]
        sends = []
        for clients, sent in (others, blocks), (newcomers, [b.without_holes() for b in blocks]):
            own = {}
            for client in clients:
                request = self._open(exchange, client, blocks, hisses)
                frame = Frame(request, parcels[client].header, catch_ups[client], sent)
                own[client] = framing.write_own(frame, self._holes)
            if own:
                raw_bytes = self._raw_bytes({c: parcels[c].header for c in clients}, plain)
                payload = Payload(framing.write_shared(sent, self._holes), own)
                sends.append(Outgoing(payload, raw_bytes, seconds))
        return sends

    def _catch_ups(self, client: int, blocks: list[Block]) -> list[Block]:
        tracks, holds = self._tracks.visible_to(client), self._clients[client].holds
        carried = (tracks[block.label.track] for block in blocks if block.label.track)
        return [
            step
            for track in carried
            if track.chain
            for step in track.chain.catch_up(holds.get(track.number, 0))
        ]

    def _lacks_a_model(self, client: int, blocks: list[Block]) -> bool:
        holds = self._clients[client].holds
        return any(block.label.track and block.label.track not in holds for block in blocks)

    def _open(
        self,
        exchange: _Exchange,
        client: int,
        blocks: list[Block],
        hisses: Mapping[int, Hiss | None],
    ) -> Request:
        known, tracks = self._clients[client], self._tracks.visible_to(client)
        known.holds = {track: held for track, held in known.holds.items() if track in tracks}
        request = Request(
            models={n: (track.version, len(track.base.history)) for n, track in tracks.items()},
            taken=known.taken,
            open=list(known.open) if self._uplink.error_accumulation else [],
            learn=exchange.kind == "train" and self._uplink.error_accumulation == "before",
            hiss=hisses.get(client),
            faded=client in hisses and hisses[client] is None,
        )
        known.open[exchange.message] = _OpenRequest(
            exchange.round,
            {block.label.track: block.label.version for block in blocks if block.label.track},
            {number: (track.model, track.base) for number, track in tracks.items()},
        )
        return request

    def _draw_noise(
        self, round_: int, parcels: Mapping[int, Parcel], blocks: list[Block]
    ) -> dict[int, Hiss | None]:
        first, parcel = next(iter(parcels.items()))
        if not any(parcel.records.values()):
            return {}
        for channel in self._noise.values():
            channel.calibrate(parcel.records.values())
        if "downlink" not in self._noise:
            return {}
        channel, power = self._noise["downlink"], None
        if channel.options.differential:
            tracks = self._tracks.visible_to(first)
            power = mean_square(
                (parcel.records[b.label.record], tracks[b.label.track].previous_model)
                if b.label.track
                else (parcel.records[b.label.record], {})
                for b in blocks
            )
        return {client: channel.draw(round_, client, power) for client in parcels}

    def _decode(self, block: Block, request: _OpenRequest, client: int) -> tuple[Arrays, Arrays]:
        """A record of a reply, and the model that it is an update of, if any."""
        model, base = request.origins.get(block.label.track, ({}, Base()))
        filler = self._clients[client].filler
        if block.label.role == Role.DIFFERENCE:
            arrays = self._up.decode_change(
                block, base.shortened(block.label.depth), filler
            ).applied_to(model)
        else:
            _, arrays = self._decode_values(self._up, block, filler, model)
        track = self._tracks.visible_to(client).get(block.label.track)
        if track and not track.confirmed:
            track.confirmed = resembles(arrays, model, NEAR)
        return arrays, model

    def _refuse_sampling_if_differential(self, parcels: Mapping[int, Parcel]) -> None:
        channel = self._noise.get("downlink")
        if not (channel and channel.options.differential):
            return
        for client, known in self._clients.items():
            if known.holds and client not in parcels:
                raise InputError(
                    f"noise.downlink.differential: client {client} sits out a round, so it lacks "
                    "the model that the next difference applies to. Remove this key, or let the "
                    "strategy train on all clients."
                )


def _group_by_arrays(parcels: Mapping[int, Parcel]) -> list[list[int]]:
    groups: defaultdict[tuple[object, ...], list[int]] = defaultdict(list)
    for client, parcel in parcels.items():
        identity = tuple(
            (record, tuple(arrays), tuple(map(id, arrays.values())))
            for record, arrays in parcel.records.items()
        )
        groups[identity].append(client)
    return list(groups.values())
