"""Against Flower's own deployment runtime, and with it behind the links."""

from concurrent.futures import ThreadPoolExecutor

import flwr
import numpy as np
import pytest
from packaging.version import Version
from safetensors.numpy import load_file

from benchmarks.deployment.systems import APP, Stock
from tests.support import run_testbed

pytestmark = pytest.mark.skipif(
    Version(flwr.__version__) < Version("1.42"), reason="transport: flower needs Flower 1.42"
)

CONFIG = {"clients": 2, "num-server-rounds": 2}


def on_flower(folder):
    with Stock(folder, CONFIG) as deployment:
        deployment.wait_until((folder / "final.npy").exists)
    return np.load(folder / "final.npy")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Flower mostly sleeps between polls, so the three overlap."""
    folder = tmp_path_factory.mktemp("stock")
    scenario = {"app": APP, "config": CONFIG, "link": {"loss": "2%"}}
    with ThreadPoolExecutor() as pool:
        own = pool.submit(on_flower, folder / "own")
        behind = pool.submit(run_testbed, folder / "behind", transport="flower", **scenario)
        ours = run_testbed(folder / "ours", **scenario)
    return {"own": own.result(), "flower": behind.result(), "fountain": ours}


@pytest.mark.parametrize("transport", ["fountain", "flower"])
def test_the_final_model_is_flower_s_bit_for_bit(runs, transport):
    model = load_file(runs[transport].folder / "model.safetensors")["0"]
    assert (model.dtype, model.tobytes()) == (runs["own"].dtype, runs["own"].tobytes())


def test_the_stock_deployment_gives_the_same_result_files(runs):
    stock, ours = runs["flower"], runs["fountain"]
    for key in ("updates", "metrics", "model_sha256"):
        assert stock.summary[key] == ours.summary[key]
    transfers = stock.rows("transfers")
    assert [row["outcome"] for row in transfers] == ["delivered"] * 8
    assert all(50_000 < int(row["raw_bytes"]) < 51_000 for row in transfers)
    for direction in ("uplink", "downlink"):
        assert stock.summary[direction]["wire_bytes"] > stock.summary[direction]["payload_bytes"]
