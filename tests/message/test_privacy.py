"""Under Flower's clipping mods, the bound holds for what the server decodes."""

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.clientapp.mod import adaptiveclipping_mod, fixedclipping_mod

from testbed.flower.compression import CompressedGrid, CompressionMod
from tests.message.exchange import Cell, normal
from tests.message.test_stock_flower import SIZE, Deployment, client_app, identity  # noqa: F401
from tests.message.unbiased import NAME as UNBIASED

CODECS = [
    "nnc",
    "fp16",
    "stc",
    UNBIASED,
    {"name": "topk", "keep": 0.1},
    {"name": "topk", "keep": 0.1, "error_accumulation": "after"},
    {"name": "topk", "keep": 0.1, "differences": False},
    {"uplink": "none", "downlink": "stc"},
]


@pytest.mark.parametrize("mod", [fixedclipping_mod, adaptiveclipping_mod])
@pytest.mark.parametrize("codec", CODECS)
def test_no_decoded_update_is_longer_than_the_bound(codec, mod):
    grid = CompressedGrid(Deployment(lambda: client_app(CompressionMod(codec), mod)), codec)
    weights, lengths = np.zeros(SIZE, np.float32), []
    for bound in [1.0] * 10 + [0.1, 0.01, 2.0]:  # It may fall far below the error that is owed.
        content = {
            "arrays": ArrayRecord({"w": Array(weights)}),
            "config": ConfigRecord({"clipping_norm": bound}),
        }
        (reply,) = grid.send_and_receive([Message(RecordDict(content), 11, "train")])
        trained = reply.content["arrays"]["w"].numpy()
        lengths.append(np.linalg.norm(trained.astype(float) - weights) / bound)
        weights = trained
    assert 0.9 < max(lengths) <= 1 + 1e-9


def test_what_the_bound_cuts_off_is_still_owed():
    cell = Cell(codec={"name": "topk", "keep": 0.1, "error_accumulation": "after"})
    weights, update, total = normal(0, 1000), normal(1, 1000), 0
    update *= 0.99 / np.linalg.norm(update)
    for step in [update] * 10 + [0 * update] * 30:
        _, back = cell.exchange(
            {"a": {"w": weights}},
            lambda g, s=step: {"a": {"w": g["a"]["w"] + s}},
            clipping_norm=1.0,
        )
        total += back["a"]["w"] - weights
    np.testing.assert_allclose(total, 10 * update, atol=1e-4)


def test_an_app_that_does_not_clip_is_not_clipped():
    cell, weights = Cell(codec="fp16"), normal(0, 1000)
    _, back = cell.exchange(
        {"a": {"w": weights}}, lambda g: {"a": {"w": g["a"]["w"] + 0.25}}, clipping_norm=1.0
    )
    np.testing.assert_allclose(back["a"]["w"], weights + 0.25, atol=1e-3)
