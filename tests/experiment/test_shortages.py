"""A full disk or too few descriptors: a clear error, status 1, and the rows so far."""

import shlex
import subprocess

import pytest

import testbed
from tests.experiment.tiny_app import write_tiny_app
from tests.support import COMMAND, Run


def on_a_small_disk(folder, size, *arguments, redirection=""):
    """The disk ends with its mount namespace, so what it held is copied to folder/kept."""
    (folder / "disk").mkdir()
    command = shlex.join([*COMMAND, *map(str, arguments), "--out=disk/out"])
    script = (
        f"mount -t tmpfs -o {size} tmpfs disk || exit 99; {command} {redirection}; "
        "status=$?; cp -r disk/out kept; exit $status"
    )
    isolated = ["unshare", "--map-root-user", "--mount", "sh", "-c", script]
    done = subprocess.run(isolated, capture_output=True, text=True, cwd=folder, timeout=280)
    return Run(folder / "kept", done.returncode, done.stdout + done.stderr)


def assert_explained(run, cause):
    assert run.status == 1, run.output
    assert cause in run.output
    assert "Traceback" not in run.output, run.output


@pytest.mark.parametrize(
    ("size", "settings", "flags", "rounds"),
    [
        ("size=4m", {"config": {"fill-in": 3}}, [], 2),
        ("size=160k", {}, [], 2),
        ("size=400k", {"config": {"values": 10_000}}, ["--pcap"], 0),
        ("size=400k", {"config": {"values": 100_000}, "rounds": 2}, [], 2),
    ],
    ids=["by-the-app", "by-the-tables", "by-a-capture", "by-the-model"],
)
def test_a_disk_that_fills_up(tmp_path, size, settings, flags, rounds):
    run = on_a_small_disk(
        tmp_path, size, "run", write_tiny_app(tmp_path, clients=2, **settings), *flags
    )

    assert_explained(run, "error: The disk is full")
    assert run.summary["status"] == "failed"
    assert run.summary["error"].startswith("The disk is full")
    numbers = [int(row["round"]) for row in run.rows("rounds")]
    assert numbers == list(range(1, max(rounds, len(numbers)) + 1))
    for table in ("rounds", "transfers", "clients"):
        assert (run.folder / f"{table}.csv").read_text().endswith("\n")
    assert not list(run.folder.glob(".*"))


@pytest.mark.parametrize("command", ["run", "sweep"])
@pytest.mark.parametrize("size", ["size=4k", "nr_inodes=1"])
def test_a_disk_that_is_full_from_the_start(tmp_path, command, size):
    run = on_a_small_disk(tmp_path, size, command, write_tiny_app(tmp_path))
    assert_explained(run, "error: The disk is full")


def test_the_commands_log_may_be_on_that_disk(tmp_path):
    file = write_tiny_app(tmp_path, clients=2, config={"fill-in": 1})
    run = on_a_small_disk(tmp_path, "size=1m", "run", file, redirection="> disk/log 2>&1")
    assert (run.status, run.summary["status"]) == (1, "failed")


def test_a_sweep_keeps_the_runs_that_had_room(tmp_path):
    file = write_tiny_app(tmp_path, clients=2, rounds=3)
    flags = ["--vary=config.fill-in=-1,1,2", "--jobs=1", "--no-run-reports"]
    run = on_a_small_disk(tmp_path, "size=4m", "sweep", file, *flags)
    assert_explained(run, "error: The disk is full")
    assert list(testbed.load(run.folder)["status"])[:2] == ["completed", "failed"]


@pytest.mark.parametrize(
    ("command", "limit"), [("run", 8), ("run", 24), ("run", 64), ("sweep", 48)]
)
def test_a_low_limit_on_open_files(tmp_path, command, limit):
    arguments = [command, write_tiny_app(tmp_path, clients=16, rounds=1), "--out", tmp_path / "out"]
    limited = ["prlimit", f"--nofile={limit}", *COMMAND, *arguments]
    done = subprocess.run(limited, capture_output=True, text=True, timeout=280)
    assert_explained(Run(tmp_path / "out", done.returncode, done.stdout + done.stderr), "ulimit -n")
