"""Edges as nodes of their own, on real sockets."""

import os
import signal
import subprocess

from tests.edges.hierarchy import (
    APP,
    CLIENTS,
    MEMBERS,
    assert_close,
    fed_avg,
    groups,
    model_of,
    run_edges,
)
from tests.experiment.test_clean_up import marked_processes
from tests.support import COMMAND, Run, wait_for, write_scenario

NORTH, SOUTH = MEMBERS.values()


def test_one_edge_round_is_flat_fedavg_over_any_transports(tmp_path):
    north = {"backhaul": {"transport": "tcp", "delay": "2ms"}}
    south = {"backhaul": {"loss": "10%"}, "faults": {"restart": 2}}
    keys = {"transport": "broadcast", "link": {"loss": "10%"}, "config": {"size": 2000}}
    run = run_edges(tmp_path, north, south, clock="real", **keys)
    assert_close(model_of(run), fed_avg([range(CLIENTS)] * 3, size=2000))
    assert {"edge-0", "edge-1"} < {log.stem for log in (run.folder / "logs").iterdir()}
    assert run.summary["backhaul"]["uplink"]["dropped"] > 0


def test_a_killed_edge_costs_its_clients_updates_and_nothing_is_left(tmp_path):
    scratch, run = tmp_path / "tmp", Run(tmp_path / "out", 0, "")
    scratch.mkdir()
    edges = groups({"rounds": 2}, {"aggregate": "store"})
    file = write_scenario(
        tmp_path, app=APP, clients=CLIENTS, rounds=1000, compute="200ms", groups=edges
    )
    command = subprocess.Popen(
        [*COMMAND, "run", file, "--out", run.folder],
        env=os.environ | {"TMPDIR": str(scratch)},
        stdout=subprocess.DEVNULL,
    )

    def delivered():
        rows = run.rows("rounds") if (run.folder / "rounds.csv").exists() else []
        assert command.poll() is None
        return [int(row["updates_delivered"]) for row in rows]

    try:
        wait_for(delivered)
        (edge,) = (each for each in marked_processes(scratch) if each.name() == "edge-0")
        edge.kill()
        wait_for(lambda: any("killed" in row["cause"] for row in run.rows("edges")))
        last = len(delivered()) + 1
        wait_for(lambda: len(delivered()) > last)
        assert delivered()[last] == CLIENTS
        # It may have died between its update and its evaluation.
        assert set(delivered()) <= {CLIENTS, CLIENTS - len(NORTH)}
        missed = {int(row["client"]) for row in run.rows("clients") if row["cause"]}
        assert missed == set(NORTH)
    finally:
        command.send_signal(signal.SIGKILL)
        command.wait()
    wait_for(lambda: not marked_processes(scratch))
    assert not [file for file in tmp_path.rglob("*") if file.is_socket()]
