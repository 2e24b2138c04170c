"""The simulator's store of states, its early readings, and its sense for code that stands still."""

import json
import pickle
import random
import sys
import threading
import time

import numpy as np
import pytest

from testbed.driver.virtual.early_reading import EarlyReading
from testbed.driver.virtual.spin import Spin
from testbed.driver.virtual.standstill import Standstill
from testbed.driver.virtual.state_store import StateStore
from testbed.driver.virtual.threads import waits_without_end


def test_states_come_back_whole_and_their_places_are_used_again(tmp_path):
    store, generator = StateStore(tmp_path, memory_bytes=30_000), random.Random(0)
    held = {}
    for _ in range(2000):
        data = generator.randbytes(generator.choice([0, 100, generator.randrange(9000, 11000)]))
        held[generator.randrange(20)] = data, store.keep(data)
        assert all(stored.read() == data for data, stored in held.values())
    assert 0 < store.file.seek(0, 2) < 40 * 11000
    assert not list(tmp_path.iterdir())


class Revealed(BaseException):
    pass


def reveal():
    raise Revealed


def test_early_readings_give_their_differences_and_their_order():
    first, second = EarlyReading(10.0, reveal), EarlyReading(12.5, reveal)
    assert second - first == 2.5
    assert first + 2 < second < 3 + first
    assert (second - 1) - first == 1.5


@pytest.mark.parametrize(
    "use",
    [
        *(float, int, str, repr, round, bool, hash, json.dumps, pickle.dumps, time.localtime),
        *(np.float64, np.array, "{:.1f}".format, lambda t: isinstance(t, float)),
        *(lambda t: t * 1000, lambda t: 5.0 - t, lambda t: t > 5, lambda t: t + t),
        *(lambda t: t % 60, lambda t: t.is_integer(), lambda t: t - EarlyReading(0, lambda: None)),
    ],
)
def test_any_other_use_of_an_early_reading_is_noticed(use):
    with pytest.raises(Revealed):
        use(EarlyReading(10.0, reveal))


def times_its_batches(read):
    steps, seconds = 0, []
    while steps < 15_000:
        started = read()
        steps += 1
        seconds.append(read() - started)
    return sum(seconds)


def waits(read):
    while read() < 30:
        pass


def waits_through_names(read):
    def elapsed():
        return read()

    while True:
        now = elapsed()
        left = 30 - now
        if left <= 0:
            break


@pytest.mark.parametrize(
    ("code", "seconds"), [(times_its_batches, 0), (waits, 30), (waits_through_names, 30)]
)
def test_the_clock_gives_way_only_to_code_that_tests_it_and_says_so(code, seconds):
    callers, steps = [], [0.0]
    spin = Spin(callers.append)

    def read():
        steps.append(steps[-1] + spin.step(sys._getframe(1)))
        return steps[-1]

    code(read)
    assert steps[-1] == pytest.approx(seconds, rel=0.002)
    assert len(steps) < 40_000
    assert len(callers) == bool(seconds)


def counts(over):
    steps = 0
    while not over:
        steps += 1


def idles(over):
    while not over:
        pass


def watches(over):
    while len(over) < 1:
        pass


def works(over):
    total = 0.0
    while len(over) < 1:
        total += abs(-1.5)


def iterates(over):
    for _ in range(10**12):
        if over:
            return


@pytest.mark.parametrize(
    ("code", "stands_still"),
    [(counts, False), (idles, True), (watches, True), (works, False), (iterates, False)],
)
def test_only_a_loop_that_changes_nothing_stands_still(code, stands_still):
    over, standstill, verdicts = [], Standstill(0.15), []
    thread = threading.Thread(target=code, args=[over])
    thread.start()
    while len(verdicts) < 60 and not any(verdicts):
        time.sleep(0.005)
        verdicts.append(standstill.holds(sys._current_frames()[thread.ident], False))
    over.append(True)
    thread.join()
    assert any(verdicts) == stands_still


@pytest.mark.parametrize("timeout", [None, 60])
def test_a_wait_with_a_time_out_has_an_end(timeout):
    event = threading.Event()
    thread = threading.Thread(target=event.wait, args=[timeout])
    thread.start()
    while not event._cond._waiters or "gotit" not in sys._current_frames()[thread.ident].f_locals:
        time.sleep(0.001)
    endless = waits_without_end(sys._current_frames()[thread.ident])
    event.set()
    thread.join()
    assert endless == (timeout is None)
