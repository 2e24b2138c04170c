"""Bytes at equal squared error, over those of the tuned peer."""

import csv
import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.codec import updates
from benchmarks.codec.peer import NNCodec
from benchmarks.table import Result, show
from testbed.codec import api
from testbed.codec.base import Context, Floats
from testbed.codec.measure import relative_error

ERRORS = (0.35, 0.10, 0.02)
_PEER_SETTINGS = (
    {"use_dq": True, "lambda_scale": 0.75},
    {"use_dq": True, "lambda_scale": 0.4},
    {"use_dq": False, "lambda_scale": 0.75},
)


def size(folder: Path) -> Iterator[Result]:
    if public := updates.public():
        with (updates.PUBLIC / "peer.csv").open() as file:
            best = {
                (r["file"], float(r["rel_error"])): int(r["bytes"]) for r in csv.DictReader(file)
            }
        peer = {name: [best[f"{name}.safetensors", e] for e in ERRORS] for name in public}
        yield from _compare("public updates", public, peer, folder)
    held_out = updates.held_out()
    peer = {name: tuned_peer_bytes(update) for name, update in held_out.items()}
    yield from _compare("held-out updates", held_out, peer, folder)


def tuned_peer_bytes(update: Mapping[str, Floats]) -> list[int]:
    """Its best setting at each error, read off between the two steps on either side."""
    sizes = []
    for settings in _PEER_SETTINGS:
        points: list[tuple[float, float]] = []
        qp = qp_of_rms(update) - 12
        while not points or points[-1][0] < math.log(max(ERRORS)):
            peer = NNCodec(NNCodec.Options(qp=qp, tca=False, **settings))
            # With a base it codes a difference, and only then skips rows.
            coded = peer.encode(update, Context(base=update))
            point = math.log(relative_error(update, coded.decoded)), len(coded.data)
            if not points and point[0] > math.log(min(ERRORS)):
                qp -= 4
                continue
            points.append(point)
            qp += 2
        sizes.append(np.interp(np.log(ERRORS), *zip(*points, strict=True)))
    return np.min(sizes, axis=0).round().astype(int).tolist()


def qp_of_rms(update: Mapping[str, Floats]) -> int:
    energy = sum(float(np.vdot(array, array)) for array in update.values())
    return round(2 * math.log2(energy / sum(array.size for array in update.values())))


def _compare(
    label: str, named: Mapping[str, updates.Update], peer: Mapping[str, list[int]], folder: Path
) -> Iterator[Result]:
    table = pd.DataFrame(index=list(named), columns=ERRORS, dtype=float)
    for name, update in named.items():
        for error, theirs in zip(ERRORS, peer[name], strict=True):
            data = api.encode(update, error=error)
            assert relative_error(update, api.decode(data)) <= error
            table.loc[name, error] = len(data) / theirs
    mean, worst = math.exp(np.log(table).mean(axis=None)), table.max(axis=None)
    table.loc["geometric mean"] = np.exp(np.log(table).mean())
    show(label, table, folder)
    yield Result(f"{label}: bytes over the peer's", f"{mean:.3f}", "<= 0.70", mean <= 0.70)
    yield Result(f"{label}: the worst point", f"{worst:.3f}", "<= 0.95", worst <= 0.95)
