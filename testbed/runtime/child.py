"""The life of a process that a host has forked."""

import os
import pkgutil
import signal
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

from testbed.core import linux
from testbed.core.channel import Channel, ChannelClosed
from testbed.core.errors import InputError, RunError, shortage_behind
from testbed.core.events.run import Failed
from testbed.runtime.protocol import Spawn

_NEARER_TO_IDLE = 23  # Niceness ends at 19. The idle class weighs as 26 would.


def describe_failure(error: BaseException) -> Failed:
    if shortage := shortage_behind(error):
        return Failed(str(shortage), shortage=True)
    if isinstance(error, InputError | RunError):
        return Failed(str(error), bad_input=isinstance(error, InputError))
    return Failed(f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error)))


def run(spawn: Spawn, fds: list[int]) -> NoReturn:
    """Runs the entry point, and never returns into the host's own code."""
    control = Channel.from_fd(fds[0])
    status = 1
    try:
        _set_up(spawn, fds[1], fds[2:])
        main = pkgutil.resolve_name(spawn.entry)
        main(*control.receive_with_fds(), control)
        status = 0
    except ChannelClosed:
        status = 0
    except SystemExit as request:
        if not isinstance(request.code, int | None):
            print(request.code, file=sys.stderr)
        status = request.code if isinstance(request.code, int) else int(bool(request.code))
    except BaseException as error:
        with suppress(OSError):  # The log may be on a disk that is full.
            traceback.print_exc()
        control.send(describe_failure(error))
    finally:
        os._exit(status)


def _set_up(spawn: Spawn, log: int, networks: list[int]) -> None:
    os.setpgid(0, 0)
    linux.name_process(spawn.name)
    os.dup2(log, sys.stdout.fileno())
    os.dup2(log, sys.stderr.fileno())
    os.close(log)
    for network in networks:
        linux.enter_network(network)
        os.close(network)
    os.nice(spawn.niceness)
    if spawn.niceness >= _NEARER_TO_IDLE:
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    linux.signal_at_parent_death(signal.SIGKILL)
    os.chdir(spawn.folder)
