"""Each client has some of the UCC 5G logs as text. Accuracy is that of the next token."""

import io
import random
import zipfile
from functools import cache

import torch
from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from huggingface_hub import hf_hub_download
from lora_model import MODEL, AdaptedGpt2
from pydantic import PositiveInt
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

from testbed.apps.common import federation
from testbed.apps.common.devices import choose_device
from testbed.apps.common.settings import TrainingSettings
from testbed.apps.common.strategies import Averaging
from testbed.apps.v2x.datasets import UCC

_TOKENIZER = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
_TOKENS = 64  # Most of one row. More would let the model copy each row from the last.
_HELD_OUT = 5  # One log in so many.
Log = list[str]
server, client = ServerApp(), ClientApp()


class Settings(TrainingSettings):
    rank: PositiveInt
    local_steps: PositiveInt
    test_batches: PositiveInt


@cache
def _logs(held_out: bool) -> list[Log]:
    with zipfile.ZipFile(io.BytesIO(UCC.read())) as archive:
        names = sorted(n for n in archive.namelist() if n.endswith(".csv") and "MACOSX" not in n)
        chosen = [name for at, name in enumerate(names) if (at % _HELD_OUT == 0) == held_out]
        return [archive.read(name).decode().splitlines()[1:] for name in chosen]


def _batch(logs: list[Log], size: int, draw: random.Random, device: torch.device) -> Tensor:
    texts = []
    for log in draw.choices(logs, k=size):
        row = draw.randrange(len(log) - 2)
        texts.append("\n".join(log[row : row + 3]))
    return torch.tensor([_TOKENIZER.encode(text).ids[: _TOKENS + 1] for text in texts]).to(device)


def _loss_and_accuracy(model: AdaptedGpt2, tokens: Tensor) -> Tensor:
    logits, wanted = model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten()
    accuracy = (logits.argmax(1) == wanted).float().mean()
    return torch.stack([functional.cross_entropy(logits, wanted), accuracy])


@server.main()
def serve(grid: Grid, context: Context) -> None:
    settings = Settings.of(context.run_config)
    device, draw = choose_device(settings.device), random.Random(0)
    model = AdaptedGpt2(settings.rank).to(device)
    tests = [
        _batch(_logs(True), settings.batch_size, draw, device) for _ in range(settings.test_batches)
    ]

    @torch.no_grad()
    def score(_: int) -> dict[str, float]:
        means = torch.stack([_loss_and_accuracy(model, tokens) for tokens in tests]).mean(0)
        return dict(zip(("loss", "accuracy"), means.tolist(), strict=True))

    federation.federate(grid, Averaging(settings.fraction_train), model, settings, score)


@client.train()
def train(message: Message, context: Context) -> Message:
    settings = Settings.of(context.run_config)
    number, clients = federation.place_of(context)
    device, logs = choose_device(settings.device, number), _logs(False)[number::clients]
    model = AdaptedGpt2(settings.rank).to(device)
    federation.load_arrays(model, message.content.array_records["arrays"])
    rate = federation.learning_rate(settings, federation.config_number(message, "server-round"))
    optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=settings.weight_decay)
    draw = random.Random(random.random())
    for _ in range(settings.local_steps):
        loss, _ = _loss_and_accuracy(model, _batch(logs, settings.batch_size, draw, device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return federation.reply(message, sum(map(len, logs)), model, loss=loss.item())
