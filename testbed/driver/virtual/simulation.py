"""The event queue: timers and the network, in simulated order."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable
from itertools import count
from typing import Any, Protocol

from testbed.core.delivery import Delivery, Send
from testbed.core.events import Event
from testbed.core.events.link import RadioOrder
from testbed.driver.virtual.app_time import START
from testbed.driver.virtual.network import SimulatedNetwork


class Node(Protocol):
    """Plays one node, or many of a kind."""

    def deliver(self, node: int, delivery: Delivery) -> None: ...


class Simulation:
    """Of things due at one time, the network's come first, then timers in the order set."""

    def __init__(self, network: SimulatedNetwork, publish: Callable[[Event], None]) -> None:
        self.network = network
        self.nodes: dict[int, Node] = {}
        self.listeners: defaultdict[type, list[Callable[[Any], None]]] = defaultdict(list)
        """By the type of the events that they hear, or Send for all that any node will send."""
        self._publish = publish
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._order, self._stopped = count(), False
        network.run_until(START)

    @property
    def now(self) -> float:
        return self.network.now

    def at(self, time: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._timers, (max(time, self.now), next(self._order), action))

    def send(self, node: int, send: Send, at: float) -> None:
        """A node that computes is ahead of the clock, so it says when it sends."""
        self.at(at, lambda: self.network.send(node, send))
        for listener in self.listeners[Send]:
            listener(send)

    def cancel(self, node: int, message: int, at: float) -> None:
        self.at(at, lambda: self.network.cancel(node, message))

    def control(self, order: RadioOrder, at: float) -> None:
        self.at(at, lambda: self.network.control(order))

    def report(self, event: Event) -> None:
        for listener in self.listeners[type(event)]:
            listener(event)
        self._publish(event)

    def run(self, until: float) -> bool:
        """Returns False if `stop` was called before all that is due by then was done."""
        network, timers = self.network, self._timers
        self._stopped = False
        while not self._stopped:
            due = timers[0][0] if timers else math.inf
            network.run_until(min(due, until))
            while network.events:
                self.report(network.events.popleft())
            if network.deliveries:
                while network.deliveries:
                    node, delivery = network.deliveries.popleft()
                    self.nodes[node].deliver(node, delivery)
            elif timers and due <= until:
                heapq.heappop(timers)[2]()
            else:
                return True
        return False

    def stop(self) -> None:
        self._stopped = True
