"""`eden` beside its authors' package, and `powersgd` beside PyTorch's hook.

The wheels of the `powersgd` package hold no code, so PyTorch's implementation stands in for it.
"""

from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook

from benchmarks.codec import made_up, updates
from benchmarks.table import Result
from testbed.codec import api
from testbed.codec.base import Context, Floats
from testbed.codec.measure import relative_error

_SEEDS, _ROUNDS, _RANK = 5, 6, 2


def authors(_: Path) -> Iterator[Result]:
    update = updates.public().get("cnn_late") or dict(list(made_up.tiny_tensors().items())[:400])
    for bits in (1, 2, 4):
        error, size = np.mean([_eden(update, bits, seed) for seed in range(_SEEDS)], axis=0)
        met = abs(error - 1) < 0.05 and size < 1.05
        measured = f"error {error:.3f}, bytes {size:.3f}"
        yield Result(f"eden, {bits} bits, over srrcomp's", measured, "1", met)
    gap = _powersgd({name: array for name, array in update.items() if array.ndim > 1})
    label = f"powersgd: squared gap to PyTorch's, {_ROUNDS} rounds"
    yield Result(label, f"{gap:.1e}", "< 1e-3", gap < 1e-3)


def _eden(update: dict[str, Floats], bits: int, seed: int) -> tuple[float, float]:
    """Our error and bytes over theirs."""
    from srrcomp import Eden

    flat, eden = np.concatenate(list(update.values()), axis=None), Eden()
    slices = eden.compress(torch.from_numpy(flat), bits, seed)
    error = relative_error({"": flat}, {"": eden.decompress(slices).numpy()})
    size = sum(each["packed_bins"].nbytes + 4 for each in slices)
    ours = api.pack(update, {"name": "eden", "bits": bits}, Context(seed=seed, like=update))
    return relative_error(update, ours.decoded) / error, ours.size / size


def _powersgd(update: dict[str, Floats]) -> float:
    """The worst of several rounds, each with other values, after one shared start."""
    group = SimpleNamespace(size=lambda: 1)
    state = powerSGD_hook.PowerSGDState(
        group, _RANK, 2, min_compression_rate=1, use_error_feedback=False, warm_start=True
    )
    state.iter = state.start_powerSGD_iter
    context, generator, gaps = Context(), np.random.default_rng(0), []
    for round_ in range(1 + _ROUNDS):
        arrays = {
            name: array * generator.uniform(0, 2, array.shape).astype(np.float32)
            for name, array in update.items()
        }
        theirs = _hook(state, arrays)
        if round_:
            ours = api.pack(arrays, {"name": "powersgd", "rank": _RANK}, context).decoded
            gaps.append(relative_error(theirs, ours))
        else:
            for name, array in theirs.items():
                context.memory[name] = np.linalg.svd(array.reshape(len(array), -1))[2][:_RANK]
    return max(gaps)


def _sum_of_one_worker(tensor: torch.Tensor, **_: Any) -> SimpleNamespace:
    future = torch.futures.Future[Any]()
    future.set_result([tensor])
    return SimpleNamespace(get_future=lambda: future)


def _hook(state: powerSGD_hook.PowerSGDState, arrays: dict[str, Floats]) -> dict[str, Floats]:
    flat = torch.from_numpy(np.concatenate(list(arrays.values()), axis=None))
    parts = flat.split([array.size for array in arrays.values()])
    tensors = [part.view(array.shape) for part, array in zip(parts, arrays.values(), strict=True)]
    bucket = SimpleNamespace(
        buffer=lambda: flat, gradients=lambda: tensors, index=lambda: 0, is_last=lambda: True
    )
    with patch("torch.distributed.all_reduce", _sum_of_one_worker):
        powerSGD_hook.powerSGD_hook(state, bucket).wait()
    return {name: tensor.numpy() for name, tensor in zip(arrays, tensors, strict=True)}
