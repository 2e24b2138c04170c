"""The server trains one back on all clients' activations, and averages their fronts each round."""

from collections.abc import Iterable
from statistics import fmean

import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid, ServerApp
from torch import nn
from torch.nn import functional

from testbed.apps.cifar import data
from testbed.apps.cifar.resnet import resnet20
from testbed.apps.common import federation
from testbed.apps.common.devices import choose_device
from testbed.apps.common.images import prepare
from testbed.apps.common.strategies import Averaging
from testbed.apps.common.training import descend, placed, score, sgd
from testbed.apps.split.halves import halves, pack, unpack
from testbed.apps.split.settings import RunConfig

EXCHANGE_TIMEOUT = 3600
"""Seconds, as Flower's strategies wait."""

app = ServerApp()


class SplitFed(Averaging):
    """A round is one `query` exchange a batch, and a `train` exchange that collects the fronts.

    The first query brings the front, and each later message the gradients of the batch before.
    A client that misses an exchange sits out the rest of the round.
    """

    def __init__(self, model: nn.Sequential, settings: RunConfig, device: torch.device) -> None:
        super().__init__(settings.fraction_train)
        self._model, self._settings, self._device = model, settings, device
        self._front, self._back = halves(model, settings.cut)
        self._optimizer = sgd(self._back, settings, settings.learning_rate)
        self._losses: list[float] = []

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        front = ArrayRecord(self._front.state_dict())
        sampled = super().configure_train(server_round, front, config, grid)
        due = {message.metadata.dst_node_id: {"arrays": front} for message in sampled}

        def messages(message_type: str, step: int) -> list[Message]:
            stepped = ConfigRecord({**config, "step": step})
            return [
                Message(RecordDict({**records, "config": stepped}), node, message_type)
                for node, records in due.items()
            ]

        self._back.train()
        self._optimizer.param_groups[0]["lr"] = federation.learning_rate(
            self._settings, server_round
        )
        self._losses = []
        for step in range(self._settings.local_steps):
            replies = grid.send_and_receive(messages("query", step), timeout=EXCHANGE_TIMEOUT)
            due = {
                reply.metadata.src_node_id: {"gradients": self._learn(reply)}
                for reply in sorted(replies, key=lambda reply: reply.metadata.src_node_id)
                if reply.has_content()
            }
            if not due:
                break
        return messages("train", self._settings.local_steps)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord | None]:
        front, _ = super().aggregate_train(server_round, replies)
        if front is not None:
            federation.load_arrays(self._front, front)
        metrics = MetricRecord({"loss": fmean(self._losses)}) if self._losses else None
        return ArrayRecord(self._model.state_dict()), metrics

    def _learn(self, reply: Message) -> ArrayRecord:
        """One step of the back on a client's batch. Returns the gradients at the cut."""
        batch = reply.content.array_records["batch"]
        activations = unpack(batch, "activations", self._device).requires_grad_()
        labels = unpack(batch, "labels", self._device).long()
        loss = functional.cross_entropy(self._back(activations), labels)
        descend(self._optimizer, loss)
        self._losses.append(loss.item())
        assert activations.grad is not None
        return pack(gradients=activations.grad)


@app.main()
def serve(grid: Grid, context: Context) -> None:
    settings = RunConfig.of(context.run_config)
    held_out = prepare(data.load, settings)
    device = choose_device(settings.device)
    model = placed(resnet20(), device)
    strategy = SplitFed(model, settings, device)
    federation.federate(grid, strategy, model, settings, lambda _: score(model, held_out, device))
