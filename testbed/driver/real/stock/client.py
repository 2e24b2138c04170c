"""A client's app process: the stock SuperExec, which starts a new process for each message."""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from testbed.core.channel import Channel, ChannelClosed
from testbed.core.events.learning import AppOrder
from testbed.core.events.run import Ready
from testbed.driver.real.stock import plumbing, task
from testbed.flower.private import LaunchResult, SubprocessExecutor, run_superexec
from testbed.scenario.app import find_app


def main(order: AppOrder, fds: list[int], control: Channel) -> None:
    plumbing.connect_through(fds[0], order.node)
    clientapp = find_app(Path(order.app_folder)).components["clientapp"]

    def launch(_: SubprocessExecutor, spec: Any) -> LaunchResult:
        brief = task.Brief(order, clientapp, spec.token, fds[0], control.fileno())
        command = [sys.executable, "-P", "-u", "-m", task.__name__]
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, pass_fds=(brief.modem, brief.control)
        )
        threading.Thread(target=process.communicate, args=[msgspec.json.encode(brief)]).start()
        return LaunchResult.accepted()

    SubprocessExecutor.launch = launch
    threading.Thread(target=_exit_at_stop, args=[control], daemon=True).start()
    control.send(Ready())
    run_superexec(plumbing.api_address(order.node), insecure=True)


def _exit_at_stop(control: Channel) -> None:
    with suppress(ChannelClosed):
        control.receive()
    os._exit(0)
