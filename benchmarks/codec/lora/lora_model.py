"""DistilGPT2, frozen, with LoRA (Hu et al., 2021) on each block's query, key and value."""

from functools import cache

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

MODEL = "distilbert/distilgpt2"
_WEIGHTS = hf_hub_download(MODEL, "model.safetensors")
_BLOCKS, _WIDTH, _HEADS = 6, 768, 12
_ALPHA = 16


@cache
def _frozen(device: torch.device) -> dict[str, Tensor]:
    """The blocks' matrices are held as bfloat16, the type in which they are multiplied."""
    weights = load_file(_WEIGHTS, str(device))
    return {
        name.removeprefix("transformer."): weight.bfloat16() if ".c_" in name else weight
        for name, weight in weights.items()
    }


class AdaptedGpt2(nn.Module):
    """Its state is the adapters alone, so only they travel."""

    def __init__(self, rank: int) -> None:
        super().__init__()
        self.scale = _ALPHA / rank
        self.lora_a = nn.ModuleList(nn.Linear(_WIDTH, rank, bias=False) for _ in range(_BLOCKS))
        self.lora_b = nn.ModuleList(nn.Linear(rank, 3 * _WIDTH, bias=False) for _ in range(_BLOCKS))
        for weight in self.lora_b.parameters():
            nn.init.zeros_(weight)

    def forward(self, tokens: Tensor, vocabulary: Tensor) -> Tensor:
        """The logits of the tokens in `vocabulary`. All 50,257 would double the work."""
        frozen = _frozen(tokens.device)

        def norm(name: str, x: Tensor) -> Tensor:
            return functional.layer_norm(
                x, [_WIDTH], frozen[f"{name}.weight"], frozen[f"{name}.bias"]
            )

        def linear(name: str, x: Tensor) -> Tensor:
            return x.bfloat16() @ frozen[f"{name}.weight"] + frozen[f"{name}.bias"]

        x = frozen["wte.weight"][tokens] + frozen["wpe.weight"][: tokens.shape[1]]
        for block, (a, b) in enumerate(zip(self.lora_a, self.lora_b, strict=True)):
            y = norm(f"h.{block}.ln_1", x)
            y = linear(f"h.{block}.attn.c_attn", y) + self.scale * b(a(y))
            query, key, value = y.unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
            y = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
            x = x + linear(f"h.{block}.attn.c_proj", y.transpose(1, 2).flatten(2))
            y = linear(f"h.{block}.mlp.c_fc", norm(f"h.{block}.ln_2", x))
            x = x + linear(f"h.{block}.mlp.c_proj", functional.gelu(y, approximate="tanh"))
        return norm("ln_f", x) @ frozen["wte.weight"][vocabulary].T
