"""Cells train one tiny language model on their drive-test rows, written as tokens."""

import functools
import math
from logging import INFO
from pathlib import Path
from statistics import fmean

import pandas as pd
import torch
from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.common import log
from flwr.serverapp import Grid, ServerApp

from testbed.apps.common import federation
from testbed.apps.common.devices import choose_device
from testbed.apps.common.partitions import kept_for_many
from testbed.apps.common.strategies import Averaging
from testbed.apps.v2x import datasets, evaluation
from testbed.apps.v2x.card import CARD_FILE, Card
from testbed.apps.v2x.generation import generate
from testbed.apps.v2x.models import DigitModel
from testbed.apps.v2x.settings import RunConfig
from testbed.apps.v2x.tokenizer import Batch, Tokenizer

WARM_UP_STEPS = 4
"""Each round's optimizer is new, and its first steps rest on a single gradient's size."""

server = ServerApp()
client = ClientApp()


@server.main()
def serve(grid: Grid, context: Context) -> None:
    settings = RunConfig.of(context.run_config)
    dataset = datasets.load(settings)
    dataset.shares(max(1, len(list(grid.get_node_ids()))))  # Refuses too many clients, up front.
    sizes = len(dataset.training), len(dataset.held_out)
    log(INFO, "Data: %s, %d rows to train on and %d held out", dataset.description.name, *sizes)
    card = Card.of(settings, dataset)
    card.write(Path(CARD_FILE))
    tokenizer, model = card.tokenizer(), card.model().to(choose_device(settings.device))
    rows = dataset.held_out.sample(frac=1, random_state=0)[: settings.evaluate_rows]

    def evaluate(server_round: int) -> dict[str, float]:
        last = server_round == settings.num_server_rounds
        due = last or (server_round and server_round % settings.evaluate_every == 0)
        scores = evaluation.token_scores(model, tokenizer, rows) if due else {}
        if last and settings.score_features:
            scores |= feature_scores(model, tokenizer, dataset, rows)
        return scores

    federation.federate(grid, Averaging(settings.fraction_train), model, settings, evaluate)


def feature_scores(
    model: DigitModel, tokenizer: Tokenizer, dataset: datasets.Dataset, rows: pd.DataFrame
) -> dict[str, float]:
    predicted, passes = generate(model, tokenizer, rows)
    predictions = {
        "error": predicted,
        "mean_baseline": evaluation.mean_baseline(dataset.description, dataset.training, rows),
        "trees_baseline": evaluation.trees_baseline(dataset.description, dataset.training, rows),
    }
    scores = {"passes": passes}
    for source, table in predictions.items():
        features = [feature for feature in tokenizer.targets if feature.name in table]
        for name, errors in evaluation.feature_errors(table, rows, features).items():
            if not math.isnan(errors.relative):
                scores[f"{source}.{name}"] = errors.relative
            if table is predicted:
                scores[f"absolute_error.{name}"] = errors.absolute
    return scores


@functools.lru_cache(maxsize=16)
def own_share(settings: RunConfig, number: int, clients: int) -> tuple[Card, pd.DataFrame]:
    card, shares = _dealt(number, settings, clients)
    return card, shares[number]


@kept_for_many
def _dealt(settings: RunConfig, clients: int) -> tuple[Card, list[pd.DataFrame]]:
    dataset = datasets.load(settings)
    return Card.of(settings, dataset), dataset.shares(clients)


@client.train()
def train(message: Message, context: Context) -> Message:
    settings = RunConfig.of(context.run_config)
    number, clients = federation.place_of(context)
    card, rows = own_share(settings, number, clients)
    device = choose_device(settings.device, number)
    tokenizer, model = card.tokenizer(), card.model().to(device)
    federation.load_arrays(model, message.content.array_records["arrays"])

    rate = federation.learning_rate(settings, federation.config_number(message, "server-round"))
    optimizer = torch.optim.AdamW(
        model.parameters(), betas=(0.9, 0.95), weight_decay=settings.weight_decay, fused=True
    )
    losses = []
    for step in range(1, settings.local_steps + 1):
        chosen = torch.randint(len(rows), (settings.batch_size,)).numpy()
        batch = Batch.of(tokenizer.encode(rows.iloc[chosen]), device)
        loss = model.loss(batch, settings.prompt_weight)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.param_groups[0]["lr"] = rate * min(1, step / WARM_UP_STEPS)
        optimizer.step()
        losses.append(loss.item())
    return federation.reply(message, len(rows), model, loss=fmean(losses))
