"""The three sweeps behind the figures."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

import testbed
from reproductions.sweeps import require_complete

TRANSPORTS = ("tcp", "arq", "fountain-stop", "fountain", "broadcast")
MODEL_BYTES = 27_720 * 4  # The paper's CNN, as `digits` builds it, in float32.
# The paper names no rate, delay or time-out.
SCENARIO = {
    "app": "payload",
    "config": {"bytes": MODEL_BYTES},
    "round_timeout": "15s",
    "link": {"rate": "20Mbit", "delay": "2ms"},
}
FULL_ROUNDS = FULL_REPEATS = 10

_TCP_STALLS_FROM = 0.4
_STALLED_RUNS_AT_ONCE = 18


@dataclass(frozen=True)
class Study:
    name: str
    losses: list[float]
    clients: list[int]
    quick_rounds: int
    quick_repeats: int
    transports: tuple[str, ...] = TRANSPORTS
    cases: dict[str, dict[str, Any]] = field(default_factory=dict)

    def run(self, out: Path, full: bool) -> None:
        def sweep(losses: list[float], transports: tuple[str, ...], jobs: int | None) -> None:
            testbed.sweep(
                SCENARIO,
                {"rounds": FULL_ROUNDS if full else self.quick_rounds},
                loss=losses,
                vary={"transport": transports, "clients": self.clients},
                cases=self.cases,
                repeats=FULL_REPEATS if full else self.quick_repeats,
                jobs=jobs,
                out=out / self.name,
                run_reports=False,
            )

        # These runs wait on the kernel's timers and use next to no CPU, so they can share the
        # machine. The whole grid then finds them done.
        if not (out / self.name).exists():
            stalling = [loss for loss in self.losses if loss >= _TCP_STALLS_FROM]
            sweep(stalling, ("tcp",), _STALLED_RUNS_AT_ONCE)
        sweep(self.losses, self.transports, None)

    def rounds(self, out: Path) -> pd.DataFrame:
        """A row a round, with the mean time of its downloads and of its uploads."""
        folder = out / self.name
        require_complete(folder)
        transfers = testbed.load(folder, "transfers")
        # A transfer that timed out counts with the time that it was given.
        transfers["waited"] = transfers["end"] - transfers["start"]
        waited = transfers.pivot_table("waited", ["folder", "round"], "direction")
        rounds = testbed.load(folder, "rounds").join(waited, on=["folder", "round"])
        rounds["packets"] = rounds["gnb_packets"] + rounds["ue_packets"]
        return rounds.rename(columns={"link.loss": "loss"})


LOSS = Study("loss", [step / 10 for step in range(1, 10)], [4], quick_rounds=2, quick_repeats=3)
CLIENTS = Study("clients", [0.1, 0.5, 0.9], [1, 2, 4, 8, 16], quick_rounds=2, quick_repeats=1)
# The paper's round goes one way, so a side's count holds no acknowledgements of the other's data.
ONE_WAY = Study(
    "one-way",
    [0.1, 0.9],
    [1],
    quick_rounds=2,
    quick_repeats=3,
    transports=TRANSPORTS[:-1],
    cases={
        "gNB": {"config.reply-bytes": 0},
        "UE": {"config.bytes": 0, "config.reply-bytes": MODEL_BYTES},
    },
)
STUDIES = (LOSS, ONE_WAY, CLIENTS)
