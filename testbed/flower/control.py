"""Joins the controller to the server's exchanges, and stands behind `testbed.network`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from testbed.control.controller import Controller
from testbed.control.settings import ControlSettings
from testbed.control.ue import UE
from testbed.core.delivery import Measured
from testbed.core.errors import InputError
from testbed.core.events.learning import AppOrder
from testbed.core.events.run import NotApplied
from testbed.core.settings import BadKey
from testbed.flower.exchanges import Backend, Exchanges, Request
from testbed.flower.messages import node_id_of


class Control:
    def __init__(self, order: AppOrder, exchanges: Exchanges, backend: Backend) -> None:
        self._order, self._exchanges, self._backend = order, exchanges, backend
        self._rounds, self._driver = exchanges.rounds, exchanges.rounds.driver
        self._controller = Controller(
            ControlSettings.model_validate(order.control),
            order.topology,
            order.seed,
            range(node_id_of(0), node_id_of(0) + order.topology.clients),
            order.round_timeout,
            self._driver.report,
            lambda text: self._rounds.notice(text, text),
        )
        self.selects = self._controller.selects

    def sent(self, requests: list[Request]) -> None:
        sizes, training = {each.client: each.size for each in requests}, requests[0].kind == "train"
        self._controller.asked(sizes, training, self._rounds.number, self._rounds.elapsed())

    def settled(self, request: Request, metrics: Mapping[str, float] | None) -> None:
        waited = self._driver.now() - (request.deadline - request.wait)
        training = request.kind == "train"
        # Behind an edge, the server's transport has timed only the backhaul.
        measured = Measured() if self._is_behind_edge(request.client) else request.measured
        self._controller.settled(request.client, training, waited, metrics, measured)

    def select(self, node_ids: list[int], count: int) -> list[int]:
        with self._driver.lock:
            self._see_model()
            rounds = self._rounds
            return self._controller.select(node_ids, count, rounds.number, rounds.elapsed())

    def finish(self) -> None:
        for key, cause in self._controller.not_applied():
            self._driver.report(NotApplied(key, cause))

    def clients(self) -> dict[int, UE]:
        with self._driver.lock:
            self._see_model()
            everyone, lost = range(self._exchanges.clients), self._exchanges.lost
            offline = self._exchanges.presence.offline()
            up = (client for client in everyone if client not in lost and client not in offline)
            return self._controller.knowledge.of(up, self._rounds.elapsed())

    def assign(self, node_id: int, bandwidth: object, power: object, codec: object) -> None:
        with self._calling("network.assign"):
            client = self._controller.client_of(node_id)
            if bandwidth is not None:
                self._controller.assign_share(client, bandwidth)
            if power is not None:
                self._controller.assign_power(client, power)
            if codec and self._is_behind_edge(client):
                raise InputError("codec: the client is behind an edge. Set it in the scenario.")
            if isinstance(codec, Mapping):
                self._backend.recode(client, codec)
            elif codec is not None:
                raise InputError('codec takes options of the codec, such as {"ratio": "1%"}.')

    def release(self, node_id: int) -> None:
        with self._calling("network.release"):
            client = self._controller.client_of(node_id)
            self._controller.band.release(client)
            self._backend.recode(client, {})

    @contextmanager
    def _calling(self, name: str) -> Iterator[None]:
        with self._driver.lock:
            try:
                yield
            except BadKey as error:
                raise InputError(f"{name}: {error.key}: {error}") from None
            except InputError as error:
                raise InputError(f"{name}: {error}") from None

    def _is_behind_edge(self, client: int) -> bool:
        return self._order.topology.parent(client) in self._order.edges

    def _see_model(self) -> None:
        if model := self._rounds.model:
            self._controller.knowledge.model_bytes = model.count_bytes()
