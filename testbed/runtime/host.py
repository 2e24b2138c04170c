"""The host process: it loads libraries once, forks nodes from them, and leaves nothing behind.

It ends, with all that it started, when its channel to the experiment closes for any reason.
"""

import argparse
import errno
import gc
import os
import pkgutil
import select
import signal
import socket
from contextlib import suppress
from typing import NoReturn

import psutil

from testbed.core import linux
from testbed.core.channel import Channel, ChannelClosed
from testbed.core.events.run import Failed
from testbed.runtime import child
from testbed.runtime.protocol import Clear, Exited, Kill, NetworkOpened, OpenNetwork, Preload, Spawn


class HostProcess:
    def __init__(self, channel: Channel, isolate: bool) -> None:
        self._channel = channel
        self._isolate = isolate
        self._pids: dict[int, int] = {}
        self._signals, self._signal_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

    def serve(self) -> None:
        signal.set_wakeup_fd(self._signal_writer)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        while True:
            readable, _, _ = select.select([self._channel.fileno(), self._signals], [], [])
            if self._signals in readable:
                os.read(self._signals, 4096)
                self._report_exits()
            else:
                self._handle_request()

    def _handle_request(self) -> None:
        request, fds = self._channel.receive_with_fds()
        match request:
            case OpenNetwork():
                self._open_network()
            case Preload():
                self._preload(request)
            case Spawn():
                self._spawn(request, fds)
            case Clear():
                _kill_descendants()
                self._pids.clear()
                self._channel.send(request)
            case Kill(process) if process in self._pids:
                _kill_group(self._pids[process])
        for descriptor in fds:
            os.close(descriptor)

    def _open_network(self) -> None:
        # In a child, because a user namespace gives no right to return to the ordinary network.
        if not os.fork():
            try:
                if self._isolate:
                    linux.enter_new_network()
                self._channel.send(NetworkOpened(), [linux.open_own_network()])
            except OSError as error:
                # Here "No space left on device" is the kernel's limit on namespaces, not a disk.
                limit = Failed("the kernel allows no more. Raise user.max_net_namespaces.")
                full = error.errno == errno.ENOSPC
                self._channel.send(limit if full else child.describe_failure(error))
            finally:
                os._exit(0)

    def _preload(self, request: Preload) -> None:
        gc.disable()  # Imports make next to no garbage, and collecting slows them by a fifth.
        try:
            loaded = pkgutil.resolve_name(request.entry)
            if request.arguments is not None:
                loaded(*request.arguments)
        except Exception as error:
            self._channel.send(child.describe_failure(error))
        gc.freeze()  # A collection in a fork would write to, and so copy, the shared pages.
        gc.enable()

    def _spawn(self, request: Spawn, fds: list[int]) -> None:
        pid = os.fork()
        if pid:
            self._pids[request.process] = pid
            return
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self._channel.close()
        os.close(self._signals)
        os.close(self._signal_writer)
        child.run(request, fds)

    def _report_exits(self) -> None:
        processes = {pid: process for process, pid in self._pids.items()}
        with suppress(ChildProcessError):
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                process = processes.get(ended.si_pid)
                if process is not None:
                    # Its own helpers go with it, while its id cannot yet be anybody else's.
                    _kill_group(self._pids.pop(process))
                status = os.waitstatus_to_exitcode(os.waitpid(ended.si_pid, 0)[1])
                if process is not None:
                    self._channel.send(Exited(process, status))


def _kill_group(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)


def _kill_descendants() -> None:
    # Orphans come to this process, so even a daemon that an app started is found.
    while children := psutil.Process().children():
        for process in children:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for process in children:
            with suppress(ChildProcessError):
                os.waitpid(process.pid, 0)


def _end_everything(*_: object) -> NoReturn:
    _kill_descendants()
    os._exit(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--fd", type=int, help="an inherited channel; each node gets a new network")
    where.add_argument("--connect", help="a Unix socket's path; nodes use this process's network")
    arguments = parser.parse_args()

    if arguments.connect:
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(arguments.connect)
    else:
        connection = socket.socket(fileno=arguments.fd)
        connection.set_inheritable(False)
        linux.gain_network_rights()
    linux.name_process("testbed-host")
    linux.allow_many_files()
    linux.adopt_orphans()
    signal.signal(signal.SIGTERM, _end_everything)
    if not arguments.connect:
        linux.signal_at_parent_death(signal.SIGTERM)
    try:
        HostProcess(Channel(connection), not arguments.connect).serve()
    except ChannelClosed:
        pass
    except BaseException as error:
        Channel(connection).send(child.describe_failure(error))
    finally:
        _end_everything()


if __name__ == "__main__":
    main()
