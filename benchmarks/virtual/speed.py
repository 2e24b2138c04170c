"""Whole runs on the virtual clock. TESTBED_BENCH_ROUNDS=N shortens each, to try a part."""

import os
import subprocess
import sys
import venv
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from benchmarks.table import Result
from benchmarks.virtual.measure import measure, run

APP = Path(__file__).with_name("app")
LOSSY_LTE = {"profile": "lte", "loss": 0.1}
JOB = {"app": APP, "clock": "virtual", "link": LOSSY_LTE}
# Flower pins a release of Ray that is not ours.
FLOWER_ENVIRONMENT = Path(os.environ.get("TESTBED_BENCH_FLOWER", "build/flower-simulation"))
# Ray gets a network with nothing but loopback, and none of its processes outlives the run.
_ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]
# Without that file it asks cloud metadata services where it is, even with usage stats off.
_START = """ip link set lo up && mount -t tmpfs tmpfs /mnt &&
echo 'max_workers: 1' >/mnt/ray_bootstrap_config.yaml && exec "$@" """


def _rounds(whole: int) -> int:
    return int(os.environ.get("TESTBED_BENCH_ROUNDS", whole))


def flower(folder: Path) -> Iterator[Result]:
    """1,000 clients, 10 a round. The better of two whole commands each; about 80 s."""
    python, rounds = _flower_python(), _rounds(50)
    command = [
        *_ISOLATED,
        "sh",
        "-c",
        _START,
        "sh",
        python,
        APP / "on_flower.py",
        1000,
        rounds,
        10,
        64,
    ]
    settings = {"HOME": "/mnt", "RAY_TMPDIR": "/mnt", "RAY_USAGE_STATS_ENABLED": "0"}
    settings["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # It then seeks no address but loopback.
    theirs = min(measure(command, folder / f"flower-{n}", **settings).seconds for n in range(2))
    assert "All rounds are done." in (folder / "flower-1" / "log").read_text()
    for transport, target in (("fountain", 2), ("ideal", 3)):
        job = JOB | {"clients": 1000, "rounds": rounds, "transport": transport}
        ours = min(run(folder / f"{transport}-{n}", **job)[0].seconds for n in range(2))
        measured = f"{theirs / ours:.2f} times as fast: {ours:.1f} s against {theirs:.1f} s"
        yield Result(
            f"{transport} beside Flower's engine",
            measured,
            f"{target} times",
            theirs >= target * ours,
        )


def digits(folder: Path) -> Iterator[Result]:
    """100 clients, 10 a round, on a 200 kbit/s uplink. About 3 minutes."""
    rounds = _rounds(200)
    command = [sys.executable, "-m", "benchmarks.virtual.bare_digits", 100, 10, rounds]
    bare = measure(command, folder / "bare")
    job = {"app": "digits", "clock": "virtual", "clients": 100, "rounds": rounds, "compute": "3s"}
    link, config = {"uplink": {"rate": "200kbit"}}, {"fraction-train": 0.1}
    cost, summary = run(folder / "fountain", **job, link=link, config=config)
    ratio = cost.seconds / bare.seconds
    measured = f"{ratio:.2f} times {bare.seconds:.0f} s on one core"
    measured += f" (in CPU time {cost.cpu_seconds / bare.cpu_seconds:.2f})"
    yield Result("digits beside its bare training", measured, "1.5 times", ratio <= 1.5)
    measured = f"{cost.seconds:.0f} s for {summary['seconds'] / 60:.0f} simulated minutes"
    yield Result("digits, whole command", measured, "120 s", cost.seconds < 120)


def population(folder: Path) -> Iterator[Result]:
    """100 clients a round, with a model of 200 KB. About 5 minutes."""
    job = JOB | {"config": {"sampled": 100}, "compute": "1s"}
    cost, _ = run(folder / "nnc", True, **job, clients=10_000, rounds=_rounds(50), codec="nnc")
    measured = f"{cost.peak_bytes / 2**30:.2f} GiB, {cost.seconds:.0f} s"
    yield Result("10,000 clients with nnc", measured, "4 GiB", cost.peak_bytes < 4 * 2**30)
    # Without a codec and packets, little else is left that could hide the cost of idle clients.
    seconds = {}
    for clients in (100, 10_000):
        few, many = (
            run(folder / f"{clients}-{n}", **job, clients=clients, rounds=n, transport="ideal")[0]
            for n in (1, 1 + _rounds(30))
        )
        seconds[clients] = few.cpu_seconds, (many.cpu_seconds - few.cpu_seconds) / _rounds(30)
    (start, alone), (long_start, among_idle) = seconds.values()
    measured = (
        f"{among_idle:.3f} s of CPU against {alone:.3f} s; to start, {long_start - start:+.1f} s"
    )
    yield Result(
        "a round among 9,900 idle clients", measured, "within 10%", among_idle <= 1.1 * alone
    )


def large(folder: Path) -> Iterator[Result]:
    """10 clients with a model of 45 MB over `ideal`. About 30 s."""
    note = folder / "network-seconds"
    config = {"hidden": 14_150, "network-note": note}
    cost, _ = run(folder, **JOB, clients=10, rounds=_rounds(3), transport="ideal", config=config)
    transfers = pd.read_csv(folder / "out" / "transfers.csv")
    assert transfers["payload_bytes"].min() > 44.9e6
    share = float(note.read_text()) / cost.cpu_seconds
    measured = f"{share:.2%} of {cost.cpu_seconds:.1f} s"
    yield Result("the network's CPU time with 45 MB", measured, "5%", share < 0.05)


def _flower_python() -> Path:
    python = FLOWER_ENVIRONMENT.absolute() / "bin" / "python"
    if not python.exists():
        venv.create(FLOWER_ENVIRONMENT, with_pip=True)
    pins = [f"flwr[simulation]=={version('flwr')}", f"numpy=={version('numpy')}"]
    subprocess.run(
        [python, "-m", "pip", "install", "-q", "--disable-pip-version-check", *pins], check=True
    )
    return python
