"""The pool, with real processes."""

import os
import subprocess
import sys
from concurrent.futures import CancelledError
from contextlib import closing, suppress

import psutil
import pytest

from testbed.driver.virtual.pool import WorkerDied, WorkerPool
from tests.support import wait_for

HANDLER = """
import ctypes, os, subprocess, time

def start(argument):
    if argument == b"broken":
        raise ImportError("no such app")

    def handle(job):
        if job.startswith(b"!"):
            return str(eval(job[1:].decode())).encode()
        return argument + job[::-1]
    return handle

def spin_with_a_helper(file):
    helper = subprocess.Popen(["sleep", "600"])
    with open(file, "w") as out:
        print(os.getpid(), helper.pid, file=out)
    ctypes.PyDLL(None).sleep(600)  # It keeps the GIL.
"""


@pytest.fixture
def pool_of(tmp_path, monkeypatch):
    (tmp_path / "handler.py").write_text(HANDLER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    return lambda workers, argument=b">": closing(
        WorkerPool("handler:start", argument, workers, tmp_path / "logs")
    )


def spinning_processes(file):
    wait_for(lambda: file.exists() and file.read_text())
    return [psutil.Process(int(pid)) for pid in file.read_text().split()]


def have_ended(processes):
    def has_ended(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    return all(map(has_ended, processes))


def test_each_job_gets_its_own_result_whatever_its_size(pool_of):
    jobs = [b"", b"-" + os.urandom(20_000_000), *(b"job %d" % n for n in range(200))]
    with pool_of(3) as pool:
        futures = [pool.submit(job) for job in jobs]
        assert [future.result(60) for future in futures] == [b">" + job[::-1] for job in jobs]


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (b"!os._exit(7)", "exit status 7"),
        (b"!os.kill(os.getpid(), 9)", "Killed"),
        (b"!1 / 0", "exit status 1"),
        (b"!os._exit(3) if os.fork() else time.sleep(600)", "exit status 3"),
    ],
)
def test_a_worker_that_dies_costs_one_job(pool_of, job, words):
    with pool_of(1) as pool:
        fatal, following = pool.submit(job), pool.submit(b"ab")
        with pytest.raises(WorkerDied, match=words):
            fatal.result(60)
        assert following.result(60) == b">ba"


def test_a_worker_that_cannot_start_fails_jobs_and_logs_why(pool_of, tmp_path):
    with pool_of(1, b"broken") as pool:
        for future in [pool.submit(b"a"), pool.submit(b"b")]:
            assert isinstance(future.exception(60), WorkerDied)
    assert "no such app" in (tmp_path / "logs/worker-0.log").read_text()


def test_a_job_is_killed_whether_it_runs_or_waits(pool_of, tmp_path):
    with pool_of(1) as pool:
        running = pool.submit(b"!spin_with_a_helper(%r)" % str(tmp_path / "pids"))
        waiting, following = pool.submit(b"!os._exit(1)"), pool.submit(b"ab")
        processes = spinning_processes(tmp_path / "pids")
        pool.kill(waiting)
        pool.kill(running)
        assert isinstance(running.exception(60), WorkerDied)
        with pytest.raises(CancelledError):
            waiting.result()
        assert following.result(60) == b">ba"
        wait_for(lambda: have_ended(processes))


def test_closing_ends_the_workers_and_leaves_no_future_open(pool_of, tmp_path):
    with pool_of(1) as pool:
        futures = [pool.submit(b"!spin_with_a_helper(%r)" % str(tmp_path / "pids"))]
        futures.append(pool.submit(b"ab"))
        processes = spinning_processes(tmp_path / "pids")
    wait_for(lambda: have_ended(processes) and all(future.done() for future in futures))


def test_workers_and_their_helpers_end_with_a_parent_that_is_killed(pool_of, tmp_path):
    code = f"""
from testbed.driver.virtual.pool import WorkerPool
pool = WorkerPool("handler:start", b"", 1, {str(tmp_path)!r})
pool.submit(b"!spin_with_a_helper({str(tmp_path / "pids")!r})").result()
"""
    with subprocess.Popen([sys.executable, "-c", code]) as parent:
        try:
            processes = spinning_processes(tmp_path / "pids")
        finally:
            parent.kill()
    wait_for(lambda: have_ended(processes))


def test_the_visible_gpus_are_dealt_out(pool_of, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5")
    job, seen = b"!time.sleep(0.05) or (os.getpid(), os.environ['CUDA_VISIBLE_DEVICES'])", set()
    with pool_of(3) as pool:
        while len(seen) < 3:
            seen |= {future.result(60) for future in [pool.submit(job) for _ in range(3)]}
    assert sorted(result[-3:-2] for result in seen) == [b"2", b"2", b"5"]
