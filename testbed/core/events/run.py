"""The life of a run and of its processes."""

from typing import Any, Literal

from testbed.core.events import Event

Status = Literal["completed", "failed", "interrupted"]


class SimulationOrder(Event, frozen=True):
    """Starts the simulator, which plays a whole run on the virtual clock."""

    scenario: dict[str, Any]
    folder: str
    workers: int
    ray: str | None


class Ready(Event, frozen=True):
    """A modem or an app process can take its first message."""


class Stop(Event, frozen=True):
    """Asks a process to send its closing events and return. The server saves its model first."""


class ModelSaving(Event, frozen=True):
    """The server has begun to write a model of this many bytes, and is given the time for it."""

    size: int


class ModelSaved(Event, frozen=True):
    """The latest global model of a run that ends early is in its file."""

    sha256: str


class Failed(Event, frozen=True):
    """Ends the run. Sent for a process whose entry point raises."""

    cause: str
    traceback: str = ""
    bad_input: bool = False
    shortage: bool = False
    """The disk is full, or no more files can be opened."""


class RunStarted(Event, frozen=True):
    """The first event that a sink sees: the link is up, and the apps are loading."""

    runtime: str
    emulator: str
    versions: dict[str, str]
    inputs: dict[str, Any]


class ClientLost(Event, frozen=True):
    """A client's process is gone, or has not joined yet. The server is told too."""

    client: int
    cause: str
    back_in: int | None = None
    """The round for which it will be started again, if there is one."""


class ClientBack(Event, frozen=True):
    """A lost client has started again, with no memory. The server is told too."""

    client: int


class RoundCosted(Event, frozen=True):
    """From the recorder to the other sinks, once it has written a round."""

    joules: float | None
    snr_db: dict[int, float]
    """Of the clients that have a row in it, as it began."""


class RunEnded(Event, frozen=True):
    """The last event that a sink sees."""

    status: Status
    error: str = ""
    refused: bool = False
    """The input proved bad at start-up: the folder is about to go, and the caller says why."""


class NotApplied(Event, frozen=True):
    """A key of the scenario has had no effect on the run."""

    key: str
    cause: str
