"""Scores of a model on held-out rows, and of the baselines that it has to beat."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd
import torch

from testbed.apps.v2x.description import Description, Feature
from testbed.apps.v2x.generation import batches
from testbed.apps.v2x.models import DigitModel, surprise
from testbed.apps.v2x.tokenizer import NUMBER, Batch, Role, Tokenizer

TREE_ROWS = 50_000
SCORED_TOKENS = 2048
"""At once. A larger batch outgrows a CPU's cache."""


class Errors(NamedTuple):
    """Of one feature, over the rows where its truth is known."""

    rows: int
    relative: float
    """Leaves out truths of 0. For text, the share that is wrong."""
    absolute: float


@torch.no_grad()
def token_scores(model: DigitModel, tokenizer: Tokenizer, rows: pd.DataFrame) -> dict[str, float]:
    """Next-token scores, given the true tokens before.

    `accuracy` and `perplexity` count the tokens of predicted values. The `all_tokens_` pair
    counts as the NNCodec slides do: also the prompt, the names, and padding, which is never wrong.
    """
    encoded = sorted(tokenizer.encode(rows), key=len)  # Rows of one length need no padding.
    sums: Counter[str] = Counter()
    for chosen in batches(encoded, SCORED_TOKENS):
        batch = Batch.of(chosen, model.embedding.weight.device)
        guess, truth = model(batch[:-1]), batch[1:]
        wrong = guess.logits.argmax(-1) != truth.ids
        if guess.ranks is not None:
            wrong |= _wrong_numbers(tokenizer, batch, guess.ranks)
        surprises = surprise(guess, truth)
        for name, counted in (("", truth.roles == Role.VALUE), ("all_tokens_", truth.roles > 0)):
            sums.update(
                {
                    f"{name}tokens": counted.sum().item(),
                    f"{name}wrong": wrong[counted].sum().item(),
                    f"{name}surprise": surprises[counted].sum().item(),
                }
            )
    sums["all_tokens_tokens"] = len(encoded) * (max(map(len, encoded)) - 1)
    scores = {}
    for name in ("", "all_tokens_"):
        scores[f"{name}accuracy"] = 1 - sums[f"{name}wrong"] / sums[f"{name}tokens"]
        # A number head gives no probabilities, so a model that has one has no perplexity.
        if tokenizer.scales is None:
            scores[f"{name}perplexity"] = math.exp(sums[f"{name}surprise"] / sums[f"{name}tokens"])
    return scores


def _wrong_numbers(tokenizer: Tokenizer, batch: Batch, ranks: torch.Tensor) -> torch.Tensor:
    """Where a number token is due, and the guess differs from it in the decimals kept."""
    truth = batch[1:]
    wrong = torch.zeros_like(truth.ids, dtype=torch.bool)
    for feature in [*tokenizer.inputs, *tokenizer.targets]:
        due = (batch[:-1].ids == tokenizer.names[feature.name]) & (truth.ids == NUMBER)
        if not feature.is_text:
            guessed, true = (
                tokenizer.numbers(feature, found[due].cpu().numpy())
                for found in (ranks, truth.ranks)
            )
            wrong[due] = torch.from_numpy(guessed != true).to(wrong.device)
    return wrong


def feature_errors(
    predicted: pd.DataFrame, truth: pd.DataFrame, features: Sequence[Feature]
) -> dict[str, Errors]:
    errors = {}
    for feature in features:
        true, guess = truth[feature.name], predicted[feature.name]
        if feature.is_text:
            misses = relative = (guess.str.lower() != true)[true != ""]
        else:
            misses = (guess - true).abs()[true.notna()]
            relative = (misses / true.abs())[true != 0]
        if len(misses):
            errors[feature.name] = Errors(len(misses), float(relative.mean()), float(misses.mean()))
    return errors


def mean_baseline(
    description: Description, training: pd.DataFrame, rows: pd.DataFrame
) -> pd.DataFrame:
    """Each numeric target's mean over the training rows."""
    return pd.DataFrame(training[_learnable(description, training)].mean().to_dict(), rows.index)


def trees_baseline(
    description: Description, training: pd.DataFrame, rows: pd.DataFrame
) -> pd.DataFrame:
    """Gradient-boosted trees for each numeric target, on the pooled rows of all clients."""
    # Only the server needs scikit-learn, and it takes a second to load.
    from sklearn.ensemble import HistGradientBoostingRegressor

    def inputs(table: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
        columns = {}
        for name in (feature.name for feature in description.inputs):
            if table[name].dtype != float:
                common = known[name].value_counts().index[:255]
                columns[name] = table[name].where(table[name].isin(common))
                columns[name] = columns[name].astype(pd.CategoricalDtype(common))
            elif known[name].notna().any():
                columns[name] = table[name]
        return pd.DataFrame(columns)

    predicted = {}
    for name in _learnable(description, training):
        known = training.dropna(subset=name)
        known = known.sample(min(TREE_ROWS, len(known)), random_state=0)
        trees = HistGradientBoostingRegressor(
            loss="absolute_error", categorical_features="from_dtype", random_state=0
        )
        trees.fit(inputs(known, known), known[name])
        predicted[name] = trees.predict(inputs(rows, known))
    return pd.DataFrame(predicted, rows.index)


def _learnable(description: Description, training: pd.DataFrame) -> list[str]:
    return [f.name for f in description.targets if not f.is_text and training[f.name].notna().any()]
