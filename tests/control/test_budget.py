"""`codec.deadline`, and options that the server assigns, through both endpoints."""

from dataclasses import replace

import numpy as np
import pytest

from testbed.core.delivery import Measured, Timing
from testbed.message.budget import UploadBudget
from tests.message.exchange import Cell, error, normal


def uploads(rates, delay=0.0, timeout=np.inf):
    """The seconds of each, under a deadline of 2."""
    budget, seconds = UploadBudget(), []
    for message, rate in enumerate(rates):
        size = 100 + 1e7 * budget.ratio_for(message, 2, 100, 10**7, 1)
        seconds.append(delay + size / rate)
        ended = min(seconds[-1], timeout)
        budget.observe(Timing(message, int(size), 0, ended, ended < timeout), 2)
    return np.array(seconds)


@pytest.mark.parametrize("rate", [2e4, 3e5, 4e6])
def test_a_steady_link_is_soon_used_well(rate):
    seconds = uploads([rate] * 20, delay=0.1, timeout=3)
    assert (seconds[2:] <= 2).all()
    assert seconds[-1] > 1.5


@pytest.mark.parametrize("spread", [0.1, 0.3, 0.6])
def test_most_uploads_keep_the_deadline_on_a_varying_link(spread):
    rates = np.random.default_rng(0).lognormal(12, spread, (100, 20))
    assert np.mean([uploads(each)[2:] <= 2 for each in rates]) >= 0.95


def test_one_late_upload_is_enough_to_follow_a_drop():
    assert (uploads([1e6] * 10 + [1e5] * 5) > 2).sum() == 1


def test_a_reply_spends_what_the_last_one_says_will_arrive():
    cell, sent = Cell(codec={"name": "nnc", "deadline": "2s"}), None
    for round in range(8):
        request = cell.send({"model": {"w": normal(0, 200, 200)}})[0]
        request = replace(request, measured=Measured(sent=sent))
        update = normal(round + 1, 200, 200, scale=0.1)
        reply = cell.answer(
            0, request, lambda got, u=update: {"model": {"w": got["model"]["w"] + u}}
        )
        cell.server.unpack(reply)
        size = cell.sizes[-1][2]
        sent = Timing(request.message, size, 0, size / 10_000)
    assert 15_000 < size < 20_000


@pytest.mark.parametrize(
    ("codec", "options"), [("nnc", {"ratio": "20%"}), ("qsgd", {"levels": 255})]
)
def test_assigned_options_hold_for_one_client_until_they_are_undone(codec, options):
    cell, update = (
        Cell(2, codec={"name": codec, "downlink": "none"}),
        normal(1, 100, 100, scale=0.1),
    )

    def error_of(client):
        model = normal(0, 100, 100)
        _, got = cell.exchange({"m": {"w": model}}, lambda _: {"m": {"w": model + update}}, client)
        return error(got["m"]["w"] - model, update)

    cell.server.recode(0, cell.settings.codec, options)
    assert error_of(0) < error_of(1) / 20
    fine = cell.sizes[1][2]
    cell.server.recode(0, cell.settings.codec, {})
    error_of(0)
    assert cell.sizes[-1][2] < 0.7 * fine
