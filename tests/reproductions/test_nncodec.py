import re
import shlex

import pandas as pd
import pytest

import testbed
from reproductions.nncodec import analysis
from reproductions.nncodec.__main__ import main
from reproductions.nncodec.cases import CASES, Case
from reproductions.nncodec.curves import Cost, need
from testbed.scenario import Draft
from tests.apps.drives import own_config
from tests.support import ROOT

PLAIN = [0.40, 0.50, 0.45]


def case(share, changes):
    """A run a seed, whose accuracy differs from the uncompressed run's by so many points."""
    accuracy = [plain + change / 100 for plain, change in zip(PLAIN, changes, strict=False)]
    runs = pd.DataFrame({"accuracy": accuracy, "sent": share * 1e6, "perplexity": 4.0})
    return runs.assign(all_tokens_accuracy=0.7, all_tokens_perplexity=2.0)


NONE = case(1, [0, 0, 0])


def test_a_change_is_paired_by_seed_and_has_its_standard_error():
    assert str(Cost.of(case(0.01, [-0.1, -0.3]), NONE)) == (
        "1.00% of the bytes, -0.20 ± 0.10 points (-0.10, -0.30)"
    )
    assert str(Cost.of(case(0.01, [0.5]), NONE)) == "1.00% of the bytes, +0.50 points"


@pytest.mark.parametrize(
    ("allowed", "expected"), [(0.1, "over 4.00%"), (0.6, "about 2.00%"), (3, "under 0.50%")]
)
def test_the_bytes_needed_lie_between_two_settings_or_are_a_bound(allowed, expected):
    curve = [case(0.01, [-1]), case(0.04, [-0.2]), case(0.005, [-2])]
    assert str(need([Cost.of(runs, NONE) for runs in curve], allowed)) == expected


@pytest.mark.parametrize(
    ("peer", "measured", "met"),
    [
        ({0.01: -0.7, 0.04: 0}, "about 2.00% / about 0.71%: 2.83", True),
        ({0.005: -0.7, 0.02: 0}, "about 1.00% / about 0.71%: 1.41", False),
        ({0.02: -1}, "over 2.00% / about 0.71%: 2.83", True),
        ({0.02: 0}, "under 2.00% / about 0.71%: 2.83", False),
    ],
)
def test_the_ratio_is_met_only_where_the_curves_show_it(tmp_path, peer, measured, met):
    runs = {"none": NONE, "nnc_1": case(0.01, [0.1, -0.1]), "nnc_0.5": case(0.005, [-0.7])}
    runs |= {f"nncodec_{share}": case(share, [change]) for share, change in peer.items()}
    ours, ratio = (found for found in analysis.compression(runs, tmp_path) if found.target)
    assert (ours.met, ours.measured[:5]) == (True, "1.00%")
    assert (ratio.measured, ratio.met) == (measured, met)


def test_the_manuals_commands_run_resume_and_redraw(tmp_path, monkeypatch, capsys):
    for scenario, _ in CASES.values():
        Draft(scenario, "case", ROOT).resolve()
    monkeypatch.chdir(tmp_path)
    short = own_config(tmp_path) | {"local-steps": 1, "evaluate-rows": 8, "score-features": False}
    cases = {
        name: Case(CASES[name].scenario | {"clients": 1, "rounds": 1, "config": short})
        for name in ("none", "nnc_0.99")
    }
    monkeypatch.setattr("reproductions.nncodec.__main__.CASES", cases)
    page = (ROOT / "docs/measurements/reproduce-nncodec.md").read_text()
    commands = re.findall(r'^make reproduce-nncodec(?: FLAGS="(.*?)")?', page, re.MULTILINE)
    assert len(commands) == 3
    for flags in commands:
        monkeypatch.setattr("sys.argv", ["nncodec", *shlex.split(flags)])
        main()
        assert "nnc_0.99" in capsys.readouterr().out

    out = tmp_path / "results/reproduce-nncodec"
    assert len(list(out.glob("*/*/summary.json"))) == 2
    # With one round, all that counts is the one update: the first model is left out.
    sent = testbed.load(out / "nnc_0.99", "transfers").set_index("direction")["payload_bytes"]
    assert analysis.read_case(out / "nnc_0.99")["sent"].tolist() == [sent["uplink"]]
    assert pd.read_csv(out / "figures/bytes-accuracy.csv")["series"].tolist() == ["nnc"]
