"""A run that is cut short waits for no process, and keeps its model.

A stopped process never answers, so a run that waited for one would hang for good: the tests take
away the limits that a whole run has, and do not time anything.
"""

import math
import os
import signal
import threading

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file

from testbed.core.channel import Channel, ChannelClosed
from testbed.core.events.learning import RoundStarting
from testbed.core.events.run import Failed, RunStarted
from testbed.experiment import orchestrator
from testbed.experiment.interrupts import watchdog
from testbed.experiment.run import execute
from testbed.flower.model import sha256_of
from testbed.runtime import namespaces
from testbed.scenario import read
from tests.experiment.tiny_app import write_tiny_app
from tests.support import Run, call_testbed


class AtEvent:
    def __init__(self, is_wanted, act):
        self.is_wanted, self.act = is_wanted, act

    def handle(self, event):
        if self.is_wanted(event):
            self.act()


def in_round_3(event):
    return isinstance(event, RoundStarting) and event.round == 3


def processes_of_the_run():
    children = psutil.Process().children()
    (host,) = (child for child in children if child.name() == "testbed-host")
    return [host, *host.children(recursive=True)]


@pytest.mark.parametrize(
    ("stopped", "moment", "clients"),
    [
        ("modem", in_round_3, 12),
        ("", in_round_3, 2),
        # More orders than its socket holds, so the orchestrator blocks as it writes them.
        ("testbed-host", lambda event: isinstance(event, RunStarted), 200),
    ],
    ids=["modems", "every-process", "host-at-the-start"],
)
def test_ctrl_c_waits_for_no_process(tmp_path, monkeypatch, stopped, moment, clients):
    monkeypatch.setattr(orchestrator, "_CLOSING_SECONDS", math.inf)
    monkeypatch.setattr(namespaces, "_CLEAN_UP_SECONDS", math.inf)
    scenario = read(write_tiny_app(tmp_path, clients=clients)).resolve()
    stop, started = threading.Event(), []

    def freeze():
        started.extend(processes_of_the_run())
        frozen = [process for process in started if stopped in process.name()]
        assert frozen
        for process in frozen:
            process.suspend()
        stop.set()

    ended = execute(scenario, tmp_path / "out", [AtEvent(moment, freeze)], stop=stop)

    run = Run(tmp_path / "out", 0, "")
    assert ended.status == run.summary["status"] == "interrupted"
    assert len(run.rows("rounds")) == (2 if moment is in_round_3 else 0)
    left = [process for process in started if process.is_running()]
    assert {process.status() for process in left} <= {psutil.STATUS_ZOMBIE}


def test_the_watchdog_frees_a_blocked_write():
    near, _far = Channel.pair()
    with watchdog(lambda: True, near.shut_down), pytest.raises(ChannelClosed):
        near.send(Failed("x" * 10**7))


@pytest.mark.parametrize("ending", ["ctrl-c", "the-app-raises", "a-modem-dies"])
def test_the_latest_model_is_kept(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(orchestrator, "_STOPPING_SECONDS", 60)  # However busy this machine is.
    config = {"fail-in": 2} if ending == "the-app-raises" else {}
    scenario = read(write_tiny_app(tmp_path, clients=2, compute="1s", config=config)).resolve()
    stop = threading.Event()

    def end():
        if ending == "ctrl-c":
            stop.set()
        elif ending == "a-modem-dies":
            (modem,) = (each for each in processes_of_the_run() if each.name() == "server-modem")
            os.kill(modem.pid, signal.SIGKILL)

    ended = execute(scenario, tmp_path / "out", [AtEvent(in_round_3, end)], stop=stop)

    assert ended.status == ("interrupted" if ending == "ctrl-c" else "failed")
    model = load_file(tmp_path / "out/model.safetensors")
    assert np.array_equal(*model.values(), np.full(9, 2.5))
    assert Run(tmp_path / "out", 0, "").summary["model_sha256"] == sha256_of(model)


def test_neither_the_folder_nor_the_error_need_be_utf_8(tmp_path):
    file, out = write_tiny_app(tmp_path, clients=2, config={"fail-in": 1}), tmp_path / "caf\udce9"
    code = tmp_path / "app/tiny.py"
    code.write_text(code.read_text().replace('"the app\'s own fault"', "os.getcwd()"))
    done = call_testbed("run", file, "--out", out)
    error = f"ArithmeticError: {tmp_path}/caf\\udce9/work"
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, f"error: {error}")
    assert Run(out, 1, "").summary["error"] == error
    assert (out / "model.safetensors").exists()
