"""A Llama-style decoder: RMSNorm, rotary positions, grouped-query attention and SwiGLU."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class Shape(NamedTuple):
    width: int
    layers: int
    hidden: int
    heads: int
    key_heads: int


SHAPES = {
    0: Shape(width=64, layers=8, hidden=192, heads=4, key_heads=2),
    1: Shape(width=288, layers=10, hidden=768, heads=6, key_heads=6),
    2: Shape(width=512, layers=10, hidden=1376, heads=8, key_heads=8),
}
ROTARY_BASE = 10_000.0


class Cache:
    """The keys and values of all that a batch has read. Rows advance at their own pace."""

    def __init__(self, rows: int, device: torch.device) -> None:
        self._real = torch.zeros(rows, 0, dtype=torch.bool, device=device)
        self._stores: dict[nn.Module, Tensor] = {}

    def admit(self, real: Tensor) -> tuple[Tensor, Tensor]:
        """For new tokens, of which not all are `real`: their positions, and what each sees."""
        before = self._real.shape[1]
        self._real = torch.cat([self._real, real], dim=1)
        slots = torch.arange(self._real.shape[1], device=real.device)
        visible = self._real[:, None, None, :] & (slots <= slots[before:, None])
        return self._real.cumsum(1)[:, before:] - 1, visible

    def extend(self, layer: nn.Module, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        new, end = torch.stack([keys, values]), self._real.shape[1]
        store = self._stores.get(layer, new)
        if store.shape[3] < end:
            store = functional.pad(store, (0, 0, 0, 2 * end - store.shape[3]))
        store[:, :, :, end - new.shape[3] : end] = new
        self._stores[layer] = store
        return store[0, :, :, :end], store[1, :, :, :end]


class Layer(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.heads = [shape.heads, shape.key_heads, shape.key_heads]
        head_width = shape.width // shape.heads
        # Matrices that read the same input are stored as one, which is one product to compute.
        self.attention_norm = nn.RMSNorm(shape.width, eps=1e-5)
        self.query_key_value = nn.Linear(shape.width, sum(self.heads) * head_width, bias=False)
        self.attention_out = nn.Linear(shape.width, shape.width, bias=False)
        self.feed_norm = nn.RMSNorm(shape.width, eps=1e-5)
        self.gate_up = nn.Linear(shape.width, 2 * shape.hidden, bias=False)
        self.down = nn.Linear(shape.hidden, shape.width, bias=False)
        for matrix in (self.query_key_value, self.gate_up):
            nn.init.normal_(matrix.weight, std=shape.width**-0.5)
        for matrix in (self.attention_out, self.down):
            nn.init.normal_(matrix.weight, std=0.02 / (2 * shape.layers) ** 0.5)

    def forward(
        self, x: Tensor, turns: Tensor, visible: Tensor | None, cache: Cache | None
    ) -> Tensor:
        heads = self.query_key_value(self.attention_norm(x)).unflatten(-1, (sum(self.heads), -1))
        queries, keys, values = heads.transpose(1, 2).split(self.heads, dim=1)
        queries, keys = _rotate(queries, turns), _rotate(keys, turns)
        if cache:
            keys, values = cache.extend(self, keys, values)
        attended = functional.scaled_dot_product_attention(
            queries, keys, values, visible, is_causal=visible is None, enable_gqa=True
        )
        x = x + self.attention_out(attended.transpose(1, 2).flatten(2))
        gate, up = self.gate_up(self.feed_norm(x)).chunk(2, dim=-1)
        return x + self.down(functional.silu(gate) * up)


class LlamaDecoder(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.pairs = shape.width // shape.heads // 2
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.layers))
        self.norm = nn.RMSNorm(shape.width, eps=1e-5)

    def forward(self, x: Tensor, real: Tensor, cache: Cache | None = None) -> Tensor:
        """Without a cache, padding must come last in each row, where no real token sees it."""
        if cache:
            positions, visible = cache.admit(real)
        else:
            positions, visible = torch.arange(x.shape[1], device=x.device)[None], None
        speeds = ROTARY_BASE ** -(torch.arange(self.pairs, device=x.device) / self.pairs)
        angles = positions[:, None, :, None] * speeds
        turns = torch.complex(angles.cos(), angles.sin())
        for layer in self.layers:
            x = layer(x, turns, visible, cache)
        return self.norm(x)


def _rotate(heads: Tensor, turns: Tensor) -> Tensor:
    pairs = torch.view_as_complex(heads.unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(-2)
