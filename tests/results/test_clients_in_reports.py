import pytest

import testbed
from testbed.results import stored
from testbed.results.report import run_page
from tests.results.test_report import points_of

CELL = {
    "app": "convex",
    "clock": "virtual",
    "transport": "ideal",
    "clients": 10,
    "rounds": 4,
    "compute": "100ms",
    "round_timeout": "1s",
    "radio": {"model": "textbook", "radius": "200m"},
    "energy": {"compute": "2W"},
    "groups": {"slow": {"clients": [3], "compute": "5s", "radio": {"position": [30, -40]}}},
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cell") / "out"
    testbed.run(CELL, {"config.fraction-train": 1.0}, out=folder, workers=1, quiet=True)
    return stored.read_run(folder)


def test_the_map_shows_who_missed_rounds_and_where(run):
    dots = points_of(run_page.compose(run, None), "cell-missed")["client"]
    assert [(dot.x, dot.y, dot.shade) for dot in dots if dot.shade] == [(30, -40, 1)]
    assert len(dots) == 10


def test_a_client_that_was_cut_short_holds_the_distribution_below_all(run):
    curves = points_of(run_page.compose(run, None), "client-times")
    last = curves["compute (4/40 cut short)"][-1]
    assert (last.x, last.y) == (pytest.approx(0.1, abs=1e-5), 0.9)
    assert curves["upload"][-1].y == 1


def test_participation_and_energy_add_up(run):
    page = run_page.compose(run, None)
    shares = {round(point.x, 2): point.y for point in points_of(page, "participation")[""]}
    assert [shares[x] for x in (0.1, 0.55, 1)] == pytest.approx([0, 0.5, 1])
    spent = points_of(page, "metric-by-energy")[""][-1].x
    assert spent == pytest.approx(run.summary["energy_joules"])
    assert page.settings["radio"] == "model textbook, radius 200m"
