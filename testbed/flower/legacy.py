"""Makes the legacy `Server` repeatable, and sends each of its rounds as one exchange.

Flower's own code gives each client a thread, at most 32 at a time, and collects the results in
no fixed order. That would hold clients back, rule out a broadcast and change sums from run to run.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from flwr.app import Message, MessageType, RecordDict
from flwr.common import Code
from flwr.server import SimpleClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.criterion import Criterion

from testbed.flower import private
from testbed.flower.grid import LinkGrid

Outcomes = tuple[list[Any], list[Any]]
"""Results and failures."""


def adapt(grid: LinkGrid) -> None:
    """Holds for the rest of the process."""
    compat = private.recorddict_compat
    fit = _in_one_exchange(
        grid,
        private.fit_clients,
        MessageType.TRAIN,
        compat.fitins_to_recorddict,
        partial(compat.recorddict_to_fitres, keep_input=False),
    )
    evaluate = _in_one_exchange(
        grid,
        private.evaluate_clients,
        MessageType.EVALUATE,
        compat.evaluateins_to_recorddict,
        compat.recorddict_to_evaluateres,
    )
    private.replace("fit_clients", fit)
    private.replace("evaluate_clients", evaluate)
    _adapt_sampling(grid)


def _in_one_exchange(
    grid: LinkGrid,
    in_threads: Callable[..., Outcomes],
    message_type: str,
    to_content: Callable[[Any, bool], RecordDict],
    to_result: Callable[[RecordDict], Any],
) -> Callable[..., Outcomes]:
    def ask_clients(
        client_instructions: list[tuple[ClientProxy, Any]],
        max_workers: int | None,
        timeout: float | None,
        group_id: int,
    ) -> Outcomes:
        def position(pair: tuple[ClientProxy, Any]) -> int:
            return pair[0].node_id

        if any(type(proxy) is not private.GridClientProxy for proxy, _ in client_instructions):
            results, failures = in_threads(client_instructions, max_workers, timeout, group_id)
            return sorted(results, key=position), failures
        instructions = sorted(client_instructions, key=position)
        distinct = {id(ins): ins for _, ins in instructions}
        contents = {key: to_content(ins, True) for key, ins in distinct.items()}
        group = str(group_id or "")
        messages = [
            Message(contents[id(ins)], proxy.node_id, message_type, ttl=timeout, group_id=group)
            for proxy, ins in instructions
        ]
        results, failures = [], []
        for (proxy, _), request in zip(instructions, grid.exchange(messages, None), strict=True):
            assert request.reply
            if request.merged:
                continue
            if request.reply.has_error():
                failures.append(ValueError(request.reply.error.reason))
            else:
                result = to_result(request.reply.content)
                (results if result.status.code == Code.OK else failures).append((proxy, result))
        return results, failures

    return ask_clients


def _adapt_sampling(grid: LinkGrid) -> None:
    flowers_sample = SimpleClientManager.sample

    def wait_for(self: SimpleClientManager, num_clients: int, timeout: int = 0) -> bool:
        grid.quorum.require(num_clients)
        available = self.num_available()  # Flower registers clients as they are counted.
        self.clients = dict(sorted(self.clients.items()))
        return available >= num_clients

    def sample(
        self: SimpleClientManager,
        num_clients: int,
        min_num_clients: int | None = None,
        criterion: Criterion | None = None,
    ) -> list[ClientProxy]:
        wanted = max(num_clients, min_num_clients or 0)
        grid.quorum.require(wanted)  # Before they are counted, since it may wait for some.
        count = min(num_clients, self.num_available())
        if grid.quorum.selects():
            self.wait_for(wanted)
            proxies = self.clients.values()
            fit = {
                each.node_id: each for each in proxies if not criterion or criterion.select(each)
            }
            return [fit[node] for node in grid.quorum.select(list(fit), min(count, len(fit)))]
        return flowers_sample(self, count, wanted, criterion)

    SimpleClientManager.wait_for = wait_for  # type: ignore[method-assign]
    SimpleClientManager.sample = sample  # type: ignore[method-assign]
