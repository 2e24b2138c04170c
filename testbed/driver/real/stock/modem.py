"""In a modem's place, the stock SuperLink or SuperNode runs with its defaults."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from testbed.core.channel import Channel, ChannelClosed
from testbed.core.events.run import Ready
from testbed.core.events.transport import ModemOrder
from testbed.core.nodes import SERVER, address_of
from testbed.driver.real.stock import plumbing
from testbed.flower import private
from testbed.link.wiring import configure_node

REGISTRATION_SECONDS = 20
"""The run then starts without the client, whose link may never let it register."""

# This also loads the SuperLink before the fork, which would take long over it.
private.check(deployment=True)


def main(order: ModemOrder, fds: list[int], control: Channel) -> None:
    configure_node(order.node, order.topology)
    plumbing.bypass_proxy(order.node)
    registered = threading.Event()
    threading.Thread(target=plumbing.hand_out_sockets, args=fds, daemon=True).start()
    threading.Thread(target=_attend, args=(control, registered), daemon=True).start()
    # The app's process takes the part of the SuperExec.
    sys.argv[1:] = ["--insecure", "--isolation=process"]
    sys.argv += [f"--host={address_of(order.node)}", f"--port={plumbing.PORT}"]
    if order.node == SERVER:
        registered.set()
        private.flower_superlink()
    else:
        sys.argv.append(f"--superlink={plumbing.api_address(SERVER)}")
        _announce_registration(order.node, registered)
        private.flower_supernode()


def _attend(control: Channel, registered: threading.Event) -> None:
    with suppress(ChannelClosed):
        registered.wait(REGISTRATION_SECONDS)
        control.send(Ready())
        control.receive()  # Stop
    os._exit(0)


def _announce_registration(client: int, registered: threading.Event) -> None:
    connect = private._init_connection

    @contextmanager
    def connect_and_announce(**options: Any) -> Iterator[Any]:
        with connect(**options) as connection:
            plumbing.registration_of(client).symlink_to(str(connection[0]))  # Written at one go.
            registered.set()
            yield connection

    private.replace("_init_connection", connect_and_announce)
