"""Each part varies one thing. A round is the median from round 2 on, with round 1 in brackets."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from safetensors.numpy import save_file

import testbed
from benchmarks.deployment.app.job import first_model
from benchmarks.deployment.systems import Stock
from benchmarks.interfaces.watch import COMMAND, Model, Run, run, watch
from benchmarks.table import Result
from testbed.runtime import docker

SMALL = Model("10 KB", 10_000, 4)
MEDIUM = Model("1 MB", 1_000_000, 20)
LARGE = Model("130 MB", 130_000_000, 80)
MANY = Model("2,000 tensors", 512_000, 2000)
MODELS = (SMALL, MEDIUM, MANY, LARGE)
TENTHS = {LARGE: Model("13 MB", 13_000_000, 8), MANY: Model("200 tensors", 51_200, 200)}
LINEAR = 1.15
"""How much faster than the job its costs may seem to grow, as single timings vary."""


def _growth(label: str, small: Run, large: Run, times: float) -> Result:
    rounds = large.later_round / small.later_round
    memory = large.whole.megabytes / small.whole.megabytes
    measured = f"a round {rounds:.1f} times, memory {memory:.1f} times"
    return Result(label, measured, f"{times:g} times", max(rounds, memory) <= LINEAR * times)


def models(folder: Path) -> Iterator[Result]:
    for codec in ("none", "nnc"):
        runs = {}
        for model in (*MODELS, *TENTHS.values()):
            runs[model] = run(folder / codec / model.label, model, {"codec": codec})
            yield Result(f"command, {model.label}, {codec}", str(runs[model]))
        for model, tenth in TENTHS.items():
            yield _growth(f"{tenth.label} to {model.label}, {codec}", runs[tenth], runs[model], 10)
    for model in MODELS:
        measured = run(folder / "python" / model.label, model, {}, from_python=True)
        yield Result(f"Python, {model.label}, none", str(measured))


def clients(folder: Path) -> Iterator[Result]:
    for transport in ("fountain", "tcp"):
        runs = {}
        for count in (1, 13, 128):
            settings = {"clients": count, "transport": transport, "link": {}}
            runs[count] = run(folder / f"{transport}-{count}", MEDIUM, settings)
            yield Result(f"{count} clients, 1 MB, {transport}", str(runs[count]))
        yield _growth(f"13 to 128 clients, {transport}", runs[13], runs[128], round(128 / 13, 1))


def links(folder: Path) -> Iterator[Result]:
    for model, rate, delay in (
        (SMALL, 64e3, 0),
        (SMALL, 64e3, 0.3),
        (MEDIUM, 10e6, 0.3),
        (MEDIUM, 500e6, 0.3),
        (TENTHS[LARGE], 500e6, 0.3),
    ):
        label = f"{model.label}, {rate / 1e6:g} Mbit/s, {delay * 1e3:g} ms"
        floor = 2 * (8 * model.bytes / rate + delay)
        for transport in ("fountain", "tcp"):
            link = {"rate": f"{rate / 1e3:g}kbit", "delay": f"{delay}s"}
            name = f"{transport}-{model.bytes}-{rate:g}-{delay}"
            measured = run(folder / name, model, {"link": link, "transport": transport})
            yield Result(f"{label}, {transport}", f"{measured}; floor {floor:.2f} s")


def files(folder: Path) -> Iterator[Result]:
    folder.mkdir(parents=True)
    testbed.decode(testbed.encode({"warm": first_model(SMALL.config)[0]}))
    yield Result("testbed --help", str(watch(*COMMAND, "--help")))
    yield Result("testbed validate", str(watch(*COMMAND, "validate", "quickstart")))
    for model in MODELS:
        update = {str(number): array for number, array in enumerate(first_model(model.config))}
        plain, coded, restored = (folder / name for name in ("a.safetensors", "b", "c.safetensors"))
        save_file(update, plain)
        encode = watch(*COMMAND, "codec", "encode", plain, coded)
        decode = watch(*COMMAND, "codec", "decode", coded, restored)
        yield Result(f"codec command, {model.label}", f"encode {encode}; decode {decode}")
        for file in (plain, coded, restored):
            file.unlink()
        began, stream, encoded = time.monotonic(), testbed.encode(update), time.monotonic()
        testbed.decode(stream)
        seconds = f"encode {encoded - began:.3f} s; decode {time.monotonic() - encoded:.3f} s"
        yield Result(f"codec in Python, {model.label}", seconds)


def mod(folder: Path) -> Iterator[Result]:
    """A stock round is mostly polling, so the job times the mod itself."""
    for model in MODELS:
        here = folder / model.label
        config = model.config | {"clients": 1, "num-server-rounds": 3, "mod": "nnc"}
        with Stock(here, config) as deployment:
            deployment.wait_until((here / "final.npy").exists)
        (here / "final.npy").unlink()
        shutil.rmtree(here / "client-0")
        label, notes = f"stock Flower, {model.label}", (here / "mod").read_text().split()
        if "refused" in notes:
            yield Result(label, "the mod refused a request", met=False)
        else:
            first, *later = map(float, notes)
            yield Result(label, f"the mod adds {median(later):.2f} s ({first:.2f})")


def containers(folder: Path) -> Iterator[Result]:
    if reason := docker.unsupported_reason():
        yield Result("containers", f"skipped: {reason}")
        return
    run(folder / "image", SMALL, {"runtime": "docker"})
    for model, count in (*((model, 2) for model in MODELS), (MEDIUM, 13)):
        settings = {"runtime": "docker", "emulator": "userspace", "clients": count}
        measured = run(folder / f"{model.label}-{count}", model, settings)
        yield Result(f"containers, {model.label}, {count} clients", str(measured))
