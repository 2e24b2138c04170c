"""The server's end of the message layer."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count

from testbed.codec.base import Arrays, StreamError
from testbed.core.delivery import Delivery, Payload
from testbed.core.errors import InputError
from testbed.core.events.message import RecordCounts
from testbed.core.nodes import DIRECTIONS
from testbed.message import framing
from testbed.message.coder import NO_REFERENCE, Reference
from testbed.message.common import Endpoint, count_record, plain_blocks, raw_sizes
from testbed.message.downlink import Downlink, Route
from testbed.message.effects import Effects
from testbed.message.envelopes import NoiseDraw, Reply, Request
from testbed.message.erasures import Concealer
from testbed.message.framing import LAST_VALUE, Block, Frame, Label, Mode
from testbed.message.noise import NoisyChannel, add_noise
from testbed.message.parcel import Dropped, Incoming, Outgoing, OutOfStep, Parcel
from testbed.message.prediction import slot_of, use_slots
from testbed.message.references import ReferenceStore, Version, bytes_of
from testbed.message.residual import clip
from testbed.message.settings import MessageSettings

_NEARLY_ALL = 0.75  # Of the clients. An exchange with so many keeps them on one stream.


@dataclass(frozen=True)
class _Exchange:
    message: int
    round: int
    kind: str
    in_step: bool


@dataclass(frozen=True)
class _OpenRequest:
    round: int
    versions: dict[int, Version] = field(default_factory=dict)
    """Those that it brings, by slot."""
    origins: dict[int, tuple[Arrays, Reference]] = field(default_factory=dict)
    """By number, the true record that a residual is added to, and what the client holds of it."""
    last_values: dict[int, Version] = field(default_factory=dict)
    """By slot."""
    clipping_norm: float | None = None


@dataclass(slots=True)
class _Client:
    """What the server knows of a client, all of it from that client's replies."""

    holds: dict[int, int] = field(default_factory=dict)
    """By slot, the number of its version of each of the server's records."""
    last_values: dict[int, int] = field(default_factory=dict)
    """Likewise for its own records."""
    taken: int | None = None
    open: dict[int, _OpenRequest] = field(default_factory=dict)
    arrivals: list[float] = field(default_factory=lambda: [0.0, 0.0])


class ServerEndpoint(Endpoint):
    def __init__(self, settings: MessageSettings, seed: int) -> None:
        super().__init__(settings)
        self.references = ReferenceStore()
        self._numbers, self._effects = count(1), Effects()
        self._router = Downlink(
            self._down, self._downlink.differences, self._depth, self._numbers, self._effects
        )
        self._models: dict[int, None] = {}
        """The first request's slots, and those that replies refer to. No others push them out."""
        self._clients: defaultdict[int, _Client] = defaultdict(_Client)
        self._noise = {
            direction: NoisyChannel(
                options, direction, settings.rounds, seed, settings.noise.exact_records(direction)
            )
            for direction in DIRECTIONS
            if (options := settings.noise.towards(direction))
        }

    def pack(
        self, message: int, round_: int, kind: str, parcels: Mapping[int, Parcel]
    ) -> list[Outgoing]:
        """A send for each group of clients that get the very same blocks."""
        if kind == "train":
            self._refuse_sampling_if_differential(parcels)
        known = len(self._clients) + sum(client not in self._clients for client in parcels)
        exchange = _Exchange(message, round_, kind, len(parcels) >= _NEARLY_ALL * known)
        pack = self._pack_plain if self._plain else self._pack_coded
        return [send for group in _group_by_arrays(parcels) for send in pack(exchange, group)]

    def unpack(self, delivery: Delivery) -> Incoming:
        """Raises Dropped if the reply is lost after all."""
        client = self._clients[delivery.sender]
        request = client.open.pop(delivery.message, None)
        if request is None:
            raise Dropped("the server no longer waits for this reply")
        frame = framing.read(delivery, Reply, self._erasures)
        if frame.envelope.out_of_step:
            self._release(client)
            raise OutOfStep(frame.envelope.refusal)
        if frame.envelope.refusal:
            raise Dropped(f"the request was lost: {frame.envelope.refusal}")
        referred = {block.label.reference for block in frame.blocks}
        numbers = client.holds | {slot: each.number for slot, each in request.versions.items()}
        if models := [slot for slot, number in numbers.items() if number in referred]:
            self._models |= dict.fromkeys(models)
            use_slots(self._models, models)
        self._hold(client.holds, request.versions)
        concealer = Concealer(self._missing, client.arrivals)
        concealer.inspect(delivery)

        try:
            updates = {b.label.record: self._decode(b, request, concealer) for b in frame.blocks}
        except StreamError as error:
            if all(block.label.reference != LAST_VALUE for block in frame.blocks):
                raise
            self._release(client)
            raise OutOfStep("the client holds another last value than the server") from error
        records = {record: arrays for record, (arrays, _) in updates.items()}
        noisy, counts = self._add_noise(updates, request.round, delivery.sender)
        if frame.envelope.feedback:
            client.taken = delivery.message
            kept = {b.label.record: records[b.label.record] for b in frame.blocks if b.label.keep}
            self._keep_last_values(client, kept, request.round)
        if not self._plain:
            replied = {slot_of(record, arrays): arrays for record, arrays in noisy.items()}
            sent = {
                s: request.origins[version.number][0] for s, version in request.versions.items()
            }
            self._effects.add_reply(replied, sent)
        return Incoming(Parcel(frame.header, noisy), counts)

    def abandon(self, message: int, client: int) -> None:
        """The server has stopped waiting for this reply."""
        self._clients[client].open.pop(message, None)

    def forget(self, client: int) -> None:
        """The client has died. If it comes back, it holds nothing."""
        self._release(self._clients.pop(client, _Client()))

    def round_metrics(self, round_: int) -> dict[str, float]:
        closed = (channel.close_round(round_) for channel in self._noise.values())
        return {name: value for metrics in closed for name, value in metrics.items()}

    def _pack_plain(self, exchange: _Exchange, parcels: Mapping[int, Parcel]) -> Iterator[Outgoing]:
        blocks, own = plain_blocks(next(iter(parcels.values())).records), {}
        for client, parcel in parcels.items():
            self._clients[client].open[exchange.message] = _OpenRequest(exchange.round)
            own[client] = framing.write_own(Frame(Request(), parcel.header, [], blocks), False)
        payload = Payload(framing.write_shared(blocks, False), own)
        counts = {b.label.record: count_record(b, [b], len(parcels)) for b in blocks}
        yield Outgoing(payload, {client: payload.size_for(client) for client in own}, counts)

    def _pack_coded(self, exchange: _Exchange, parcels: Mapping[int, Parcel]) -> Iterator[Outgoing]:
        records = next(iter(parcels.values())).records
        slots = {record: slot_of(record, arrays) for record, arrays in records.items()}
        self._models = self._models or dict.fromkeys(slots.values())
        self.references.make_room_for(sum(map(bytes_of, records.values())))
        self._router.update(
            {slots[record]: arrays for record, arrays in records.items()}, self._models
        )
        held = {client: self.references.find(self._clients[client].holds) for client in parcels}
        routes = {
            record: self._router.exact(slot, list(parcels), exchange.round)
            if record in self._downlink.exact
            else self._router.route(slot, held, exchange.round, exchange.in_step)
            for record, slot in slots.items()
        }
        draws, noise_counts = self._draw_noise(exchange.round, parcels, slots)
        plain = plain_blocks(records)

        streams: defaultdict[tuple[bool, tuple[Label, ...]], list[int]] = defaultdict(list)
        for client in parcels:
            # Erasures are filled from the last value, so a client without one must get every byte.
            new = self._erasures and not self._clients[client].holds.keys() >= {*slots.values()}
            streams[new, tuple(routes[r][client].blocks[-1].label for r in records)].append(client)
        for (new, _), clients in streams.items():
            blocks = [routes[r][clients[0]].blocks[-1].named(r) for r in records]
            blocks = [block.without_erasures() for block in blocks] if new else blocks
            own, counts = {}, {record: RecordCounts() for record in records}
            for client in clients:
                mine = {record: routes[record][client] for record in records}
                request = self._open(
                    exchange, client, parcels[client], slots, mine, held[client], draws
                )
                missed = [b.named(r) for r, route in mine.items() for b in route.blocks[:-1]]
                frame = Frame(request, parcels[client].header, missed, blocks)
                own[client] = framing.write_own(frame, self._erasures)
                for record, raw in zip(records, plain, strict=True):
                    counts[record].add(count_record(raw, mine[record].blocks))
                    if noise_counts and draws.get(client, True):
                        counts[record].add(noise_counts[record])
            payload = Payload(framing.write_shared(blocks, self._erasures), own)
            yield Outgoing(payload, raw_sizes({c: parcels[c].header for c in own}, plain), counts)

    def _open(
        self,
        exchange: _Exchange,
        number: int,
        parcel: Parcel,
        slots: Mapping[str, int],
        routes: Mapping[str, Route],
        held: Mapping[int, Version],
        draws: Mapping[int, NoiseDraw | None],
    ) -> Request:
        client = self._clients[number]
        versions = {slots[record]: route.version for record, route in routes.items()}
        # In split learning, the trained model answers a later request than brought it.
        origins = {
            version.number: (self._router.truth_of(slot, version), version.reference)
            for slot, version in held.items()
            if slot not in versions
        }
        pinned = {version.number for version in held.values()}
        pinned.update(v.number for other in client.open.values() for v in other.versions.values())
        last_values = self.references.find(client.last_values)
        looks_ahead = exchange.kind == "train" and self._uplink.error_accumulation == "before"
        request = Request(
            references=list(origins),
            pinned=sorted(pinned - origins.keys()),
            last_values=list(last_values),
            taken=client.taken,
            open=list(client.open),
            effects={
                slot: effect
                for slot, effect in self._effects.known.items()
                if effect.slot in versions and (looks_ahead or effect.gain)
            },
            for_training=exchange.kind == "train",
            clipping_norm=parcel.clipping_norm,
            model_wanted=parcel.model_wanted,
            noise=draws.get(number),
            faded=number in draws and draws[number] is None,
        )
        for record, route in routes.items():
            origins[route.version.number] = parcel.records[record], route.version.reference
        client.open[exchange.message] = _OpenRequest(
            exchange.round, versions, origins, last_values, parcel.clipping_norm
        )
        return request

    def _decode(
        self, block: Block, request: _OpenRequest, concealer: Concealer
    ) -> tuple[Arrays, Arrays]:
        """A record of a reply, and the request's record that it is a version of, if any."""
        label = block.label
        model, reference = request.origins.get(label.reference, ({}, NO_REFERENCE))
        origin = model
        if label.reference == LAST_VALUE:
            reference = request.last_values[label.number].reference
            origin = reference.arrays
        known = {} if label.mode == Mode.RESIDUAL else origin
        decoded = self._up.decode(block, reference, concealer, known)
        exposed = decoded.values.keys() - decoded.exact if block.body else ()
        decoded.values.update(concealer.rescale(decoded.values, known, exposed))
        arrays = decoded.added_to(origin) if label.mode == Mode.RESIDUAL else decoded.values
        if label.clipped and request.clipping_norm is not None:
            arrays = clip(arrays, model, request.clipping_norm, decoded.exact)
        return arrays, model

    def _keep_last_values(
        self, client: _Client, records: Mapping[str, Arrays], round_: int
    ) -> None:
        self.references.make_room_for(sum(map(bytes_of, records.values())))
        versions = {
            slot_of(record, arrays): Version(next(self._numbers), Reference(dict(arrays)), round_)
            for record, arrays in records.items()
        }
        self._hold(client.last_values, versions)

    def _hold(self, numbers: dict[int, int], versions: Mapping[int, Version]) -> None:
        before = Counter(numbers.values())
        for slot, version in versions.items():
            numbers[slot] = version.number
        use_slots(numbers, {*versions, *self._models})
        after = Counter(numbers.values())
        for number in (before - after).elements():
            self.references.release(number)
        by_number = {version.number: version for version in versions.values()}
        for number in (after - before).elements():
            self.references.hold(by_number[number])

    def _release(self, client: _Client) -> None:
        for numbers in client.holds, client.last_values:
            while numbers:
                self.references.release(numbers.popitem()[1])

    def _draw_noise(
        self, round_: int, parcels: Mapping[int, Parcel], slots: Mapping[str, int]
    ) -> tuple[dict[int, NoiseDraw | None], dict[str, RecordCounts]]:
        records = next(iter(parcels.values())).records
        for each in self._noise.values():
            each.calibrate(records)
        channel = self._noise.get("downlink")
        counts = channel.reach(records) if channel else {}
        if not (channel and any(each.noisy_values for each in counts.values())):
            return {}, counts
        sources = self._router.sources
        power = channel.signal_power({r: (records[r], sources[slots[r]].previous) for r in records})
        return {client: channel.draw(round_, client, power) for client in parcels}, counts

    def _add_noise(
        self, updates: Mapping[str, tuple[Arrays, Arrays]], round_: int, client: int
    ) -> tuple[Mapping[str, Arrays], dict[str, RecordCounts]]:
        records = {record: arrays for record, (arrays, _) in updates.items()}
        channel = self._noise.get("uplink")
        counts = channel.reach(records) if channel else {}
        if not (channel and any(each.noisy_values for each in counts.values())):
            return records, counts
        draw = channel.draw(round_, client, channel.signal_power(updates))
        if draw is None:
            raise Dropped("the uplink was in a deep fade")
        return add_noise(records, draw, channel.exact), counts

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


def _group_by_arrays(parcels: Mapping[int, Parcel]) -> list[dict[int, Parcel]]:
    groups: defaultdict[tuple[object, ...], dict[int, Parcel]] = defaultdict(dict)
    for client, parcel in parcels.items():
        identity = tuple(
            (record, tuple(arrays), tuple(map(id, arrays.values())))
            for record, arrays in parcel.records.items()
        )
        groups[identity][client] = parcel
    return list(groups.values())
