"""The two kinds of model: one writes numbers digit by digit, and one as a single token."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from testbed.apps.v2x.llama import SHAPES, Cache, LlamaDecoder
from testbed.apps.v2x.tokenizer import NUMBER, VOCABULARY, Batch, Role

RANK_OCTAVES = 8
RANK_LOSS_WEIGHT = 10.0
"""Ranks lie within 0 to 1, so unweighted their error is slight beside a cross-entropy."""


class Guess(NamedTuple):
    """What a model expects after each token."""

    logits: Tensor
    ranks: Tensor | None
    """Of the number, should the next token be one."""


class DigitModel(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, SHAPES[size].width)
        self.decoder = LlamaDecoder(SHAPES[size])
        nn.init.normal_(self.embedding.weight, std=0.5 / math.sqrt(SHAPES[size].width))

    def forward(self, batch: Batch, cache: Cache | None = None) -> Guess:
        return self.guess(self.decoder(self.embed(batch), batch.roles != Role.PADDING, cache))

    def embed(self, batch: Batch) -> Tensor:
        return self.embedding(batch.ids)

    def guess(self, states: Tensor) -> Guess:
        return Guess(functional.linear(states, self.embedding.weight), None)

    def loss(self, batch: Batch, prompt_weight: float) -> Tensor:
        guess, truth = self(batch[:-1]), batch[1:]
        losses = surprise(guess, truth)
        if guess.ranks is not None:
            misses = (guess.ranks - truth.ranks).abs() * (truth.ids == NUMBER)
            losses = losses + RANK_LOSS_WEIGHT * misses
        weights = (truth.roles > Role.PROMPT) + prompt_weight * (truth.roles == Role.PROMPT)
        return (losses * weights).sum() / weights.sum()


class MixedTokenModel(DigitModel):
    """Reads a token as a flag and a value. Of its word and number heads, a gate picks one."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        width = SHAPES[size].width
        self.number_embedding = nn.Linear(2 * RANK_OCTAVES, width, bias=False)
        self.number_head = nn.Linear(width, 1)
        self.gate = nn.Linear(width, 1)
        nn.init.normal_(self.number_embedding.weight, std=0.5 / math.sqrt(width * RANK_OCTAVES))
        nn.init.zeros_(self.number_head.weight)

    def embed(self, batch: Batch) -> Tensor:
        octaves = 2 ** torch.arange(RANK_OCTAVES, device=batch.ranks.device)
        angles = math.pi * batch.ranks[..., None] * octaves
        waves = torch.cat([angles.sin(), angles.cos()], dim=-1) * (batch.ids == NUMBER)[..., None]
        return super().embed(batch) + self.number_embedding(waves)

    def guess(self, states: Tensor) -> Guess:
        """The logits are one distribution, in which NUMBER has the gate's probability."""
        is_number = torch.arange(VOCABULARY, device=states.device) == NUMBER
        words = super().guess(states).logits.masked_fill(is_number, -math.inf).log_softmax(-1)
        gate = self.gate(states)
        logits = torch.where(is_number, gate, words)
        return Guess(logits, 0.5 + 0.25 * self.number_head(states)[..., 0])


MODELS = {"digits": DigitModel, "mixed": MixedTokenModel}


def surprise(guess: Guess, truth: Batch) -> Tensor:
    """Each token's cross-entropy."""
    flat = functional.cross_entropy(
        guess.logits.flatten(0, 1), truth.ids.flatten(), reduction="none"
    )
    return flat.view_as(truth.ids)
