"""All that the Flower layer asks of whatever runs it. It has no clock or socket of its own."""

from contextlib import AbstractContextManager
from typing import Protocol

from testbed.core.delivery import Send
from testbed.core.events import Event


class Overdue(BaseException):
    """Not an Exception, so that the app's own handlers let it pass."""


class Driver(Protocol):
    def now(self) -> float: ...

    def report(self, event: Event) -> None:
        """Tells the experiment."""

    def begin_work(self) -> float:
        """This thread starts to compute. The result is for `end_work`."""

    def end_work(self, begun: float, node: int, round: int, part: str) -> None: ...


class ServerDriver(Driver, Protocol):
    @property
    def lock(self) -> AbstractContextManager[object]:
        """Guards all of the server's state, since an app may use its Grid from many threads."""

    def wait(self, until: float) -> bool:
        """Frees the lock and brings events in, until `wake`. False if that moment came first."""

    def wake(self) -> None: ...


class ClientDriver(Driver, Protocol):
    def limit(self, deadline: float) -> AbstractContextManager[None]:
        """Raises Overdue in a block that runs past the deadline."""

    def hold(self, until: float) -> None:
        """The client stays busy until then."""


class TransportPort(Protocol):
    """The sending side of a node's transport."""

    def send(self, send: Send) -> None: ...

    def cancel(self, message: int) -> None: ...
