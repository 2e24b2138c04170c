"""The processes of one run: starting them on their hosts, and receiving their events."""

import itertools
import math
import select
import selectors
import signal
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from testbed.core.channel import Channel, ChannelClosed
from testbed.core.events import Event
from testbed.core.topology import Topology
from testbed.runtime.base import Host
from testbed.runtime.protocol import Exited, Kill, Spawn

HOST_GONE = -1000
Role = Literal["air", "modem", "app"]


@dataclass(eq=False)
class Process:
    number: int
    node: int
    role: Role
    channel: Channel
    topology: Topology
    ready: bool = False
    alive: bool = True
    busy_until: float = math.inf
    """The deadline of the message that a ClientApp is working on."""

    @property
    def name(self) -> str:
        node = self.topology.name_of(self.node)
        return {"air": "air", "modem": f"{node}-modem", "app": node}[self.role]

    def niceness(self) -> int:
        """The timing of the air and the modems is the measurement, so training yields to them.

        The server's modem and an edge's work for many clients, so theirs yield to these.
        """
        # Three steps about halve a process's share of the CPU.
        clients_modem = min(8 + max(round(3.5 * math.log2(self.topology.clients / 16)), 0), 19)
        if self.role == "app":
            return clients_modem + 9
        return clients_modem if self.topology.is_client(self.node) else 0

    def tell(self, event: Event, fds: Sequence[int] = ()) -> None:
        """A process that has died hears nothing; its death is reported apart."""
        if self.alive:
            with suppress(ChannelClosed):
                self.channel.send(event, fds)


def describe_exit(status: int) -> str:
    if status == HOST_GONE:
        return "its host or container is gone (killed, or out of memory)"
    if status == -signal.SIGKILL:
        return "it was killed (SIGKILL, as when memory runs out)"
    if status < 0:
        return f"it was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"it exited with status {status}"


class Processes:
    def __init__(self, hosts: dict[int, Host], topology: Topology, folder: Path) -> None:
        self._hosts = hosts
        self._topology = topology
        self._folder = folder
        self._numbers = itertools.count()
        self._alive: dict[int, Process] = {}
        self._gone: set[Host] = set()
        self._selector = selectors.DefaultSelector()
        for host in set(hosts.values()):
            self._selector.register(host.channel, selectors.EVENT_READ, host)

    def has_host(self, node: int) -> bool:
        return self._hosts[node] not in self._gone

    def spawn(self, node: int, role: Role, entry: str, network: int | None = None) -> Process:
        """The process waits for its order before it does anything."""
        near, far = Channel.pair()
        process = Process(next(self._numbers), node, role, near, self._topology)
        work, niceness = str(self._folder / "work"), process.niceness()
        request = Spawn(process.number, process.name, entry, work, niceness)
        log_file = self._folder / "logs" / f"{process.name}.log"
        with closing(far), log_file.open("ab") as log, suppress(ChannelClosed):
            fds = [far.fileno(), log.fileno(), *([] if network is None else [network])]
            self._hosts[node].channel.send(request, fds)
        self._alive[process.number] = process
        self._selector.register(near, selectors.EVENT_READ, process)
        return process

    def kill(self, process: Process) -> None:
        if process.alive:
            with suppress(ChannelClosed):
                self._hosts[process.node].channel.send(Kill(process.number))

    def poll(self, timeout: float) -> Iterator[tuple[Process | None, Event]]:
        """Events that are waiting, with their senders. All of a process's precede its Exited."""
        for key, _ in self._selector.select(timeout):
            if isinstance(key.data, Process):
                yield from self._receive(key.data)
            else:
                yield from self._receive_from_host(key.data)

    def disconnect(self) -> None:
        """From any thread. A host that loses its channel ends all of its processes."""
        for process in list(self._alive.values()):
            process.channel.shut_down()
        for host in self._hosts.values():
            host.channel.shut_down()

    def close(self) -> None:
        for process in self._alive.values():
            process.channel.close()
        self._selector.close()

    def _receive(self, process: Process) -> Iterator[tuple[Process, Event]]:
        if not process.alive or process.channel not in self._selector.get_map():
            return
        waiting = select.poll()
        waiting.register(process.channel, select.POLLIN)
        try:
            while waiting.poll(0):
                yield process, process.channel.receive(printable=True)
        except ChannelClosed:
            self._selector.unregister(process.channel)

    def _receive_from_host(self, host: Host) -> Iterator[tuple[Process | None, Event]]:
        try:
            event = host.channel.receive(printable=True)
        except ChannelClosed:
            self._selector.unregister(host.channel)
            self._gone.add(host)
            for process in list(self._alive.values()):
                if self._hosts[process.node] is host:
                    yield from self._reap(Exited(process.number, HOST_GONE))
            return
        if isinstance(event, Exited):
            yield from self._reap(event)
        else:
            yield None, event

    def _reap(self, exited: Exited) -> Iterator[tuple[Process, Event]]:
        process = self._alive[exited.process]
        yield from self._receive(process)
        del self._alive[exited.process]
        process.alive = False
        with suppress(KeyError):
            self._selector.unregister(process.channel)
        process.channel.close()
        yield process, exited
