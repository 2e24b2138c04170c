"""The server's end for clients whose codecs or noises differ.

Clients share an endpoint, and so a broadcast, as long as they can read the same requests.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from testbed.codec.registry import build
from testbed.core.delivery import Delivery
from testbed.core.events import Event
from testbed.message.coder import Coder
from testbed.message.endpoint import Packed
from testbed.message.noise import NoisyChannels
from testbed.message.parcel import Parcel
from testbed.message.server import ServerEndpoint
from testbed.message.settings import Coding, MessageSettings

_Report = Callable[[Event], None] | None


class ServerEndpoints:
    """Hands each call to the endpoint of its client."""

    def __init__(
        self, settings: MessageSettings, seed: int, report: _Report = None, starts: int = 0
    ) -> None:
        self._settings, self._arguments = settings, (seed, report, starts)
        self.noise = NoisyChannels(settings, seed)
        alike: dict[Hashable, list[MessageSettings]] = defaultdict(list)
        for variant in settings.each():
            alike[_downlink_of(variant)].append(variant)
        self._alike = {id(variant): same for same in alike.values() for variant in same}
        self._endpoints: dict[int, ServerEndpoint] = {}
        if not settings.variants:
            self.of(0)  # Loads the codecs before the clock runs.

    def of(self, client: int) -> ServerEndpoint:
        alike = self._alike[id(self._settings.of_client(client))]
        if id(alike) not in self._endpoints:
            endpoint = _Shared(self._settings, alike, *self._arguments)
            endpoint.noise = self.noise
            self._endpoints[id(alike)] = endpoint
        return self._endpoints[id(alike)]

    def pack(
        self, message: int, round_: int, kind: str, parcels: Mapping[int, Parcel]
    ) -> list[Packed]:
        parts: dict[ServerEndpoint, dict[int, Parcel]] = defaultdict(dict)
        for client, parcel in parcels.items():
            parts[self.of(client)][client] = parcel
        return [
            packed
            for endpoint, part in parts.items()
            for packed in endpoint.pack(message, round_, kind, part)
        ]

    def unpack(self, delivery: Delivery) -> Parcel:
        return self.of(delivery.sender).unpack(delivery)

    def abandon(self, message: int, client: int) -> None:
        self.of(client).abandon(message, client)

    def recode(self, client: int, options: Mapping[str, Any]) -> None:
        self.of(client).recode(client, self._settings.of_client(client).codec, options)

    def forget(self, client: int) -> None:
        self.of(client).forget(client)


class _Shared(ServerEndpoint):
    """One downlink, with each client's own uplink."""

    def __init__(
        self, settings: MessageSettings, alike: list[MessageSettings], *arguments: Any
    ) -> None:
        deepest = max(alike, key=lambda each: build(each.coding("uplink").codec).history_depth)
        super().__init__(deepest, *arguments)
        self._settings = settings
        self._uplinks = {id(deepest): (self._uplink, self._up)}

    def _uplink_of(self, client: int) -> tuple[Coding, Coder]:
        own = self._settings.of_client(client)
        if id(own) not in self._uplinks:
            self._uplinks[id(own)] = own.coding("uplink"), self._coder(own, "uplink")
        return self._uplinks[id(own)]


def _downlink_of(settings: MessageSettings) -> Hashable:
    """All that shapes the blocks of a request. Where nothing touches arrays, none are kept."""
    coding, noisy = settings.coding("downlink"), bool(settings.noise.towards("downlink"))
    codec = repr(coding.codec.written()), coding.differences, coding.exact
    return codec, noisy, settings.noise.exact_records("downlink"), bool(settings.plugins())
