"""The NR tables beside Sionna's."""

import importlib.util
import json
from pathlib import Path

import numpy as np
import pytest

from testbed.link.radio import nr
from tests.support import require


@pytest.fixture(autouse=True)
def sionna_folder():
    spec = importlib.util.find_spec("sionna")
    require(spec, "sionna-no-rt is not installed")
    return Path(spec.submodule_search_locations[0])


def test_codings_and_block_sizes_on_1000_random_cases():
    import torch
    from sionna.phy.nr.utils import calculate_tb_size, decode_mcs_index

    generator = np.random.default_rng(0)
    for number in (1, 2):
        table = nr.mcs_rows(number)
        orders, rates = decode_mcs_index(torch.arange(len(table)), number, is_pusch=False)
        assert orders.tolist() == table["order"].tolist()
        assert rates.tolist() == table["rate"].tolist()
        chosen = generator.integers(len(table), size=500)
        blocks = np.exp(generator.uniform(0, np.log(276), 500)).astype(int)
        theirs = calculate_tb_size(
            orders[chosen],
            rates[chosen],
            num_prbs=torch.tensor(blocks),
            num_ofdm_symbols=13,
            num_dmrs_per_prb=12,
            return_cw_length=False,
        )[0]
        ours = [
            nr.transport_block_size(nr.ELEMENTS * count, row["order"], row["rate"])
            for count, row in zip(blocks, table[chosen], strict=True)
        ]
        assert ours == theirs.tolist()


@pytest.mark.parametrize("number", [1, 2])
def test_thresholds_lie_within_the_grid_of_its_simulations(sionna_folder, number):
    written = json.loads((sionna_folder / f"sys/bler_tables/PDSCH_table{number}.json").read_text())
    ours = 10 * np.log10(nr.mcs_rows(number)["threshold"])
    errors = [
        ours[int(index)] - np.interp(-0.1, -np.array(curve["CBS"]["2000"]["BLER"]), curve["SNR_db"])
        for index, curve in written["category"]["1"]["index"][str(number)]["MCS"].items()
    ]
    assert np.abs(errors).max() < 1.1 and abs(np.mean(errors)) < 0.25
