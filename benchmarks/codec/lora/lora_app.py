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
_SAMPLES_A_LOG, _SCORED_A_LOG = 32, 16
server, client = ServerApp(), ClientApp()


class Settings(TrainingSettings):
    rank: PositiveInt
    local_steps: PositiveInt


@cache
def _samples() -> tuple[Tensor, Tensor]:
    """The tokens that occur, and their places in that list: by log, sample and position."""
    draw, logs = random.Random(0), []
    with zipfile.ZipFile(io.BytesIO(UCC.read())) as archive:
        for name in sorted(archive.namelist()):
            if name.endswith(".csv") and "MACOSX" not in name:
                rows = archive.read(name).decode().splitlines()[1:]
                firsts = draw.choices(range(len(rows) - 1), k=_SAMPLES_A_LOG)
                texts = (f"{rows[first]}\n{rows[first + 1]}" for first in firsts)
                logs.append([_TOKENIZER.encode(text).ids[: _TOKENS + 1] for text in texts])
    return torch.tensor(logs).unique(return_inverse=True)


def _logs(held_out: bool) -> Tensor:
    _, logs = _samples()
    return logs[(torch.arange(len(logs)) % _HELD_OUT == 0) == held_out]


def _loss_and_accuracy(model: AdaptedGpt2, samples: Tensor) -> Tensor:
    vocabulary = _samples()[0].to(samples.device)
    logits = model(vocabulary[samples[:, :-1]], vocabulary).flatten(0, 1)
    wanted = samples[:, 1:].flatten()
    accuracy = (logits.argmax(1) == wanted).float().mean()
    return torch.stack([functional.cross_entropy(logits, wanted), accuracy])


@server.main()
def serve(grid: Grid, context: Context) -> None:
    settings = Settings.of(context.run_config)
    device = choose_device(settings.device)
    model = AdaptedGpt2(settings.rank).to(device)
    batches = _logs(True)[:, :_SCORED_A_LOG].to(device)

    @torch.no_grad()
    def score(server_round: int) -> dict[str, float]:
        if server_round < settings.num_server_rounds:
            return {}
        means = torch.stack([_loss_and_accuracy(model, batch) for batch in batches]).mean(0)
        return dict(zip(("loss", "accuracy"), means.tolist(), strict=True))

    federation.federate(grid, Averaging(settings.fraction_train), model, settings, score)


@client.train()
def train(message: Message, context: Context) -> Message:
    settings = Settings.of(context.run_config)
    number, clients = federation.place_of(context)
    device = choose_device(settings.device, number)
    samples = _logs(False)[number::clients].flatten(0, 1).to(device)
    model = AdaptedGpt2(settings.rank).to(device)
    federation.load_arrays(model, message.content.array_records["arrays"])
    rate = federation.learning_rate(settings, federation.config_number(message, "server-round"))
    optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=settings.weight_decay)
    for _ in range(settings.local_steps):
        batch = samples[torch.randint(len(samples), (settings.batch_size,))]
        loss, _ = _loss_and_accuracy(model, batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return federation.reply(message, len(samples), model, loss=loss.item())
