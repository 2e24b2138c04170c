"""Apps that lead their own rounds: a plain loop, and an asynchronous strategy."""

import json

import pytest
from safetensors.numpy import load_file


@pytest.fixture(scope="module")
def plain(run_app):
    return run_app(
        "loops",
        config={"style": "plain"},
        groups={"shaky": {"clients": [1], "faults": {"crash": 2, "restart": 3}}},
    )


def test_each_training_exchange_is_a_round_with_the_mean_of_its_replies(plain):
    rounds = plain.rows("rounds")
    assert [row["updates_delivered"] for row in rounds] == ["2", "1", "2"]
    assert [float(row["train.loss"]) for row in rounds] == pytest.approx([2 / 3, 0, 2 / 3])


def test_clients_have_their_config_state_mods_and_lifespans(plain):
    answers = json.loads((plain.folder / "work" / "answers.json").read_text())
    common = {
        "num-partitions": 2,
        "style": "plain",
        "own_id": True,
        "group": "last",
        "passed": True,
    }
    assert [answer.pop("partition-id") for answer in answers] == [0, 0, 1, 1]
    counts = [answer.pop("messages") for answer in answers]
    assert counts[:2] == [4, 5]
    assert counts[2:] == [2, 3], "a restarted client has lost its state"
    assert answers == [common] * 4


def test_prints_and_files_are_kept(plain):
    assert (plain.folder / "logs" / "client-1.log").read_text().count("training partition 1") == 2
    assert (plain.folder / "work" / "never-closed.txt").read_text() == "the lifespan ended"


def test_a_model_that_lacks_the_last_updates_is_called_so(plain):
    assert load_file(plain.folder / "model.safetensors")["0"][0] == 2.5
    assert "without the last updates" in " ".join(plain.summary["notices"])


def test_an_asynchronous_strategy_does_not_wait_for_a_slow_client(run_app):
    groups = {"slow": {"clients": [1], "compute": "1h"}}
    run = run_app("loops", groups=groups)
    assert run.summary["updates"] == {"expected": 6, "delivered": 5, "unfinished": 1}
    assert run.summary["metrics"]["server.value"] == 5.5
    assert run.summary["metrics"]["server.pair.1"] == 2
    assert load_file(run.folder / "model.safetensors")["0"][0] == 5.5
