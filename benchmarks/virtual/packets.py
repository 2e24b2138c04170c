"""The CPU time that a simulated data packet takes, at both ends and on the link together."""

import random
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.table import Result
from testbed.core.delivery import Send
from testbed.core.events.transport import ModemAccount
from testbed.core.nodes import SERVER
from testbed.driver.virtual.network import open_network
from testbed.link.network import NetworkSpec
from testbed.scenario.transports import ALL_TRANSPORTS
from testbed.transport.base import NEVER

TARGET_MICROSECONDS = 25
REPEATS = 3
_NS3_MODULES = ("core", "network", "internet", "point-to-point", "applications")


class Case(NamedTuple):
    clients: int
    size: int
    cell: Any = None


CASES = {
    "10 clients": Case(10, 1_000_000),
    "1,000 clients": Case(1000, 110_000),
    "1,000 clients in a 100 Mbit/s cell": Case(1000, 110_000, {"rate": "100Mbit"}),
}


def packets(folder: Path) -> Iterator[Result]:
    """The best of a few runs for both, without their set-up. About a minute and a half."""
    program = _build_ns3(folder)
    for name, case in CASES.items():
        ours = min(fountain_microseconds(case) for _ in range(REPEATS))
        met = ours <= TARGET_MICROSECONDS
        yield Result(f"a packet, {name}", f"{ours:.1f} us", f"{TARGET_MICROSECONDS} us", met)
        if not case.cell:
            theirs = min(_ns3_microseconds(program, case) for _ in range(REPEATS))
            measured = f"{ours / theirs:.2f} of ns-3's {theirs:.1f} us"
            yield Result(f"beside ns-3, {name}", measured, "0.5", ours <= theirs / 2)


def fountain_microseconds(case: Case) -> float:
    """One round on `lte` at 10% loss: each client gets a model, and answers with as many bytes."""
    spec = NetworkSpec.star({"profile": "lte", "loss": 0.1}, case.clients, case.cell)
    network = open_network(spec, ALL_TRANSPORTS.choose("fountain"))
    model, replies = random.Random(0).randbytes(case.size), 0
    network.start_clock()
    began = time.process_time()
    network.send(SERVER, Send(1, [model], {client: [] for client in range(case.clients)}))
    while network.next_event() != NEVER:
        network.run_until(NEVER)
        while network.deliveries:
            node, delivery = network.deliveries.popleft()
            if node == SERVER:
                replies += len(delivery.own) == case.size
            else:
                network.send(node, Send(1, [], {SERVER: [model]}))
    spent = time.process_time() - began
    assert replies == case.clients
    accounts = [event for event in network.finish() if isinstance(event, ModemAccount)]
    return 1e6 * spent / sum(int(account.details["data_packets"]) for account in accounts)


def _build_ns3(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    source, program = Path(__file__).with_name("star.cc"), folder / "star"
    libraries = [f"-lns3-{module}" for module in _NS3_MODULES]
    if subprocess.run(["g++", "-std=c++17", "-O2", source, "-o", program, *libraries]).returncode:
        raise SystemExit("The comparison with ns-3 needs g++ and Debian's libns3-dev.")
    return program


def _ns3_microseconds(program: Path, case: Case) -> float:
    command = [str(program), f"--clients={case.clients}", f"--bytes={case.size}"]
    seconds, sent, received = map(float, subprocess.check_output(command).split())
    assert received == case.clients * case.size
    return 1e6 * seconds / sent
