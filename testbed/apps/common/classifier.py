"""The server and the client of an image classifier, given its model and its data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from torch import Tensor, nn
from torch.nn import functional

from testbed.apps.common import federation
from testbed.apps.common.devices import choose_device
from testbed.apps.common.images import Images, Part, own_share, prepare
from testbed.apps.common.settings import ClassifierSettings
from testbed.apps.common.strategies import strategy_of
from testbed.apps.common.training import descend, placed, score, sgd, shuffled_batches

S = TypeVar("S", bound=ClassifierSettings)


@dataclass(frozen=True)
class Classifier(Generic[S]):
    settings: type[S]
    model: Callable[[], nn.Module]
    load: Callable[[S, Part], Images]
    augment: Callable[[Tensor], Tensor] = lambda inputs: inputs
    optimizer: Callable[[nn.Module, S, float], torch.optim.Optimizer] = sgd

    def server_app(self) -> ServerApp:
        app = ServerApp()
        app.main()(self._serve)
        return app

    def client_app(self) -> ClientApp:
        app = ClientApp()
        app.train()(self._train)
        app.evaluate()(self._evaluate)
        return app

    def _serve(self, grid: Grid, context: Context) -> None:
        settings = self.settings.of(context.run_config)
        held_out = prepare(self.load, settings)
        device = choose_device(settings.device)
        model = placed(self.model(), device)
        strategy = strategy_of(settings, settings.fraction_evaluate)

        def evaluate(server_round: int) -> dict[str, float]:
            is_due = max(server_round, 1) % settings.evaluate_every == 0
            is_last = server_round == settings.num_server_rounds
            return score(model, held_out, device) if is_due or is_last else {}

        federation.federate(grid, strategy, model, settings, evaluate)

    def _train(self, message: Message, context: Context) -> Message:
        settings, images, model, device = self._unpack(message, context, "train")
        server_round = federation.config_number(message, "server-round")
        rate = federation.learning_rate(settings, server_round)
        optimizer = self.optimizer(model, settings, rate)
        losses = []
        for chosen in shuffled_batches(len(images), settings.batch_size, settings.local_epochs):
            inputs, labels = images.batch(chosen, device)
            loss = functional.cross_entropy(model(self.augment(inputs)), labels)
            descend(optimizer, loss)
            losses.append(loss.detach())
        return federation.reply(message, len(images), model, loss=torch.stack(losses).mean().item())

    def _evaluate(self, message: Message, context: Context) -> Message:
        _, images, model, device = self._unpack(message, context, "test")
        return federation.reply(message, len(images), None, **score(model, images, device))

    def _unpack(
        self, message: Message, context: Context, part: Part
    ) -> tuple[S, Images, nn.Module, torch.device]:
        settings = self.settings.of(context.run_config)
        client, clients = federation.place_of(context)
        seed = federation.config_number(message, "partition-seed")
        device = choose_device(settings.device, client)
        model = placed(self.model(), device)
        federation.load_arrays(model, message.content.array_records["arrays"])
        return settings, own_share(self.load, settings, part, client, clients, seed), model, device
