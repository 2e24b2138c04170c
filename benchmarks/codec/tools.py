"""What each tool adds: rounds of ResNet-20, coded as the downlink codes them."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.codec import updates
from benchmarks.table import Result, show
from testbed.codec import stream
from testbed.codec.base import Arrays, Context
from testbed.codec.measure import relative_error
from testbed.codec.nnc import Nnc

_OFF = dict.fromkeys(("use_dq", "row_skipping", "tca", "transform", "subspaces"), False)
# Each row keeps the options of those above it.
_SERIES: dict[str, list[dict[str, Any]]] = {
    "the slides' order, at one step": [
        {"qp": -30},
        {"sparsity": 0.8},
        {"row_skipping": True},
        {"bnf": True},
        {"tca": True},
        {"hdsp": True},
        {"opt_qp": True},
    ],
    "towards the default, at one error": [
        {"error": 0.25},
        {"row_skipping": True},
        {"use_dq": True},
        {"transform": True},
        {"tca": True},
        {"subspaces": True},
    ],
}


def tools(folder: Path) -> Iterator[Result]:
    for title, steps in _SERIES.items():
        settings = list(itertools.accumulate(steps, dict.__or__, initial=_OFF))[1:]
        labels = ["{}: {}".format(*next(iter(step.items()))) for step in steps]
        table = pd.DataFrame([_replay(options) for options in settings], index=labels)
        table.insert(1, "change", table["bytes a round"].pct_change())
        saved = 1 - table["bytes a round"].iloc[-1] / table["bytes a round"].iloc[0]
        show(f"tools: {title}", table, folder)
        yield Result(f"tools: {title}", f"{saved:.0%} saved")


def _replay(options: dict[str, Any]) -> dict[str, float]:
    """The error is that of the weights, over the energy of what was to be sent."""
    codec = Nnc(Nnc.Options(**options))
    base, *models = updates.resnet_rounds()
    history: list[Arrays] = []
    sizes, errors = [], []
    for model in models:
        change = {name: np.asarray(array - base[name]) for name, array in model.items()}
        packed = stream.pack(codec, change, Context("difference", base, history))
        base = {name: np.asarray(array + packed.decoded[name]) for name, array in base.items()}
        history = [packed.decoded, *history][: codec.history_depth]
        sizes.append(packed.size)
        weights = {name: array for name, array in change.items() if array.ndim > 1}
        errors.append(relative_error(weights, packed.decoded))
    return {"bytes a round": round(np.mean(sizes)), "error": float(np.mean(errors))}
