"""However a run ends, it leaves no process, namespace or socket file, and its rows can be read."""

import os
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from tests.experiment.tiny_app import write_tiny_app
from tests.support import COMMAND, Run, wait_for


def marked_processes(mark):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("TMPDIR") == str(mark):
                found.append(process)
    return found


@pytest.mark.parametrize(
    ("settings", "ending", "status", "outcome"),
    [
        ({"rounds": 3}, None, 0, "completed"),
        ({"config": {"fail-in": 3}}, None, 1, "failed"),
        ({}, signal.SIGINT, 130, "interrupted"),
        ({}, signal.SIGKILL, -signal.SIGKILL, "interrupted"),
    ],
    ids=["success", "exception", "ctrl-c", "kill-9"],
)
def test_nothing_is_left(tmp_path, settings, ending, status, outcome):
    scratch, out = tmp_path / "tmp", tmp_path / "out"
    scratch.mkdir()
    file = write_tiny_app(tmp_path, compute="50ms", **settings)
    interfaces = set(psutil.net_if_addrs())
    command = subprocess.Popen(
        [*COMMAND, "run", file, "--out", out],
        env=os.environ | {"TMPDIR": str(scratch)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
    )
    run = Run(out, status, "")
    if ending:
        wait_for(lambda: (out / "rounds.csv").exists() and len(run.rows("rounds")) >= 2)
        assert len(marked_processes(scratch)) >= 9
        os.killpg(command.pid, ending)
    output, _ = command.communicate()

    assert command.returncode == status, output
    if ending == signal.SIGKILL:
        wait_for(lambda: not marked_processes(scratch))
    # The namespaces have no names, so they end with the last process that holds them.
    assert not marked_processes(scratch)
    assert not [file for file in tmp_path.rglob("*") if file.is_socket()]
    assert set(psutil.net_if_addrs()) == interfaces
    assert [row["round"] for row in run.rows("rounds")][:2] == ["1", "2"]
    assert run.summary["status"] == outcome
    assert ("the app's own fault" in output) == (outcome == "failed")
