"""Speed beside the tuned peer by CPU time, threads, memory, and the time to the first message.

Our encoder is given an error and must find its step. The peer is told the step.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean
from typing import TypeVar

import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.codec import made_up
from benchmarks.codec.peer import NNCodec
from benchmarks.table import Result, show
from testbed.codec import api
from testbed.codec.base import Context, Floats
from testbed.codec.measure import relative_error
from testbed.codec.nnc import Nnc

T = TypeVar("T")
_SECONDS_A_FIGURE = 0.5
_WARM_UP = "from testbed.codec.nnc import Nnc; Nnc(Nnc.Options()).warm_up()"


def speed(folder: Path) -> Iterator[Result]:
    # The process that measures memory imports this module, and must not load torch.
    from benchmarks.codec import size, updates

    inputs = updates.public() | updates.held_out()
    inputs |= {"2,000 tiny tensors": made_up.tiny_tensors(), "32M Llama": made_up.large_llama()}
    Nnc(Nnc.Options()).warm_up()
    with threadpool_limits(1):
        rows = {name: _race(update, size.qp_of_rms(update) - 3) for name, update in inputs.items()}
    table = pd.DataFrame.from_dict(rows, orient="index")
    show("speed", table, folder)
    for work, target in (("encode", 5), ("decode", 1)):
        times = table[f"{work} times"]
        measured = f"{geometric_mean(times):.1f} ({times.min():.1f} to {times.max():.1f})"
        yield Result(f"{work}, times the peer", measured, f">= {target}", times.min() >= target)


def small(_: Path) -> Iterator[Result]:
    """28,000 values, where the work around the coding loop counts most."""
    from benchmarks.codec import size, updates

    for name, update in updates.public().items():
        if name.startswith("cnn"):
            with threadpool_limits(1):
                races = [_race(update, size.qp_of_rms(update) - 3) for _ in range(2)]
            times = max(r["encode"] for r in races) / max(r["peer encode"] for r in races)
            yield Result(f"{name}: encode, times the peer", f"{times:.1f}", ">= 6", times >= 6)


def threads(_: Path) -> Iterator[Result]:
    Nnc(Nnc.Options()).warm_up()
    update, streams = made_up.large_llama(), set()
    for count in (1, 2):
        with threadpool_limits(count):
            start, cpu = time.perf_counter(), time.process_time()
            streams.add(api.encode(update))
            seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
        target = ("<= 1.5 s", seconds <= 1.5) if count == 2 else ()
        measured = f"{seconds:.2f} s, {cpu:.2f} s of CPU"
        yield Result(f"32M Llama: encode, threads: {count}", measured, *target)
    yield Result("32M Llama: distinct streams", str(len(streams)), "1", len(streams) == 1)


def footprint(_: Path) -> Iterator[Result]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        times = pool.submit(_peak_memory).result()
    yield Result("32M Llama: memory, itself included", f"{times:.1f} times", "< 4", times < 4)
    with tempfile.TemporaryDirectory() as cache:
        for state in ("cold", "cached"):
            start = time.perf_counter()
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            subprocess.run([sys.executable, "-c", _WARM_UP], env=environment, check=True)
            yield Result(f"start and warm-up, {state}", f"{time.perf_counter() - start:.1f} s")


def _race(update: dict[str, Floats], qp: int) -> dict[str, float]:
    """Millions of values a second, at the error that the peer's step gives."""
    millions = sum(array.size for array in update.values()) / 1e6
    shapes = {name: array.shape for name, array in update.items()}
    peer = NNCodec(NNCodec.Options(qp=qp))
    peer.warm_up()
    peer_encode, theirs = _best_time(lambda: peer.compress(update))
    peer_decode, decoded = _best_time(lambda: peer.decode(memoryview(theirs), shapes, Context()))
    error = relative_error(update, decoded)
    encode, ours = _best_time(lambda: api.encode(update, error=error))
    decode, _ = _best_time(lambda: api.decode(ours))
    return {
        "error": error,
        "bytes over the peer's": len(ours) / len(theirs),
        "encode": millions / encode,
        "peer encode": millions / peer_encode,
        "encode times": peer_encode / encode,
        "decode": millions / decode,
        "peer decode": millions / peer_decode,
        "decode times": peer_decode / decode,
    }


def _best_time(work: Callable[[], T]) -> tuple[float, T]:
    seconds: list[float] = []
    while sum(seconds) < _SECONDS_A_FIGURE:
        start = time.process_time()
        result = work()
        seconds.append(time.process_time() - start)
    return min(seconds), result


def _peak_memory() -> float:
    """The most that encoding and decoding hold, over the update's size, libraries aside."""
    Nnc(Nnc.Options()).warm_up()
    before = _resident("VmRSS")
    update = made_up.large_llama()
    api.decode(api.encode(update, error=0.1))
    return (_resident("VmHWM") - before) / sum(array.nbytes for array in update.values())


def _resident(key: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition(f"{key}:")[2].split()[0])
