"""Modulation, coding and transport block sizes: 3GPP TS 38.214, section 5.1.3."""

import math

import numpy as np

from testbed.core.compiler import jitable
from testbed.link.model.state import Row, Table
from testbed.link.radio.tables import MCS

# By bits a symbol: the code rates, times 1024.
MCS_TABLES: dict[int, dict[int, tuple[float, ...]]] = {
    1: {
        2: (120, 157, 193, 251, 308, 379, 449, 526, 602, 679),
        4: (340, 378, 434, 490, 553, 616, 658),
        6: (438, 466, 517, 567, 616, 666, 719, 772, 822, 873, 910, 948),
    },
    2: {
        2: (120, 193, 308, 449, 602),
        4: (378, 434, 490, 553, 616, 658),
        6: (466, 517, 567, 616, 666, 719, 772, 822, 873),
        8: (682.5, 711, 754, 797, 841, 885, 916.5, 948),
    },
}
ELEMENTS = 12 * 12
"""A resource block's 12 subcarriers, for a slot's 14 symbols less one for control and one pilot."""
_SMALL_BLOCKS = np.r_[
    24:193:8, 208:385:16, 408:577:24, 608:769:32, 808:929:40, 984, 1032, 1064, 1128:1353:32,
    1416:1929:64, 2024:2281:64, 2408:2857:64, 2976, 3104, 3240:3753:128, 3824,
]  # fmt: skip
# Where a tenth of the blocks fail lies this far above Shannon's limit, in dB: a line through
# Sionna's LDPC simulations. From there the odds of an error fall with this power of the SNR.
_GAP, _GAP_PER_BIT, _STEEPNESS = 1.8, 0.18, 18.0


def mcs_rows(number: int) -> Table:
    """`threshold` is the SNR at which a tenth of the blocks fail."""
    pairs = [(order, rate) for order, rates in MCS_TABLES[number].items() for rate in rates]
    rows = np.zeros(len(pairs), MCS)
    rows["order"], rows["rate"] = (np.array(pairs) / [1, 1024]).T
    bits = rows["order"] * rows["rate"]
    shannon = (2**bits - 1) * 10 ** ((_GAP + _GAP_PER_BIT * bits) / 10)
    rows["threshold"] = np.maximum.accumulate(shannon)
    return rows


def backoff_for(target: float) -> float:
    """The margin over a threshold at which this share of the blocks fail."""
    return float(((1 / target - 1) / 9) ** (1 / _STEEPNESS))


@jitable
def choose_mcs(mcs: Table, band: Row, snr: float) -> int:
    """The fastest whose threshold the SNR reaches, or else the slowest."""
    low, high = band.first_mcs, band.last_mcs
    while low < high:
        middle = (low + high + 1) >> 1
        if mcs[middle].threshold <= snr:
            low = middle
        else:
            high = middle - 1
    return int(low)


@jitable
def block_error_rate(snr: float, threshold: float) -> float:
    return float(1 / (1 + 9 * (snr / threshold) ** _STEEPNESS))


@jitable
def transport_block_size(elements: float, order: float, rate: float) -> int:
    """In bits, for so many resource elements."""
    bits = elements * order * rate
    if bits <= 3824:
        step = 1 << max(3, math.floor(math.log2(bits)) - 6)
        rounded, place = step * math.floor(bits / step), 0
        while _SMALL_BLOCKS[place] < rounded:
            place += 1
        return int(_SMALL_BLOCKS[place])
    step = 1 << (math.floor(math.log2(bits - 24)) - 5)
    rounded = max(3840, step * math.floor((bits - 24) / step + 0.5))
    code_blocks = 1
    if rate <= 0.25 or rounded > 8424:
        code_blocks = math.ceil((rounded + 24) / (3816 if rate <= 0.25 else 8424))
    return 8 * code_blocks * math.ceil((rounded + 24) / (8 * code_blocks)) - 24
