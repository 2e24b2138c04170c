"""Path loss, line of sight, shadowing, fading and movement."""

import math
import random

import numpy as np
import pytest
from scipy import special, stats

from tests.radio.cells import STEADY, TEXTBOOK, survey

SURE = stats.norm.ppf(1 - 0.001 / 2)
# At 5 GHz, for 10, 100 and 1000 m. From the test suite of ns-3's ThreeGppPropagationLossModel.
LOSSES = {
    ("uma", True): (72.9380, 86.2362, 109.7252),
    ("uma", False): (82.5131, 106.1356, 144.7641),
    ("umi", True): (69.8591, 88.4122, 119.3114),
    ("umi", False): (76.7563, 107.9432, 143.1886),
    ("rma", True): (77.3784, 87.2965, 108.5577),
    ("rma", False): (77.3784, 95.7718, 133.5223),
}


def shadows(rows, antenna_gain=8):
    return antenna_gain - 10 * np.log10(rows.gain) - rows.path_loss_db


@pytest.mark.parametrize(("model", "los"), LOSSES)
def test_path_loss_equals_the_test_values(model, los):
    base = {"model": model, "los": los, "frequency": "5GHz"}
    rows = survey([base | {"distance": f"{m}m"} for m in (10, 100, 1000)], 3).at(0)
    assert rows.path_loss_db == pytest.approx(LOSSES[model, los], abs=0.01)


def test_indoor_and_textbook_path_loss():
    office = {"model": "inh", "frequency": "10GHz", "distance": f"{math.sqrt(100 - 1.5**2)}m"}
    rows = survey([office | {"los": True}, office | {"los": False}], 2).at(0)
    assert rows.path_loss_db == pytest.approx([32.4 + 17.3 + 20, 17.3 + 38.3 + 24.9])
    (row,) = survey(TEXTBOOK | {"distance": "100m", "bandwidth": "1MHz"}).at(50)
    assert (row.path_loss_db, row.snr_db) == pytest.approx((90.5, 23 - 90.5 + 114))


def test_the_textbooks_constants_are_options():
    own = {"path_loss": "60dB", "path_loss_exponent": 2, "noise_density": "-170dBm/Hz"}
    more = {"antenna_gain": "5dB", "noise_figure": "3dB", "penetration_loss": "20dB"}
    # As strong as the noise, so it costs 3 dB.
    given = own | more | {"distance": "10m", "bandwidth": "1MHz", "interference": "-107dBm"}
    (row,) = survey(TEXTBOOK | given | {"power": "1mW"}).at(0)
    assert row.snr_db == pytest.approx(0 + 5 - 20 - 20 + 107 - 10 * math.log10(2))


@pytest.mark.parametrize(
    ("model", "los", "spread", "length"),
    [("uma", False, 6, 50), ("uma", True, 4, 37), ("umi", False, 7.82, 13), ("rma", False, 8, 120)],
)
def test_shadowing_has_its_spread_and_correlation(model, los, spread, length):
    count = 4000
    cell = survey({"model": model, "los": los, "distance": "150m", "speed": "1m/s"}, count)
    first = shadows(cell.at(0, rates=False))
    assert abs(first.mean()) < SURE * spread / math.sqrt(count)
    assert abs(first.std() / spread - 1) < SURE / math.sqrt(2 * count)
    for moved in (0.25, 1, 3):
        measured = np.corrcoef(first, shadows(cell.at(moved * length, rates=False)))[0, 1]
        error = math.atanh(measured) - math.atanh(math.exp(-moved))
        assert abs(error) < SURE / math.sqrt(count - 3)


@pytest.mark.parametrize(
    ("model", "metres", "share"),
    [
        ("uma", 100, 0.18 + 0.82 * math.exp(-100 / 63)),
        ("umi", 60, 0.3 + 0.7 * math.exp(-60 / 36)),
        ("rma", 510, math.exp(-0.5)),
        ("inh", 20, 0.32 * math.exp(-13.5 / 32.6)),
        ("uma", 15, 1),
    ],
)
def test_the_share_of_line_of_sight(model, metres, share):
    rows = survey({"model": model, "distance": f"{metres}m"}, 4000).at(0, rates=False)
    assert stats.binomtest(int(rows.los.sum()), len(rows), share).pvalue > 0.001


@pytest.mark.parametrize("k_factor", [None, 6])
def test_fades_have_their_distribution(k_factor):
    rice = {"fading": "rice", "k_factor": f"{k_factor}dB"} if k_factor else {"fading": "rayleigh"}
    fades = survey(TEXTBOOK | rice, 2000).at(3, rates=False).fade
    k = 10 ** (k_factor / 10) if k_factor else 0
    power = stats.ncx2(2, 2 * k, scale=0.5 / (k + 1))
    assert stats.kstest(fades, power.cdf).pvalue > 0.001


def test_fading_follows_the_speed():
    cell = survey({"speed": "10m/s", "frequency": "3GHz"}, 4000)  # A wavelength in 10 ms.
    first = cell.at(0, rates=False).fade
    for turns in (0.125, 0.375, 0.625):
        measured = np.corrcoef(first, cell.at(turns / 100, rates=False).fade)[0, 1]
        assert measured == pytest.approx(special.j0(2 * math.pi * turns) ** 2, abs=0.06)
    still = survey({"speed": 0}, 50)
    assert (still.at(0) == still.at(1000)).all()


def test_clients_that_roam_stay_even_in_the_disc_and_keep_their_speed():
    cell = survey({"radius": "200m", "speed": "10m/s", "gnb_position": [1000, -50]}, 2000)
    for seconds in (0, 17, 3600):
        now, later = cell.at(seconds, rates=False), cell.at(seconds + 0.1, rates=False)
        assert stats.kstest((now.distance / 200) ** 2, "uniform").pvalue > 0.001
        assert np.hypot(now.x - 1000, now.y + 50) == pytest.approx(now.distance)
        moved = np.hypot(later.x - now.x, later.y - now.y)
        assert moved.max() < 1 + 1e-6 and np.median(moved) == pytest.approx(1)


def test_a_distance_is_kept_a_position_stays_and_a_start_is_left():
    places = [{"distance": "300m"}, {"position": [30, -40]}, {"start": [30, -40]}]
    cell = survey([{"speed": "36km/h"} | place for place in places], 3)
    first, later = cell.at(0), cell.at(5)
    assert first.distance == pytest.approx([300, 50, 50])
    assert later.distance[:2] == pytest.approx([300, 50])
    assert np.hypot(later.x - first.x, later.y - first.y) == pytest.approx([50, 0, 50], abs=0.1)
    assert later.gain[1] == first.gain[1] and later.fade[1] != first.fade[1]


def test_the_channel_depends_on_seed_client_and_time_alone():
    times = [random.Random(n).uniform(0, 100) for n in range(30)]
    few, many = survey("uma", 3), survey("uma", 40)
    forwards = {at: few.at(at) for at in sorted(times)}
    assert all((many.at(at, [0, 1, 2]) == forwards[at]).all() for at in times)
    assert (survey("uma", 3, seed=1).at(times[0]).gain != forwards[times[0]].gain).all()


def test_a_track_is_followed_and_may_leave_the_range(tmp_path):
    (tmp_path / "drive.csv").write_text("time,x,y\n100,100,0\n110,100,200\n120,9000,200\n")
    cell = survey(STEADY | {"track": tmp_path / "drive.csv", "gnb_position": [0, 100]})
    (middle,), (gone,) = cell.at(5), cell.at(500)
    assert (middle.x, middle.y, middle.distance) == pytest.approx((100, 100, 100))
    assert middle.uplink_rate > 0 == gone.uplink_rate and gone.x == 9000
