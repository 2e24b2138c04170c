"""The server's end of the message layer."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from testbed.codec.base import Arrays, StreamError
from testbed.codec.registry import build
from testbed.core.delivery import Delivery, Send
from testbed.core.errors import InputError
from testbed.core.events import Event
from testbed.core.events.message import RecordCounts
from testbed.core.seeds import derive_seed
from testbed.core.settings import BadKey
from testbed.message import framing
from testbed.message.coder import NO_REFERENCE, Author, Coder, Reference
from testbed.message.downlink import Downlink, Route
from testbed.message.effects import Effects
from testbed.message.endpoint import Endpoint, Packed, count_record, plain_blocks, raw_sizes
from testbed.message.erasures import Concealer
from testbed.message.framing import (
    LAST_VALUE,
    Block,
    Label,
    Mode,
    NoiseDraw,
    ReplyInfo,
    RequestInfo,
    Seeding,
)
from testbed.message.noise import NoisyChannels
from testbed.message.parcel import Dropped, OutOfStep, Parcel
from testbed.message.prediction import slot_of, use_slots
from testbed.message.references import ReferenceStore, Version
from testbed.message.residual import clip
from testbed.message.settings import CodecSettings, Coding, MessageSettings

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
    coder: Coder | None = None
    """Of its reply."""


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
    def __init__(
        self,
        settings: MessageSettings,
        seed: int,
        report: Callable[[Event], None] | None = None,
        starts: int = 0,
    ) -> None:
        """`starts` counts its node's earlier starts, whose versions the clients may still hold."""
        super().__init__(settings, report)
        self.references = ReferenceStore()
        self._numbers, self._effects = count(1 + (starts << 32)), Effects()
        self._seed = derive_seed(seed, "codec") % 2**32
        self._router = Downlink(
            self._down,
            self._downlink.differences,
            self._depth,
            self._numbers,
            self._effects,
            self._seed,
        )
        self._assigned: dict[int, tuple[dict[str, Any], Coder]] = {}
        """By client, options that the app has given its codec."""
        self._models: dict[int, None] = {}
        """The first request's slots, and those that replies refer to. No others push them out."""
        self._clients: defaultdict[int, _Client] = defaultdict(_Client)
        self.noise = NoisyChannels(settings, seed)

    def pack(
        self, message: int, round_: int, kind: str, parcels: Mapping[int, Parcel]
    ) -> list[Packed]:
        """A send for each group of clients that get the very same blocks."""
        if kind == "train" and self.noise.differential_downlink:
            self._refuse_sampling(parcels)
        known = len(self._clients) + sum(client not in self._clients for client in parcels)
        exchange = _Exchange(message, round_, kind, len(parcels) >= _NEARLY_ALL * known)
        pack = self._pack_plain if self._plain else self._pack_coded
        return [send for group in _group_by_arrays(parcels) for send in pack(exchange, group)]

    def unpack(self, delivery: Delivery) -> Parcel:
        """Raises Dropped if the reply is lost after all."""
        client = self._clients[delivery.sender]
        request = client.open.pop(delivery.message, None)
        if request is None:
            raise Dropped("the server no longer waits for this reply")
        reply, header, _, blocks = framing.read(delivery, ReplyInfo, self._erasures)
        if reply.out_of_step:
            self._release(client)
            raise OutOfStep(reply.refusal)
        if reply.refusal:
            raise Dropped(f"the request was lost: {reply.refusal}")
        referred = {block.label.reference for block in blocks}
        numbers = client.holds | {slot: each.number for slot, each in request.versions.items()}
        if models := [slot for slot, number in numbers.items() if number in referred]:
            self._models |= dict.fromkeys(models)
            use_slots(self._models, models)
        self.references.hold(client.holds, request.versions, self._models)
        concealer = Concealer(self._missing, client.arrivals)
        concealer.inspect(delivery)

        author = Author(self._seed, request.round, delivery.sender, delivery.message)
        try:
            updates = {b.label.record: self._decode(b, request, concealer, author) for b in blocks}
        except StreamError as error:
            if all(block.label.reference != LAST_VALUE for block in blocks):
                raise
            self._release(client)
            raise OutOfStep("the client holds another last value than the server") from error
        records = {record: arrays for record, (arrays, _) in updates.items()}
        noisy, counts = self.noise.add_to_reply(updates, request.round, delivery.sender)
        if reply.feedback:
            client.taken = delivery.message
            kept = {b.label.record: records[b.label.record] for b in blocks if b.label.keep}
            self._keep_last_values(client, kept, request.round)
        if not self._plain:
            replied = {slot_of(record, arrays): arrays for record, arrays in noisy.items()}
            sent = {
                s: request.origins[version.number][0] for s, version in request.versions.items()
            }
            self._effects.add_reply(replied, sent)
        self._count("uplink", counts)
        return Parcel(header, noisy)

    def abandon(self, message: int, client: int) -> None:
        """The server has stopped waiting for this reply."""
        self._clients[client].open.pop(message, None)

    def forget(self, client: int) -> None:
        """The client has died. If it comes back, it holds nothing."""
        self._release(self._clients.pop(client, _Client()))

    def recode(self, client: int, own: CodecSettings, options: Mapping[str, Any]) -> None:
        """Lays options over a client's `own`, from its next request on. Raises BadKey."""
        if not options:
            self._assigned.pop(client, None)
            return
        if own.one_way("uplink").name == "none":
            raise BadKey("codec", "the client has none. Give the scenario one, such as nnc.")
        settings = own.recoded(options)
        codec, written = build(settings.choice), settings.written()
        if codec.history_depth > self._depth:
            raise BadKey("codec", "these options must be written in the scenario.")
        sent = {key: written.get(key) for key in options}
        self._assigned[client] = sent, Coder(codec, self._erasures)

    def _uplink_of(self, client: int) -> tuple[Coding, Coder]:
        return self._uplink, self._up

    def _pack_plain(self, exchange: _Exchange, parcels: Mapping[int, Parcel]) -> Iterator[Packed]:
        blocks, own = plain_blocks(next(iter(parcels.values())).records), {}
        for client, parcel in parcels.items():
            self._clients[client].open[exchange.message] = _OpenRequest(exchange.round)
            own[client] = framing.write_own(RequestInfo(), parcel.header)
        send = Send(exchange.message, framing.write_shared(blocks, False), own)
        counts = {b.label.record: count_record(b, [b], len(parcels)) for b in blocks}
        self._count("downlink", counts)
        yield send, {client: send.size_for(client) for client in own}

    def _pack_coded(self, exchange: _Exchange, parcels: Mapping[int, Parcel]) -> Iterator[Packed]:
        records = next(iter(parcels.values())).records
        slots = {record: slot_of(record, arrays) for record, arrays in records.items()}
        self._models = self._models or dict.fromkeys(slots.values())
        self.references.make_room_for(records)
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
        changes = {r: (records[r], self._router.sources[slots[r]].previous) for r in records}
        draws, noise_counts = self.noise.draw_for_request(changes, exchange.round, parcels)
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
                header = parcels[client].header
                own[client] = framing.write_own(request, header, missed, blocks, self._erasures)
                for record, raw in zip(records, plain, strict=True):
                    counts[record].add(count_record(raw, mine[record].blocks))
                    if noise_counts and (client not in draws or draws[client]):
                        counts[record].add(noise_counts[record])
            self._count("downlink", counts)
            send = Send(exchange.message, framing.write_shared(blocks, self._erasures), own)
            yield send, raw_sizes({c: parcels[c].header for c in own}, plain)

    def _open(
        self,
        exchange: _Exchange,
        number: int,
        parcel: Parcel,
        slots: Mapping[str, int],
        routes: Mapping[str, Route],
        held: Mapping[int, Version],
        draws: Mapping[int, NoiseDraw | None],
    ) -> RequestInfo:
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
        uplink, up = self._uplink_of(number)
        options, up = self._assigned.get(number, ({}, up))
        looks_ahead = exchange.kind == "train" and uplink.error_accumulation == "before"
        request = RequestInfo(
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
            codec=options,
            seeding=Seeding(self._seed, exchange.round, number)
            if up.codec.seeded or self._down.codec.seeded
            else None,
        )
        for record, route in routes.items():
            origins[route.version.number] = parcel.records[record], route.version.reference
        client.open[exchange.message] = _OpenRequest(
            exchange.round, versions, origins, last_values, parcel.clipping_norm, up
        )
        return request

    def _decode(
        self, block: Block, request: _OpenRequest, concealer: Concealer, author: Author
    ) -> tuple[Arrays, Arrays]:
        """A record of a reply, and the request's record that it is a version of, if any."""
        label = block.label
        model, reference = request.origins.get(label.reference, ({}, NO_REFERENCE))
        origin = model
        if label.reference == LAST_VALUE:
            reference = request.last_values[label.number].reference
            origin = reference.arrays
        elif label.like:
            reference = request.origins[label.like][1]
        known = {} if label.mode == Mode.RESIDUAL else origin
        up = request.coder or self._up
        decoded = up.decode(block, reference, concealer, known, author)
        exposed = decoded.values.keys() - decoded.exact if block.body else ()
        decoded.values.update(concealer.rescale(decoded.values, known, exposed))
        arrays = decoded.added_to(origin) if label.mode == Mode.RESIDUAL else decoded.values
        if label.clipped and request.clipping_norm is not None:
            arrays = clip(arrays, model, request.clipping_norm, decoded.exact)
        return arrays, model

    def _keep_last_values(
        self, client: _Client, records: Mapping[str, Arrays], round_: int
    ) -> None:
        self.references.make_room_for(records)
        versions = {
            slot_of(record, arrays): Version(next(self._numbers), Reference(dict(arrays)), round_)
            for record, arrays in records.items()
        }
        self.references.hold(client.last_values, versions, self._models)

    def _release(self, client: _Client) -> None:
        self.references.release(client.holds)
        self.references.release(client.last_values)

    def _refuse_sampling(self, parcels: Mapping[int, Parcel]) -> None:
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
