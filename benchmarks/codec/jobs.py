"""The jobs on which `nnc` meets its rivals, and each rival's ladder of settings."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from scipy.special import stdtrit

from benchmarks.codec.loops import Ladder, Loop, compare, measure_case
from benchmarks.codec.scheduled import scheduled_peers
from benchmarks.command import run_parts
from benchmarks.table import Result

_HERE = Path(__file__).parent
_SHARES = [1, 0.6, 0.35, 0.2, 0.1, 0.06, 0.03, 0.02, 0.01, 0.006, 0.003, 0.002, 0.001, 0.0005]
_RATIOS = [0.1, 0.05, 0.03, 0.02, 0.014, 0.009, 0.006, 0.004, 0.0025, 0.0015, 0.001, 0.0005, 0.0002]
_QPS = range(-70, 0, 3)
_TINY_LM_SEEDS = range(20)
_SPARING = "benchmarks.codec.vectors:SparedVectors"


def _ladder(name: str, option: str, values: Iterable[float], first: float, **fixed: Any) -> Ladder:
    rungs = {value: {"name": name, option: value, **fixed} for value in values}
    return Ladder(rungs, first, one_worker=option == "qp")


LADDERS = {
    "nnc": _ladder("nnc", "ratio", _RATIOS, 0.006),
    "stc": _ladder("stc", "keep", _SHARES, 0.03),
    "nncodec": _ladder("benchmarks.codec.peer:NNCodec", "qp", _QPS, -16),
    "fedzip": _ladder("fedzip", "keep", _SHARES, 0.03),
    "rlgamma": _ladder("rlgamma", "relative_step", [2.0**n for n in range(-6, 9)], 4),
    "qsgd": _ladder("qsgd", "levels", [127, 31, 15, 7, 3, 2, 1], 1),
    # With one level, the norm of a longer bucket makes it sparser still.
    "qsgd-l2": _ladder("qsgd", "levels", [128, 64, 32, 16, 8, 4, 2, 1], 8, norm="l2", bucket=4096),
    "eden": _ladder("eden", "bits", [8, 4, 2, 1, 0.5, 0.25, 0.12, 0.06, 0.03], 0.5),
    "powersgd": _ladder("powersgd", "rank", [64, 32, 16, 8, 4, 2, 1], 1),
    "sign": Ladder({1: {"name": "sign"}}, 1),
    "topk": _ladder("topk", "keep", _SHARES, 0.01),
}


def _decaying(name: str, scenario: dict[str, Any], **firsts: float) -> Loop:
    """A job whose learning rate falls, where NNCodec may do better with a step that follows it."""
    ladders = {key: each.starting_at(firsts.get(key, each.first)) for key, each in LADDERS.items()}
    falling = Ladder(scheduled_peers(scenario, _QPS), firsts["nncodec"] + 6, one_worker=True)
    return Loop(name, scenario, {"nnc": ladders["nnc"], "nncodec-falling": falling} | ladders)


def _with_batch_norm(loop: Loop) -> Loop:
    """The codecs that keep few magnitudes do better if they spare its statistics."""
    ladders = dict(loop.ladders)
    for name in ("stc", "fedzip", "sign", "topk"):
        rungs = {at: {"name": _SPARING, "codec": each} for at, each in ladders[name].rungs.items()}
        ladders[name] = replace(ladders[name], rungs=rungs)
    return replace(loop, ladders=ladders)


_SIZE = {"clients": 4, "rounds": 8}
_CIFAR = {"image-size": 16, "train-images": 4000, "evaluate-every": 8, "device": "cpu"}
_V2X = {"evaluate-every": 20, "evaluate-rows": 4000, "score-features": False}
LOOPS = {
    loop.name: loop
    for loop in (
        Loop("digits", {"app": "digits", **_SIZE}, LADDERS),
        _with_batch_norm(
            _decaying(
                "cifar",
                {"app": "cifar", "config": _CIFAR, **_SIZE},
                nnc=0.014,
                nncodec=-34,
                stc=0.35,
                fedzip=0.35,
                rlgamma=0.25,
                eden=2,
                powersgd=8,
                qsgd=7,
                topk=0.06,
            )
        ),
        _decaying(
            "v2x",
            {"app": "v2x", "config": _V2X, "clients": 5, "rounds": 20},
            nnc=0.006,
            nncodec=-28,
            stc=0.2,
            fedzip=0.35,
            rlgamma=2,
            eden=1,
            powersgd=2,
            topk=0.02,
        ),
        _with_batch_norm(
            _decaying(
                "resnet18",
                {"app": str(_HERE / "resnet18"), "clients": 4, "rounds": 5},
                nnc=0.02,
                nncodec=-31,
                stc=0.35,
                fedzip=0.35,
                rlgamma=2**-5,
                eden=2,
                powersgd=32,
                qsgd=7,
                topk=0.06,
            )
        ),
        _decaying(
            "lora",
            {"app": str(_HERE / "lora"), **_SIZE},
            nnc=0.014,
            nncodec=-31,
            stc=0.2,
            fedzip=0.35,
            rlgamma=1,
            eden=2,
            topk=0.03,
        ),
    )
}


def digits(folder: Path) -> Iterator[Result]:
    return compare(LOOPS["digits"], folder)


def cifar(folder: Path) -> Iterator[Result]:
    return compare(LOOPS["cifar"], folder)


def v2x(folder: Path) -> Iterator[Result]:
    return compare(LOOPS["v2x"], folder)


def resnet18(folder: Path) -> Iterator[Result]:
    return compare(LOOPS["resnet18"], folder)


def lora(folder: Path) -> Iterator[Result]:
    return compare(LOOPS["lora"], folder)


def tiny_lm(folder: Path) -> Iterator[Result]:
    """`v2x` at 1% of the bytes, envelopes included, with Student's 95% interval."""
    runs = measure_case(
        LOOPS["v2x"], folder, _TINY_LM_SEEDS, "nnc", {"name": "nnc", "ratio": 0.0099}
    )
    lost, margin = -runs["change"].mean(), stdtrit(len(runs) - 1, 0.975) * runs["change"].sem()
    measured = f"{lost:.2f} ({lost - margin:.2f} to {lost + margin:.2f})"
    label = f"tiny LM: points lost at {runs['share'].mean():.2%} of the bytes"
    yield Result(label, measured, "<= 0.35", lost + margin <= 0.35)


def overall(folder: Path) -> Iterator[Result]:
    """From the jobs that have been run. It gives a verdict only on all of them."""
    files = {name: folder.parent / name / "ratio" for name in LOOPS}
    if ratios := {name: float(file.read_text()) for name, file in files.items() if file.exists()}:
        mean = math.prod(ratios.values()) ** (1 / len(ratios))
        met = mean <= 0.5 if len(ratios) == len(LOOPS) else None
        yield Result(f"geometric mean of {', '.join(ratios)}", f"{mean:.2f}", "<= 0.5", met)


if __name__ == "__main__":
    run_parts(
        "codec", [digits, cifar, v2x, resnet18, lora, overall, tiny_lm], (56, 24, 8), resumes=True
    )
