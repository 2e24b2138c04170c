"""What the drivers of the nodes in the simulator's own process do alike."""

from abc import ABC, abstractmethod

from testbed.core.delivery import Send
from testbed.core.events import Event
from testbed.core.events.link import RadioOrder
from testbed.driver.virtual.simulation import Simulation


class NodeDriver(ABC):
    """Also the node's port."""

    def __init__(self, simulation: Simulation, node: int) -> None:
        self._simulation, self._node = simulation, node

    @abstractmethod
    def now(self) -> float:
        """It is ahead of the simulation's clock while the node computes."""

    def report(self, event: Event) -> None:
        if isinstance(event, RadioOrder):
            self._simulation.control(event, self.now())
        else:
            self._simulation.report(event)

    def begin_work(self) -> float:
        return 0.0

    def end_work(self, begun: float, node: int, round: int, part: str) -> None:  # noqa: B027
        """Waiting for this machine's CPU takes no virtual time."""

    def send(self, send: Send) -> None:
        self._simulation.send(self._node, send, self.now())

    def cancel(self, message: int) -> None:
        self._simulation.cancel(self._node, message, self.now())
