"""Buffered asynchronous aggregation: FedBuff, by Nguyen et al. (arXiv 2106.06639)."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from logging import INFO
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg, Result
from numpy.typing import NDArray


class _Task(NamedTuple):
    round: int
    arrays: ArrayRecord
    """The model that the client started from."""


class FedBuff(FedAvg):
    """Keeps `fraction_train` of the nodes training, and steps after each `buffer_size` updates.

    An update's staleness is the number of steps since its client got the model. A step is
    `server_learning_rate` times the mean of the updates, each divided by sqrt(1 + staleness).
    A round is one step. Only idle nodes are asked to evaluate. It looks for replies every
    `poll_seconds`, or after 1% of its wait so far. Other keywords are FedAvg's.
    """

    def __init__(
        self,
        fraction_train: float = 1.0,
        fraction_evaluate: float = 0.0,
        *,
        buffer_size: int = 10,
        server_learning_rate: float = 1.0,
        poll_seconds: float = 0.01,
        **keywords: Any,
    ) -> None:
        if min(buffer_size, server_learning_rate, poll_seconds, fraction_train) <= 0:
            raise ValueError(
                "FedBuff needs fraction_train, buffer_size, server_learning_rate and poll_seconds "
                "above 0."
            )
        minima = dict.fromkeys(("min_train_nodes", "min_evaluate_nodes", "min_available_nodes"), 1)
        super().__init__(fraction_train, fraction_evaluate, **{**minima, **keywords})
        self.buffer_size, self.server_learning_rate = buffer_size, server_learning_rate
        self.poll_seconds = poll_seconds
        self._tasks: dict[str, _Task] = {}
        """By message id, from the request until its update is used."""
        self._awaited: dict[str, int] = {}
        """By message id, the nodes that are busy."""
        self._arrived: deque[Message] = deque()
        self._failed: set[int] = set()
        """The nodes that have failed since the last update. They rest until the next."""
        self._arrays = ArrayRecord()
        self._concurrency = 1

    def summary(self) -> None:
        log(INFO, "\t├──> Buffer size: %d", self.buffer_size)
        super().summary()

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> Result:
        self.summary()
        self._tasks, self._awaited, self._arrived = {}, {}, deque()
        result = Result(arrays=initial_arrays)
        for number in range(num_rounds + 1):
            if number:
                config = ConfigRecord() if train_config is None else train_config
                replies = list(self._fill_buffer(grid, number, result.arrays, config, timeout))
                arrays, metrics = self.aggregate_train(number, replies)
                result.arrays = arrays or result.arrays
                if metrics:
                    result.train_metrics_clientapp[number] = metrics
                config = ConfigRecord() if evaluate_config is None else evaluate_config
                if requests := list(self.configure_evaluate(number, result.arrays, config, grid)):
                    replies = list(grid.send_and_receive(requests, timeout=timeout))
                    if metrics := self.aggregate_evaluate(number, replies):
                        result.evaluate_metrics_clientapp[number] = metrics
            if evaluate_fn and (metrics := evaluate_fn(number, result.arrays)):
                result.evaluate_metrics_serverapp[number] = metrics
        return result

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Requests for as many idle nodes as there are free places."""
        self._arrays, at_rest = arrays, not (self._awaited or self._arrived or self._failed)
        while len(nodes := list(grid.get_node_ids())) < self.min_available_nodes and at_rest:
            time.sleep(1)
        self._concurrency = max(int(len(nodes) * self.fraction_train), self.min_train_nodes)
        if len(self._failed) >= max(self._concurrency, self.buffer_size):
            return []  # So that a round ends though no update can come.
        nodes = [node for node in nodes if node not in self._failed]
        sampler, idle = self._among_idle(nodes, self._concurrency - len(self._awaited))
        return sampler.configure_train(server_round, arrays, config, idle) if sampler else []

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        if not self.fraction_evaluate:
            return []
        nodes = list(grid.get_node_ids())
        wanted = max(int(len(nodes) * self.fraction_evaluate), self.min_evaluate_nodes)
        sampler, idle = self._among_idle(nodes, wanted)
        return sampler.configure_evaluate(server_round, arrays, config, idle) if sampler else []

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        replies = list(replies)
        keys = [reply.metadata.reply_to_message_id for reply in replies]
        by_id = {key: self._tasks.pop(key) for key in keys}
        if not (updates := [reply for reply in replies if reply.has_content()]):
            return None, None
        tasks = [by_id[reply.metadata.reply_to_message_id] for reply in updates]
        trained = [_model_in(reply) for reply in updates]
        staleness = np.array([server_round - task.round for task in tasks])
        weights = self.server_learning_rate / np.sqrt(1 + staleness) / len(updates)
        arrays = ArrayRecord()
        for name, current in self._arrays.items():
            pairs = [
                (model[name].numpy(), task.arrays[name].numpy(), weight)
                for model, task, weight in zip(trained, tasks, weights, strict=True)
                if name in model
            ]
            arrays[name] = Array(_stepped(current.numpy(), pairs)) if pairs else current
        metrics = MetricRecord()
        with suppress(KeyError, StopIteration):  # FedBuff itself needs no metrics or weights.
            contents = [reply.content for reply in updates]
            metrics = self.train_metrics_aggr_fn(contents, self.weighted_by_key)
        metrics["staleness"] = float(staleness.mean())
        return arrays, metrics

    def _fill_buffer(
        self, grid: Grid, number: int, arrays: ArrayRecord, config: ConfigRecord, timeout: float
    ) -> Iterator[Message]:
        """Ends early only if no node is at work, and those that were asked last have failed."""
        updates, waited = 0, 0.0
        self._failed.clear()
        while updates < self.buffer_size:
            self._push(grid, self.configure_train(number, arrays, config, grid), number, timeout)
            if not (self._awaited or self._arrived):
                return
            waited = self._wait(grid, waited)
            while self._arrived and updates < self.buffer_size:
                if (reply := self._arrived.popleft()).has_content():
                    updates, waited = updates + 1, 0.0
                    self._failed.clear()
                yield reply

    def _wait(self, grid: Grid, waited: float) -> float:
        """For a reply, or until it is time to look for nodes that have come online."""
        until = waited + max(1.0, waited / 10)
        while not self._arrived and waited < until:
            for reply in grid.pull_messages(list(self._awaited)):
                node = self._awaited.pop(reply.metadata.reply_to_message_id)
                self._arrived.append(reply)
                if reply.has_error():
                    self._failed.add(node)
            if not self._arrived:
                time.sleep(pause := max(self.poll_seconds, waited / 100))
                waited += pause
        return waited

    def _push(self, grid: Grid, requests: Iterable[Message], number: int, timeout: float) -> None:
        if not (messages := list(requests)):
            return
        for message in messages:
            message.metadata.ttl = min(message.metadata.ttl, timeout)
        # For a message that Flower cannot take, one Grid gives None and another nothing.
        keys: list[str | None] = list(grid.push_messages(messages))
        if len(keys) < len(messages):
            ids = (message.metadata.message_id for message in messages)
            keys = [key if key in keys else None for key in ids]
        for key, message in zip(keys, messages, strict=True):
            if key:
                self._awaited[key] = message.metadata.dst_node_id
                self._tasks[key] = _Task(number, self._arrays)

    def _among_idle(self, nodes: list[int], wanted: int) -> tuple[FedAvg | None, Grid]:
        """A FedAvg that samples so many nodes, and a Grid that lists only the idle ones."""
        busy = set(self._awaited.values())
        idle = [node for node in nodes if node not in busy]
        view = cast(Grid, SimpleNamespace(get_node_ids=lambda: idle))
        if (count := min(wanted, len(idle))) <= 0:
            return None, view
        keys: dict[str, Any] = {
            "arrayrecord_key": self.arrayrecord_key,
            "configrecord_key": self.configrecord_key,
        }
        return FedAvg(1 / len(idle), 1 / len(idle), count, count, count, **keys), view


def _model_in(reply: Message) -> ArrayRecord:
    if len(records := list(reply.content.array_records.values())) != 1:
        raise ValueError(f"FedBuff needs one ArrayRecord in a reply, and got {len(records)}.")
    return records[0]


def _stepped(
    current: NDArray[Any], updates: list[tuple[NDArray[Any], NDArray[Any], float]]
) -> NDArray[Any]:
    """Each update is the trained array, the one that it started from, and its weight."""
    moved = current + sum(w * (new.astype(np.float64) - old) for new, old, w in updates)
    trained = [new for new, _, _ in updates]
    # Stale steps can take a variance, such as BatchNorm's, below zero. No client would.
    if current.ndim == 1 and all((each > 0).all() for each in (current, *trained)):
        moved = np.where(moved > 0, moved, np.mean(trained, axis=0))
    return np.asarray(moved if current.dtype.kind == "f" else np.rint(moved), current.dtype)
