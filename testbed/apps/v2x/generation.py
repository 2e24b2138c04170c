"""Predicts each row's target features from its inputs: greedily, in batches, with a cache."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from testbed.apps.v2x.description import Feature
from testbed.apps.v2x.llama import Cache
from testbed.apps.v2x.models import DigitModel
from testbed.apps.v2x.tokenizer import CHARACTERS, NUMBER, Batch, Role, Token, Tokenizer

BATCH_TOKENS = 8192
ENCODED_AT_ONCE = 1024
MAX_WHOLE_DIGITS = 15
MAX_CHARACTERS = 64
DIGITS = tuple(CHARACTERS[digit] for digit in "0123456789")
MINUS, POINT = CHARACTERS["-"], CHARACTERS["."]


def batches(rows: Sequence[list[Token]], tokens: int) -> Iterator[Sequence[list[Token]]]:
    size = max(1, tokens // max(map(len, rows)))
    return (rows[start : start + size] for start in range(0, len(rows), size))


@torch.no_grad()
def generate(
    model: DigitModel, tokenizer: Tokenizer, rows: pd.DataFrame
) -> tuple[pd.DataFrame, float]:
    """A value for every target of every row, and the mean forward passes that a row took."""
    values: dict[str, list[Any]] = {feature.name: [] for feature in tokenizer.targets}
    passes = 0
    for start in range(0, len(rows), ENCODED_AT_ONCE):
        encoded = tokenizer.prompts(rows.iloc[start : start + ENCODED_AT_ONCE])
        for prompts in batches(encoded, BATCH_TOKENS):
            writer = _Writer(model, tokenizer, prompts)
            for feature, stop in zip(tokenizer.targets, tokenizer.stops(), strict=True):
                values[feature.name] += writer.write(feature, stop)
            passes += writer.passes
    return pd.DataFrame(values, rows.index), passes / len(rows)


class _Writer:
    """Takes one batch through the targets. Tokens that the format dictates cost no pass."""

    def __init__(
        self, model: DigitModel, tokenizer: Tokenizer, prompts: Sequence[list[Token]]
    ) -> None:
        self._model, self._tokenizer = model, tokenizer
        self._device = model.embedding.weight.device
        self._cache = Cache(len(prompts), self._device)
        self._unread = list(prompts)
        self.passes = 0

    def write(self, feature: Feature, stop: Token) -> list[Any]:
        if feature.is_text:
            return self._spell(feature, stop)
        if self._tokenizer.scales is None:
            return [float(digits) for digits in self._spell(feature, stop)]
        _, guessed = self._read(range(len(self._unread)))
        assert guessed is not None
        numbers = self._tokenizer.numbers(feature, guessed.numpy())
        ranks = self._tokenizer.ranks(feature, numbers)
        self._unread = [[Token(NUMBER, Role.VALUE, rank), stop] for rank in ranks]
        return list(numbers)

    def _spell(self, feature: Feature, stop: Token) -> list[str]:
        written: list[list[int]] = [[] for _ in self._unread]
        writing = list(range(len(written)))
        choices = functools.partial(_choices, feature, tuple(self._tokenizer.words), stop.id)
        while writing:
            logits = self._read(writing)[0].numpy()
            for row, scores in zip(writing, logits, strict=True):
                allowed = choices(written[row])
                token = allowed[np.argmax(scores[allowed])]
                if token != stop.id:
                    written[row].append(token)
                    self._unread[row].append(Token(token, Role.VALUE))
                if token == stop.id or choices(written[row]) == [stop.id]:
                    self._unread[row].append(stop)
            writing = [row for row in writing if self._unread[row][-1] is not stop]
        return [self._tokenizer.spell(ids) for ids in written]

    def _read(self, rows: Sequence[int]) -> tuple[Tensor, Tensor | None]:
        """One forward pass, in which these rows read their new tokens. Their next guesses."""
        feed: list[list[Token]] = [[] for _ in self._unread]
        for row in rows:
            feed[row], self._unread[row] = self._unread[row], []
        self.passes += len(rows)
        logits, ranks = self._model(Batch.of(feed, self._device), self._cache)
        last = list(rows), [len(feed[row]) - 1 for row in rows]
        return logits[last].cpu(), None if ranks is None else ranks[last].cpu()


def _choices(feature: Feature, words: Sequence[int], stop: int, written: list[int]) -> list[int]:
    """The tokens that keep a value well formed. A gap is not one: every row gets a value."""
    if feature.is_text:
        if not written:
            return [*CHARACTERS.values(), *words]
        if written[0] in words or len(written) == MAX_CHARACTERS:
            return [stop]
        return [*CHARACTERS.values(), stop]
    if not written:
        return [*DIGITS, MINUS]
    if written == [MINUS]:
        return [*DIGITS]
    if POINT in written:
        return [stop] if len(written) - written.index(POINT) > feature.decimals else [*DIGITS]
    ending = POINT if feature.decimals else stop
    return [ending] if len(written) >= MAX_WHOLE_DIGITS else [*DIGITS, ending]
