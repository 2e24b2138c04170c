"""Clients that are online only at times, and differ in their settings, on both clocks."""

import math
import statistics
from itertools import islice, pairwise

import pytest

from testbed.core.availability import Availability
from tests.support import run_testbed

APP = """
import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.client import ClientApp, NumPyClient
from flwr.server import ServerApp, ServerAppComponents, ServerConfig
from flwr.server.strategy import FedAvg

looping, client = ServerApp(), ClientApp()


@looping.main()
def main(grid, context):
    model = RecordDict({"model": ArrayRecord([np.linspace(0, 1, 5000, dtype="f4")])})
    for wanted in (1, 2, 2):
        while len(nodes := grid.get_node_ids()) < wanted:
            pass
        grid.send_and_receive([Message(model, node, "train") for node in nodes])
    grid.send_and_receive([Message(model, 1000, "train")])


@client.train()
def train(message, context):
    metrics = MetricRecord({"num-examples": 1, "steps": context.run_config["steps"]})
    model = ArrayRecord([message.content["model"].to_numpy_ndarrays()[0] ** 2])
    return Message(RecordDict({"model": model, "metrics": metrics}), reply_to=message)


class Legacy(NumPyClient):
    def get_parameters(self, config):
        return [np.zeros(3)]

    def fit(self, parameters, config):
        return parameters, 1, {}


def components(context):
    strategy = FedAvg(fraction_evaluate=0, min_fit_clients=2, min_available_clients=2)
    return ServerAppComponents(strategy=strategy, config=ServerConfig(3))


legacy_server = ServerApp(server_fn=components)
legacy_client = ClientApp(client_fn=lambda context: Legacy().to_client())
"""
PROJECT = """
[tool.flwr.app.components]
serverapp = "comings:{}"
clientapp = "comings:{}"
[tool.flwr.app.config]
steps = 5
"""


def write_app(folder, *components):
    (folder / "app").mkdir()
    (folder / "app/comings.py").write_text(APP)
    (folder / "app/pyproject.toml").write_text(PROJECT.format(*components))


def changes(written, count, client=0):
    return list(islice(Availability.model_validate(written).changes(0, client), count))


def test_windows_repeat_and_join_where_they_touch():
    assert changes([["1s", "2s"], ["2s", "3s"], ["5s"]], 5) == [1, 3, 5, math.inf, math.inf]
    nights = {"windows": [["0s", "6s"], ["22s", "24s"]], "period": "24s"}
    assert changes(nights, 6) == [0, 6, 22, 30, 46, 54]
    assert changes({"windows": [["0s", "1s"]], "period": "1s"}, 2) == [0, math.inf]
    assert changes([], 1) == [math.inf]


def test_random_times_have_their_means_from_the_start():
    written = {"mean_on": "30s", "mean_off": "10s"}
    lengths = [later - earlier for earlier, later in pairwise(changes(written, 4001))]
    means = [statistics.fmean(lengths[0::2]), statistics.fmean(lengths[1::2])]
    assert means == pytest.approx([30, 10], rel=3.3 / math.sqrt(2000))
    online = statistics.fmean(changes(written, 1, client) == [0] for client in range(2000))
    assert online == pytest.approx(0.75, abs=3.3 * math.sqrt(0.75 * 0.25 / 2000))


@pytest.mark.parametrize(("clock", "unit"), [("virtual", 60), ("real", 1)])
def test_an_app_s_own_loop_waits_and_a_client_leaves_its_work(tmp_path, clock, unit):
    write_app(tmp_path, "looping", "client")
    early = {"clients": [0], "availability": [["0s", f"{6.9 * unit}s"]], "config": {"steps": 1}}
    late = {"clients": [1], "availability": [[f"{3 * unit}s"]], "codec": {"uplink": "fp16"}}
    groups = {"early": early, "late": late}
    run = run_testbed(
        tmp_path,
        app="app",
        clock=clock,
        transport={"virtual": "ideal", "real": "tcp"}[clock],
        compute=f"{2 * unit}s",
        groups=groups,
    )
    asked = [row for row in run.rows("clients") if row["update"] != "not asked"]
    assert [(row["round"], row["client"], row["update"], row["train.steps"]) for row in asked] == [
        ("1", "0", "delivered", "1.0"),
        ("2", "0", "delivered", "1.0"),
        ("2", "1", "delivered", "5.0"),
        ("3", "0", "lost", ""),
        ("3", "1", "delivered", "5.0"),
        ("4", "0", "lost", ""),
    ]
    assert "went offline" in asked[3]["cause"] and "is offline" in asked[5]["cause"]
    assert float(asked[3]["compute_seconds"]) < 1.95 * unit
    replies = [row for row in run.rows("transfers") if row["direction"] == "uplink"]
    assert [int(row["payload_bytes"]) // 10_000 for row in replies] == [2, 2, 1, 1]
    assert sum(int(row["uplink_bytes"]) for row in asked) == run.summary["uplink"]["air_bytes"]
    if clock == "virtual":
        starts = [float(row["start"]) / unit for row in run.rows("rounds")]
        assert starts == pytest.approx([0, 3, 5, 7], abs=0.01)


def test_a_legacy_strategy_waits_for_its_minimum_only_while_more_will_come(tmp_path):
    write_app(tmp_path, "legacy_server", "legacy_client")
    groups = {"a": {"clients": [1], "availability": [["2h", "2.5h"], ["5h", "6h"]]}}
    keys = {"clock": "virtual", "transport": "ideal", "compute": "40min", "groups": groups}
    run = run_testbed(tmp_path, app="app", availability=[["1h"]], **keys)
    rounds = [(float(row["seconds"]) / 60, row["updates_delivered"]) for row in run.rows("rounds")]
    assert [(round(minutes), updates) for minutes, updates in rounds] == [
        (160, "1"),
        (180, "2"),
        (40, "1"),
    ]
