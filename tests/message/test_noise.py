import math

import numpy as np
import pytest

from testbed.core.errors import InputError
from testbed.message.noise import power_schedule
from testbed.message.parcel import Dropped
from tests.message.coarse import NAME as COARSE
from tests.message.exchange import Cell, echo, normal

SIZE = 40_000
WITHIN = 4 * math.sqrt(2 / SIZE)  # Four standard errors of a variance.
WEIGHTS = normal(0, SIZE, scale=3)
POWER = float(np.mean(np.square(WEIGHTS, dtype=np.float64)))


def awgn(**options):
    return {"name": "awgn", "snr": "20dB", **options}


def noises(cell, weights=WEIGHTS, client=0):
    """What the downlink and the uplink added."""
    seen, back = cell.exchange({"a": {"w": weights}}, echo, client)
    return seen["a"]["w"] - weights, back["a"]["w"] - seen["a"]["w"]


@pytest.mark.parametrize("exponent", [0, 2, 1.5, -1])
def test_schedules_have_one_budget(exponent):
    schedule = power_schedule(exponent, 300)
    assert math.fsum(schedule) == pytest.approx(300, rel=1e-12)
    assert schedule[199] / schedule[99] == pytest.approx(2**exponent)


@pytest.mark.parametrize("power, exponent", [("equal", 0), ("quadratic", 2), (1, 1)])
def test_noise_has_the_variance_of_its_round_whatever_the_message_holds(power, exponent):
    cell, energy = Cell(noise=awgn(power=power), rounds=4), 0
    for cell.round in range(1, 5):
        wanted = POWER / 100 * np.mean(np.arange(1, 5) ** exponent) / cell.round**exponent
        for noise in noises(cell, WEIGHTS * cell.round):
            assert noise.var() == pytest.approx(wanted, rel=WITHIN)
            assert abs(noise.mean()) < 4 * math.sqrt(wanted / SIZE)
        metrics = cell.server.noise.close_round(cell.round)
        assert metrics["noise.downlink.power"] == pytest.approx(wanted)
        assert metrics["noise.uplink.reference_power"] == pytest.approx(POWER)
        assert metrics["noise.uplink.snr_db"] == pytest.approx(10 * math.log10(POWER / wanted))
        energy += metrics["noise.uplink.energy"]
    assert energy == pytest.approx(4)


def test_noise_repeats_with_its_seed_and_is_otherwise_independent():
    def draws(seed):
        cell, drawn = Cell(2, seed, noise=awgn()), []
        for cell.round, client in (1, 0), (1, 1), (1, 1), (2, 0):
            drawn += noises(cell, client=client)
        return drawn

    assert np.array_equal(draws(1), draws(1))
    correlations = np.corrcoef(draws(1) + draws(2)) - np.eye(16)
    assert np.abs(correlations).max() < 4.5 / math.sqrt(SIZE)


def test_each_direction_has_its_own_settings():
    down, up = noises(Cell(noise=awgn(reference=2, downlink="none", uplink={"snr": "10 dB"})))
    assert not down.any()
    assert up.var() == pytest.approx(0.2, rel=WITHIN)


@pytest.mark.parametrize("scale", [1, 1e-3])
def test_a_differential_uplink_keeps_its_snr_and_cancels_the_downlink_noise(scale):
    cell = Cell(noise=awgn(differential=True, power="quadratic"), rounds=3)
    update = normal(1, SIZE, scale=scale)
    seen, back = cell.exchange({"a": {"w": WEIGHTS}}, lambda g: {"a": {"w": g["a"]["w"] + update}})
    assert (seen["a"]["w"] - WEIGHTS).var() == pytest.approx(POWER / 100 * 14 / 3, rel=WITHIN)
    assert (back["a"]["w"] - WEIGHTS - update).var() == pytest.approx(
        update.var() / 100, rel=WITHIN
    )


def test_a_differential_downlink_follows_the_step_and_needs_every_client():
    cell = Cell(2, noise=awgn(uplink="none", downlink={"differential": True}))
    step = normal(1, SIZE, scale=0.1)
    for weights, power in (WEIGHTS, POWER), (WEIGHTS + step, step.var()):
        for client, request in cell.send({"a": {"w": weights}}).items():
            back = cell.server.unpack(cell.answer(client, request, echo)).records["a"]["w"]
            assert (back - weights).var() == pytest.approx(power / 100, rel=WITHIN)
    with pytest.raises(InputError, match="client 1 sits out"):
        cell.send({"a": {"w": WEIGHTS}}, [0])


def test_noise_never_reaches_a_stored_base():
    cell = Cell(codec=COARSE, noise=awgn(uplink="none"))
    for round_ in range(1, 20):
        down, _ = noises(cell, WEIGHTS + normal(round_, SIZE, scale=1e-3))
    assert down.var() == pytest.approx(POWER / 100, rel=WITHIN)


@pytest.mark.parametrize("direction, other", [("uplink", "downlink"), ("downlink", "uplink")])
def test_inverting_fades_keeps_the_budget_and_loses_the_deepest(direction, other):
    cell = Cell(noise=awgn(fading="rayleigh", cutoff=0.3, reference=1, **{other: "none"}))
    lost, added, metrics = 0, [], []
    for cell.round in range(1, 1001):
        try:
            added.append(sum(noises(cell, WEIGHTS[:50])))
        except Dropped as cause:
            assert f"the {direction} was in a deep fade" in str(cause)
            lost += 1
        metrics.append(cell.server.noise.close_round(cell.round))
    assert lost == sum(each[f"noise.{direction}.outages"] for each in metrics)
    assert lost / 1000 == pytest.approx(1 - math.exp(-0.3), abs=0.05)
    assert np.mean([m[f"noise.{direction}.energy"] for m in metrics]) == pytest.approx(1, abs=0.1)
    e1_of_cutoff = 0.9056767
    assert np.var(added) == pytest.approx(e1_of_cutoff / 100, rel=0.03)


@pytest.mark.parametrize(
    "values",
    [np.sign(WEIGHTS), np.rint(WEIGHTS), np.rint(np.abs(WEIGHTS)), np.zeros(SIZE, np.float32)],
    ids=["signs", "levels", "unsigned levels", "zeros"],
)
def test_whole_numbers_get_noise_too(values):
    down, _ = noises(Cell(noise=awgn(reference=100)), values)
    assert down.var() == pytest.approx(1, rel=WITHIN)
