"""A client runs the front: forwards to send activations, and backwards when gradients return.

Stock Flower starts a new process for every message. So the front and its momentum rest in the
context between messages, and a batch is run forwards again when its gradients arrive.
"""

import functools

import numpy as np
import safetensors.torch
import torch
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from torch import Tensor

from testbed.apps.cifar import data
from testbed.apps.cifar.resnet import resnet20
from testbed.apps.common import federation
from testbed.apps.common.devices import choose_device
from testbed.apps.common.images import own_share
from testbed.apps.common.training import descend, placed, sgd
from testbed.apps.split.halves import halves, pack, unpack
from testbed.apps.split.settings import RunConfig

app = ClientApp()


class Front:
    """A client's half of the model, having taken in the weights or the gradients of a message."""

    def __init__(self, message: Message, context: Context) -> None:
        self._settings = settings = RunConfig.of(context.run_config)
        self._client, clients = federation.place_of(context)
        self._seed = federation.config_number(message, "partition-seed")
        self._device = choose_device(settings.device, self._client)
        self.images = own_share(data.load, settings, "train", self._client, clients, self._seed)
        self.model = _front(settings.cut, self._device)

        server_round = federation.config_number(message, "server-round")
        step = federation.config_number(message, "step")
        self._batch_number = (server_round - 1) * settings.local_steps + step
        rate = federation.learning_rate(settings, server_round)
        self._optimizer = sgd(self.model, settings, rate)
        if step == 0:
            federation.load_arrays(self.model, message.content.array_records["arrays"])
        else:
            self._restore(context.state)
            inputs, _ = self._batch(self._batch_number - 1)
            gradients = unpack(
                message.content.array_records["gradients"], "gradients", self._device
            )
            descend(self._optimizer, self.model(inputs), gradients)
        self._store(context.state)

    @torch.no_grad()
    def next_batch(self) -> RecordDict:
        inputs, labels = self._batch(self._batch_number)
        return RecordDict({"batch": pack(activations=self.model(inputs), labels=labels.byte())})

    def _batch(self, number: int) -> tuple[Tensor, Tensor]:
        """The same images for the same number. Batches are of one size, so messages are too."""
        size = min(self._settings.batch_size, len(self.images))
        epoch, place = divmod(number, len(self.images) // size)
        order = np.random.default_rng([self._seed, self._client, epoch])
        chosen = order.permutation(len(self.images))[place * size :][:size]
        inputs, labels = self.images.batch(chosen, self._device)
        shifts = torch.Generator().manual_seed(int(order.integers(2**62)) + place)
        return data.augment(inputs, shifts), labels

    def _store(self, state: RecordDict) -> None:
        tensors = self.model.state_dict()
        for name, parameter in self.model.named_parameters():
            momentum = self._optimizer.state[parameter].get("momentum_buffer")
            tensors[f"momentum.{name}"] = parameter * 0 if momentum is None else momentum
        flat = {name: tensor.detach().contiguous() for name, tensor in tensors.items()}
        state["front"] = ConfigRecord({"tensors": safetensors.torch.save(flat)})

    def _restore(self, state: RecordDict) -> None:
        stored = state.config_records["front"]["tensors"]
        assert isinstance(stored, bytes)
        tensors = safetensors.torch.load(stored)
        for name, parameter in self.model.named_parameters():
            momentum = torch.empty_like(parameter).copy_(tensors.pop(f"momentum.{name}"))
            self._optimizer.state[parameter]["momentum_buffer"] = momentum
        self.model.load_state_dict(tensors)


@functools.cache
def _front(cut: str, device: torch.device) -> torch.nn.Module:
    """Built once a process, since that takes as long as a batch. Each message fills it anew."""
    return halves(placed(resnet20(), device), cut)[0]


@app.query()
def forward(message: Message, context: Context) -> Message:
    return Message(Front(message, context).next_batch(), reply_to=message)


@app.train()
def finish(message: Message, context: Context) -> Message:
    front = Front(message, context)
    return federation.reply(message, len(front.images), front.model)
