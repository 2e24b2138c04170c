"""Between the experiment and a host process."""

from testbed.core.events import Event


class OpenNetwork(Event, frozen=True):
    pass


class NetworkOpened(Event, frozen=True):
    """Comes with the descriptor of a network namespace."""


class Preload(Event, frozen=True):
    entry: str
    arguments: list[str] | None


class Spawn(Event, frozen=True):
    """Comes with the new process's channel, its log and, if it has one, its network namespace."""

    process: int
    name: str
    entry: str
    folder: str
    niceness: int


class Kill(Event, frozen=True):
    process: int


class Clear(Event, frozen=True):
    """Ends all that a host has started, so that another run can use it. It answers in kind."""


class Exited(Event, frozen=True):
    process: int
    status: int
    """Negative: the number of the signal that ended it."""
