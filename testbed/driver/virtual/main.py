"""The simulator's process: plays one run, and tells the experiment of it."""

import argparse
import gc
import os
import selectors
import signal
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec

from testbed.core.channel import Channel, ChannelClosed
from testbed.core.events import Event
from testbed.core.events.run import SimulationOrder
from testbed.driver.virtual import app_time
from testbed.driver.virtual.jobs import ENTRY, UNLOAD, Orders, WorkerFailed
from testbed.driver.virtual.pool import WorkerPool
from testbed.flower.preload import preload
from testbed.runtime.child import describe_failure
from testbed.runtime.orders import AppOrders
from testbed.scenario import Scenario

_FLUSH_SECONDS = 0.1
_UNLOAD_SECONDS = 5
_SWITCH_SECONDS = 5e-4  # The threads that feed the workers wait so long for the GIL, each time.


class Process:
    """A second thread sends the events on in batches, and hears when the run is stopped."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._events: deque[Event] = deque()
        self.publish = self._events.append
        self.on_tick: list[Callable[[], None]] = []
        self.on_break_off: list[Callable[[], None]] = []
        self.on_exit: list[Callable[[], None]] = []
        self._flushing, self._ending = threading.Lock(), threading.Lock()
        threading.Thread(target=self._follow, daemon=True).start()

    def abort(self, error: BaseException) -> NoReturn:
        if isinstance(error, WorkerFailed):
            self.end(error.failure)
        with suppress(OSError):  # The log may be on a disk that is full.
            traceback.print_exception(error)
        self.end(describe_failure(error))

    def end(self, failure: Event | None = None) -> NoReturn:
        """From any thread. Those that the app has left running do not hold it up."""
        self._ending.acquire()
        try:
            for action in self.on_break_off:
                action()
            if failure:
                self.publish(failure)
            self._flush()
            for action in self.on_exit:
                action()
        except ChannelClosed:
            self._vanish()
        finally:
            os._exit(1 if failure else 0)

    def _follow(self) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._channel, selectors.EVENT_READ)
            try:
                while not selector.select(_FLUSH_SECONDS):
                    self._flush()
                    for action in self.on_tick:
                        action()
                self._channel.receive()  # All that it will hear is Stop.
            except ChannelClosed:
                self._vanish()
            except Exception as error:
                self.abort(error)
        self.end()

    def _flush(self) -> None:
        with self._flushing:
            if events := [self._events.popleft() for _ in range(len(self._events))]:
                self._channel.send_all(events)

    def _vanish(self) -> None:
        """The experiment is gone, so nobody else will end the processes that the app started."""
        if os.getpgid(0) == os.getpid():
            os.killpg(0, signal.SIGKILL)
        os._exit(1)


def _open_pool(order: SimulationOrder, scenario: Scenario, orders: AppOrders) -> WorkerPool:
    clients = Orders.of([orders.of(client) for client in range(scenario.clients)])
    arguments = ENTRY, msgspec.msgpack.encode(clients), order.workers, Path(order.folder, "logs")
    if order.ray:
        from testbed.driver.virtual.ray_pool import RayPool

        return RayPool(*arguments, order.ray, scenario)
    return WorkerPool(*arguments)


def main(channel: Channel) -> NoReturn:
    order = channel.expect(SimulationOrder)
    process = Process(channel)
    try:
        gc.disable()  # Imports make many objects, and little garbage.
        scenario, folder = Scenario.model_validate(order.scenario), Path(order.folder)
        orders = AppOrders(scenario, folder)
        pool = _open_pool(order, scenario, orders)  # First, so that all import at the same time.
        process.on_exit.append(pool.close)
        app_time.install(str(scenario.app.folder), in_all_threads=True)
        preload(str(scenario.app.folder), trains=False)
        from testbed.driver.virtual.run import VirtualRun

        run = VirtualRun(scenario, orders, pool, folder, process.publish, process.abort)
        process.on_break_off.append(run.break_off)
        process.on_tick.append(run.watch)
        gc.freeze()
        gc.enable()
        sys.setswitchinterval(_SWITCH_SECONDS)
        run.play()
        pool.finish(UNLOAD, _UNLOAD_SECONDS)
    except BaseException as error:
        process.abort(error)
    process.end()


if __name__ == "__main__":
    _parser = argparse.ArgumentParser()
    _parser.add_argument("--fd", type=int, required=True)
    _descriptor = _parser.parse_args().fd
    del sys.argv[1:]  # They are not the app's.
    os.set_inheritable(_descriptor, False)
    main(Channel.from_fd(_descriptor))
