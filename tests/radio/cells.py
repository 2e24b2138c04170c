"""Radio cells with no app, and the closed forms that they are held to."""

import math

import numpy as np
from scipy import integrate

from testbed.core.delivery import Send
from testbed.core.events.link import ClientsAsked
from testbed.core.nodes import SERVER
from testbed.driver.virtual.network import open_network
from testbed.link.network import NetworkSpec
from testbed.link.radio.survey import Survey
from testbed.link.virtual import VirtualAir
from testbed.scenario.transports import ALL_TRANSPORTS

TEXTBOOK = {"model": "textbook"}
STEADY = {"model": "uma", "shadowing": False, "fading": "none", "speed": 0}


def survey(radio, clients=1, seed=0):
    network = NetworkSpec.star({}, clients, seed=seed, radio=radio)
    return Survey(network.topology, network.radios, seed)


def cell(radio, clients=1, transport="ideal", link=None, seed=0, asked=True):
    """All its clients are in one exchange, unless `asked` is false."""
    clients = len(radio) if isinstance(radio, list) else clients
    spec = NetworkSpec.star(link or {}, clients, seed=seed, radio=radio)
    network = open_network(spec, ALL_TRANSPORTS.choose(transport))
    network.start_clock()
    if asked:
        network.control(ClientsAsked(list(range(clients)), []))
    return network


def upload(network, clients, size, message=1):
    body = bytes(size)  # Its pages are never touched under `ideal`.
    for client in clients:
        network.send(client, Send(message, [body], {SERVER: []}))


def arrivals(network, end=1e6, slices=lambda: math.inf):
    """When each client's last message arrived, in either direction."""
    times = {}
    while network.now < end:
        network.run_until(min(end, network.now + slices()))
        for recipient, delivery in network.deliveries:
            times[max(recipient, delivery.sender)] = network.now
        network.deliveries.clear()
    return times


def full_buffer_rates(radio, clients, seconds, seed=0):
    """Each client's uplink in bits a second, slot by slot."""
    network = cell(radio, clients, seed=seed)
    for message in range(400):  # So small that each step is one slot.
        upload(network, range(clients), 20_000_000 // clients, message)
    arrivals(network, seconds)
    return np.array([8 * c.wire_bytes / seconds for c in network.counters().client_uplinks])


def packets_through(radio, count, source=0, destination=SERVER, clients=1, size=1200, order=None):
    """The air, and what came out of it, after a burst of numbered packets."""
    air = VirtualAir.of({"queue": "100MB"}, clients, radio=radio)
    if order:
        air.obey(0.0, order)
    for number in range(count):
        air.send(0.0, source, destination, number, size)
    return air, drain(air)


def drain(air, end=600.0):
    received = []
    while air.next_deadline() <= end:
        received += air.receive(air.next_deadline())
    return received


def textbook_snr(metres, hertz, dbm=23):
    loss = 128.1 + 37.6 * math.log10(metres / 1000)
    return 10 ** ((dbm - loss + 174) / 10) / hertz


def shannon(metres, hertz, dbm=23):
    return hertz * math.log2(1 + textbook_snr(metres, hertz, dbm))


def best_of(clients, snr):
    """Bits a second and hertz where the best of so many equal Rayleigh fades is served."""

    def weighted(gain):
        density = clients * (1 - math.exp(-gain)) ** (clients - 1) * math.exp(-gain)
        return density * math.log2(1 + snr * gain)

    return integrate.quad(weighted, 0, 50)[0]
