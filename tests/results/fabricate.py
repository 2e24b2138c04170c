"""Results folders from made-up events, through the real recorder, with no process started."""

import random
from pathlib import Path

from testbed.core.events.learning import (
    ClientWorked,
    MessageDecoded,
    MessageSent,
    ReplyMissed,
    RoundEnded,
    RoundStarting,
)
from testbed.core.events.link import Counts, LinkCounters, LinkMeasured, StartClock
from testbed.core.events.run import RunEnded, RunStarted
from testbed.core.events.transport import Arrived, SendEnded
from testbed.experiment.sweep.plan import plan_sweep
from testbed.experiment.sweep.store import open_store
from testbed.results.files import read_json
from testbed.results.recorder import Recorder
from testbed.scenario import Draft

CLOCK = 1000.0
BYTES = 14_720  # Ten full packets.


def draft(**document):
    return Draft({"app": "payload", **document}, "made-up", Path.cwd())


def transfer(round, client, direction, at, seconds):
    """The four events of one transfer, or the two of one that timed out (`seconds` is None)."""
    key = (round, client, direction)
    sent = MessageSent(*key, at, round, "train", 2 * BYTES, BYTES, 0.25)
    if seconds is None:
        return [sent, SendEnded(*key, at + 5, "timeout", 0.5)]
    return [
        sent,
        Arrived(*key, at + seconds, True, 0.125),
        MessageDecoded(*key, 0.5),
        SendEnded(*key, at + seconds + 0.01, "delivered", 0.5),
    ]


def counters(packets):
    counts = Counts(packets, packets * 1500, packets // 10, 0, packets * 1400)
    return LinkCounters(counts, counts, [], [])


def run_events(clients, round_seconds, metrics=lambda round: {}, inputs=None):
    """A round whose seconds are None times out after 5 s, with no download finished."""
    yield RunStarted("namespaces", "userspace", {"testbed": "0"}, inputs or {})
    now = CLOCK
    for round, seconds in enumerate(round_seconds, start=1):
        yield counters(100 * (round - 1))
        yield RoundStarting(round)
        if round == 1:
            yield StartClock(CLOCK)
        for client in range(clients):
            yield from transfer(round, client, "downlink", now, seconds and seconds / 4)
            if seconds is None:
                yield ReplyMissed(client, round, "train", "no reply within 5s", timed_out=True)
                continue
            yield ClientWorked(client, round, "train", now + seconds / 4, seconds / 2, 0, {"n": 1})
            yield from transfer(round, client, "uplink", now + seconds * 3 / 4, seconds / 4)
        took = seconds or 5.0
        yield RoundEnded(round, now, took, took, clients, clients if seconds else 0, metrics(round))
        now += took
    yield counters(100 * len(round_seconds))
    yield LinkMeasured([], [])
    yield RunEnded("completed")


def record(folder, scenario, events):
    folder.mkdir(parents=True, exist_ok=True)
    recorder = Recorder(scenario, folder)
    for event in events:
        recorder.handle(event)
    return folder


def learning(round):
    return {"server.accuracy": 1 - 0.5**round}


def plausible_rounds(cell):
    """Slower with loss, and `tcp` times out from 50% on."""
    scenario = cell.scenario
    loss = scenario.link.loss or 0
    if scenario.transport.name == "tcp" and loss >= 0.5:
        return [None] * 3
    chance = random.Random(f"{cell.label}")
    return [len(scenario.transport.name) * chance.uniform(0.09, 0.11) / (1 - loss) for _ in "abc"]


def record_sweep(folder, vary, cases=None, repeats=1, rounds_of=plausible_rounds, **document):
    plan = plan_sweep(draft(**document), {}, vary, cases or {}, repeats)
    with open_store(folder, plan) as store:
        for cell in plan.trials:
            if not store.holds(cell):
                events = run_events(cell.scenario.clients, rounds_of(cell), learning, cell.inputs)
                run = record(folder / cell.folder, cell.scenario, events)
                store.add(cell, read_json(run / "summary.json"))
    return plan
