"""Memory and emulator time of three rounds of `digits`, from 16 to 128 clients."""

import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.table import Result
from testbed.core.events import Event
from testbed.core.events.learning import RoundEnded, RoundStarting
from testbed.core.events.link import LinkCounters
from testbed.experiment.run import execute
from testbed.results.fidelity import Fidelity
from testbed.scenario import Draft

CLIENTS = (16, 32, 64, 128)
ROUNDS = 3
LINEAR = 1.15
"""How much more each client may cost among the most clients than among the fewest."""


class Meter:
    """A sink that takes the air's CPU time, and the highest PSS of the run's processes."""

    def __init__(self) -> None:
        self.peak_bytes = self.packets = self.updates = 0
        self.fidelity = Fidelity()
        self.done = threading.Event()
        self._air_times: list[float] = []

    @property
    def air_seconds(self) -> float:
        return self._air_times[-1] - self._air_times[0]

    def handle(self, event: Event) -> None:
        match event:
            case RoundStarting(round=1):
                self._read_air_time()
            case RoundEnded():
                self.updates += event.updates_delivered
                if event.round == ROUNDS:
                    self._read_air_time()
                    self._read_memory()
                    self.done.set()
            case LinkCounters():
                self.packets = event.uplink.packets + event.downlink.packets

    def sample_memory(self) -> None:
        """Runs until the last round ends. Reading PSS is slow, so it rests most of the time."""
        rest = 0.0
        while not self.done.wait(rest):
            began = time.thread_time()
            self._read_memory()
            rest = max(10 * (time.thread_time() - began), 0.2)

    def _read_memory(self) -> None:
        total = 0
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
        if not self.done.is_set():  # As processes end, the others' shares grow.
            self.peak_bytes = max(self.peak_bytes, total)

    def _read_air_time(self) -> None:
        (air,) = (one for one in psutil.Process().children(recursive=True) if one.name() == "air")
        self._air_times.append(int(Path(f"/proc/{air.pid}/schedstat").read_text().split()[0]) / 1e9)


def _run(clients: int, folder: Path, **link: object) -> Meter:
    meter = Meter()
    sampler = threading.Thread(target=meter.sample_memory)
    written = {"app": "digits", "clients": clients, "rounds": ROUNDS, "link": link}
    settings = Draft(written, "the benchmark", Path()).resolve()
    sampler.start()
    try:
        ended = execute(settings, folder, [meter, meter.fidelity])
    finally:
        meter.done.set()
        sampler.join()
    if ended.status != "completed" or meter.updates != ROUNDS * clients:
        raise RuntimeError(f"{clients} clients delivered {meter.updates} updates. {ended.error}")
    return meter


def growth(folder: Path) -> Iterator[Result]:
    meters = {}
    for clients in CLIENTS:
        meter = meters[clients] = _run(clients, folder / str(clients))
        text = (
            f"{meter.peak_bytes / 2**30:.2f} GiB, emulator {meter.air_seconds:.3f} s "
            f"for {meter.packets} packets"
        )
        judged = ("under 6 GiB", meter.peak_bytes < 6 * 2**30) if clients == 128 else ()
        yield Result(f"{clients} clients", text, *judged)
        for note in meter.fidelity.verdict()["notes"]:
            yield Result("  fidelity", note)
    slow = _run(CLIENTS[-1], folder / "slow", rate="2Mbit", loss=0.1).peak_bytes / 2**30
    check = f"{CLIENTS[-1]} clients at 2 Mbit/s and 10% loss"
    yield Result(check, f"{slow:.2f} GiB", "under 6 GiB", slow < 6)
    fewest, most = meters[CLIENTS[0]], meters[CLIENTS[-1]]
    times = CLIENTS[-1] / CLIENTS[0]
    for what, factor in (
        ("memory", most.peak_bytes / fewest.peak_bytes),
        ("emulator time", most.air_seconds / fewest.air_seconds),
    ):
        check = f"{what} for {times:g} times the clients"
        yield Result(check, f"{factor:.1f} times", "linear", factor <= LINEAR * times)
