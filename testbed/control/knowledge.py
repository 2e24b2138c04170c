"""Makes each client's UE from its history and, if it has a radio, from its channel."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from statistics import median
from typing import Any

from testbed.control.band import Band
from testbed.control.history import History
from testbed.control.settings import ControlSettings
from testbed.control.ue import UE
from testbed.core.topology import Topology


class Knowledge:
    def __init__(
        self,
        settings: ControlSettings,
        topology: Topology,
        seed: int,
        node_ids: Sequence[int],
        band: Band,
    ) -> None:
        self.histories: dict[int, History] = defaultdict(History)
        self.model_bytes = 0
        """Stands for the size of a message until one has been seen."""
        self._radios, self._topology, self._seed = settings.radios, topology, seed
        self._node_ids, self._band = node_ids, band

    def of(self, clients: Iterable[int], seconds: float) -> dict[int, UE]:
        """By node id, so many seconds after round 1 began. A UE can tell of no other moment."""
        clients, new = list(clients), History()
        download = self._usual(lambda history: history.download_bytes) or self.model_bytes
        upload = self._usual(lambda history: history.upload_bytes) or download
        computing = self._usual(lambda history: history.compute_seconds)
        on_air = [client for client in clients if client in self._radios]
        rows = dict(zip(on_air, self._survey.at(seconds, on_air), strict=True)) if on_air else {}
        ues = {}
        for client in clients:
            history = self.histories.get(client, new)
            if client in rows:
                path = self._by_radio(client, rows[client], seconds)
                own = history.compute_seconds
                path["_fixed_seconds"] = computing if own is None else own
                if own is None and history.other_seconds is not None:
                    # Behind an edge, only the whole time from request to reply is known.
                    path["_fixed_seconds"] = history.other_seconds
                    path["_rates"] = lambda share: (None, None)
            else:
                path = self._by_measurement(client, history)
            ues[self._node_ids[client]] = UE(
                node_id=self._node_ids[client],
                client=client,
                loss=history.loss,
                compute_seconds=history.compute_seconds,
                seconds=history.seconds,
                upload_bytes=history.upload_bytes or upload,
                download_bytes=history.download_bytes or download,
                metrics=dict(history.metrics),
                asked=history.asked,
                missed=history.missed,
                last_round=history.last_round,
                **path,
            )
        return ues

    def _usual(self, value_of: Callable[[History], float | None]) -> float:
        values = (value_of(history) for history in self.histories.values())
        return median([value for value in values if value is not None] or [0])

    def _by_measurement(self, client: int, history: History) -> dict[str, Any]:
        up, down, shared = history.uplink, history.downlink, self._band.is_shared(client)
        path: dict[str, Any] = {"uplink_rate": up.value, "downlink_rate": down.value}
        if history.other_seconds is not None:
            path["_fixed_seconds"] = history.other_seconds
            path["_rates"] = lambda share: (
                (up.at(share), down.at(share)) if shared else (up.value, down.value)
            )
        return path

    def _by_radio(self, client: int, row: Any, seconds: float) -> dict[str, Any]:
        power = self._band.powers.get(client)
        rates = partial(self._rates_at, seconds, client, power)
        up, down = (row.uplink_rate, row.downlink_rate) if power is None else rates(1.0)
        return {
            "uplink_rate": float(up),
            "downlink_rate": float(down),
            "snr_db": float(row.snr_db),
            "fade_db": 10 * math.log10(max(row.fade, 1e-30)),
            "distance": float(row.distance),
            "_rates": rates,
        }

    def _rates_at(
        self, seconds: float, client: int, watts: float | None, share: float
    ) -> tuple[float, float]:
        (row,) = self._survey.at(seconds, [client], share, watts)
        return float(row.uplink_rate), float(row.downlink_rate)

    @cached_property
    def _survey(self) -> Any:
        """Made on first use, since numba is slow to load."""
        from testbed.link.radio.settings import Radio
        from testbed.link.radio.survey import Survey

        radios = {client: Radio.model_validate(each) for client, each in self._radios.items()}
        return Survey(self._topology, radios, self._seed)
