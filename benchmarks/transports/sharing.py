"""The fountain beside one flow of the kernel's TCP, in one queue. As a program, it is one node."""

import socket
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.links import tools
from benchmarks.links.rig import rig
from benchmarks.table import Result
from testbed.core.channel import Channel
from testbed.core.delivery import Send
from testbed.core.events.run import Ready
from testbed.core.events.transport import ModemOrder
from testbed.core.nodes import SERVER
from testbed.core.topology import Topology
from testbed.driver.real import modem
from testbed.driver.real.port import Port

OURS, THEIRS = 0, 1
_SETTLING, _SECONDS = 3, 12
_MORE_THAN_FITS = 60_000_000


def sharing(folder: Path) -> Iterator[Result]:
    """Two clients download through one cell of 20 Mbit/s, 10 ms away and with no loss."""
    for congestion in ("bbr", "cubic"):
        for queue in ("20ms", "100ms"):
            share = _our_share(congestion, {"rate": "20Mbit", "queue": queue})
            label, met = f"beside {congestion}, queue {queue}", 1 / 3 <= share <= 2 / 3
            yield Result(label, f"{share:.0%} of the bytes", "33 to 67%", met)


def _our_share(congestion: str, cell: dict[str, str]) -> float:
    node = (sys.executable, "-m", __name__)
    flags = ("-R", "-C", congestion, "-t", _SETTLING + _SECONDS + 1)
    with (
        rig([{"rate": "1Gbit", "delay": "10ms"}] * 2, cell) as air,
        air.running(OURS, *node, OURS) as client,
        air.running(SERVER, *node, SERVER) as server,
        ThreadPoolExecutor(1) as thread,
    ):
        for process in (client, server):
            tools.wait_for(process, "ready")
        theirs = thread.submit(tools.iperf, air, THEIRS, *flags)
        time.sleep(_SETTLING)
        before = air.counters().client_downlinks
        time.sleep(_SECONDS)
        after = air.counters().client_downlinks
        theirs.result()
    carried = [late.air_bytes - early.air_bytes for early, late in zip(before, after, strict=True)]
    return carried[OURS] / sum(carried)


def _be_node(node: int) -> None:
    (app_end, modem_end), (near, far) = socket.socketpair(), Channel.pair()
    order = ModemOrder(node, Topology.star(2), {"name": "fountain"})
    threading.Thread(target=modem.main, args=(order, [modem_end.detach()], far)).start()
    near.expect(Ready)
    port = Port(app_end.detach())
    if node == SERVER:
        port.send(Send(1, [bytes(_MORE_THAN_FITS)], {OURS: []}))
    print("ready", flush=True)
    while True:
        near.receive()


if __name__ == "__main__":
    _be_node(int(sys.argv[1]))
