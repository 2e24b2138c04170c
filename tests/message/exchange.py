"""Two endpoints joined by hand, for the message layer's tests."""

import numpy as np

from testbed.core.delivery import Delivery
from testbed.core.nodes import SERVER
from testbed.message.client import ClientEndpoint
from testbed.message.parcel import Dropped, Parcel
from testbed.message.server import ServerEndpoint
from testbed.message.settings import MessageSettings
from testbed.message.state import ClientState

PACKET = 1400


def deliver(send, sender, recipient, loss=0.0, rng=None):
    message, shared, own = send.message, bytes(send.shared), bytes(send.own[recipient])
    if not loss:
        return Delivery(message, sender, shared, own)
    starts = [start for start in range(0, len(shared), PACKET) if rng.random() >= loss]
    arrived = [(start, min(start + PACKET, len(shared))) for start in starts]
    holed = bytearray(len(shared))
    for start, stop in arrived:
        holed[start:stop] = shared[start:stop]
    return Delivery(message, sender, holed, own, arrived)


class Cell:
    def __init__(self, clients=1, seed=0, **settings):
        self.settings = MessageSettings(**settings)
        self.server = ServerEndpoint(self.settings, seed)
        self.clients = [ClientEndpoint(self.settings) for _ in range(clients)]
        self.rng = np.random.default_rng(seed)
        self.message = 0
        self.round = 1
        self.sizes = []
        """(direction, raw bytes, payload bytes) of each message."""

    def send(self, records, to=None, loss=0.0, kind="train", **asked):
        """Each client's delivery. `records` may be a function of the client."""
        self.message += 1
        to = range(len(self.clients)) if to is None else to
        parcels = {
            c: Parcel(b"ask", records(c) if callable(records) else records, **asked) for c in to
        }
        deliveries = {}
        for send, raw_bytes in self.server.pack(self.message, self.round, kind, parcels):
            for client in send.own_pieces:
                self._count("downlink", send, raw_bytes, client)
                deliveries[client] = deliver(send, SERVER, client, loss, self.rng)
        return deliveries

    def answer(self, client, delivery, work, loss=0.0):
        """The delivery of the reply that `work` makes of the request's records."""
        endpoint = self.clients[client]
        try:
            given = endpoint.unpack(delivery).records
            send, raw_bytes = endpoint.pack(delivery.message, Parcel(b"answer", work(given)))
        except Dropped as cause:
            send, raw_bytes = endpoint.refuse(delivery.message, cause)
        self._count("uplink", send, raw_bytes, SERVER)
        return deliver(send, client, SERVER, loss, self.rng)

    def exchange(self, records, work, client=0, down_loss=0.0, up_loss=0.0, **asked):
        """What the client's app was given, and what the server got back."""
        seen = []

        def watched(given):
            seen.append(given)
            return work(given)

        reply = self.answer(
            client, self.send(records, [client], down_loss, **asked)[client], watched, up_loss
        )
        got = self.server.unpack(reply).records
        return seen[0], got

    def restart(self, client):
        self.clients[client].state = ClientState()
        self.server.forget(client)

    def share(self, direction):
        """Of the raw bytes so far."""
        raw, payload = np.sum([size[1:] for size in self.sizes if size[0] == direction], axis=0)
        return payload / raw

    def _count(self, direction, send, raw_bytes, recipient):
        self.sizes.append((direction, raw_bytes[recipient], send.size_for(recipient)))


def echo(records):
    return records


def normal(seed, *shape, scale=1.0):
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(np.float32)


def error(actual, wanted):
    """Squared error relative to the energy of what was wanted."""
    return float(np.square(actual - wanted).sum() / np.square(wanted).sum())
