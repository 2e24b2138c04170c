"""Between the experiment and the app processes."""

from collections.abc import Sequence
from typing import Any

import msgspec

from testbed.core.events import Event
from testbed.core.events.edges import EdgeOrder
from testbed.core.nodes import Direction
from testbed.core.topology import Topology

Availabilities = Sequence[tuple[dict[str, Any], list[int]]]
"""Each `availability` as it is written, with the clients that have it."""


class AppOrder(Event, frozen=True):
    """Starts the ServerApp or one ClientApp. It comes with the socket to its modem."""

    node: int
    topology: Topology
    seed: int
    app_folder: str
    run_config: dict[str, bool | int | float | str]
    """Flat, with dotted keys, as Flower hands it to the app."""
    round_timeout: float | None
    compute: float | None
    threads: int
    messages: dict[str, Any]
    """The message layer's settings, as written."""
    model_file: str
    node_config: dict[str, bool | int | float | str] = msgspec.field(default_factory=dict)
    faults: bool = True
    """Whether any client is to crash, restart or join late."""
    edges: dict[int, EdgeOrder] = msgspec.field(default_factory=dict)
    """By node. Of the server and of the edges, whose orders are otherwise the server's."""
    starts: int = 0
    """How often the node has been started before."""
    control: dict[str, Any] = msgspec.field(default_factory=dict)
    """Of the server: the settings of its policies, as written."""
    availabilities: Availabilities = ()


class NoTraining(Event, frozen=True):
    """The ClientApp has no train function, so other exchanges start rounds. For the server."""


class Proceed(Event, frozen=True):
    """Lets the server start its app, once all are Ready, and then each round."""


class RoundStarting(Event, frozen=True):
    """The server waits for Proceed, so that counters and faults fall between rounds."""

    round: int


class RoundEnded(Event, frozen=True):
    round: int
    started_at: float
    seconds: float
    """Since the last round ended, without the scoring and the pauses below."""
    train_seconds: float
    updates_expected: int
    updates_delivered: int
    metrics: dict[str, float]
    scoring_seconds: float = 0.0
    paused_seconds: float = 0.0
    held_seconds: float = 0.0
    """Pauses that count in `seconds`, because requests were open."""
    updates_open: int = 0
    """Still under way, whichever round asked for them."""
    awaited: tuple[int, ...] = ()
    """The client of each of those that this round asked for."""


class StaleUpdate(Event, frozen=True):
    """An update has arrived after the end of the round that asked for it."""

    client: int
    round: int
    staleness: int = 1
    """How many rounds later."""


class LateMetrics(Event, frozen=True):
    """What the app logs once its strategy has ended a last round."""

    round: int
    metrics: dict[str, float]


class InitialMetrics(Event, frozen=True):
    """What the app's `evaluate_fn` says of the model before round 1."""

    metrics: dict[str, float]


class MessageSent(Event, frozen=True):
    """A message for one client was handed to the transport. A reply has its request's number."""

    message: int
    client: int
    direction: Direction
    at: float
    round: int
    kind: str
    raw_bytes: int
    payload_bytes: int
    codec_seconds: float


class MessageDecoded(Event, frozen=True):
    message: int
    client: int
    direction: Direction
    codec_seconds: float


class ClientBusy(Event, frozen=True):
    """A ClientApp has taken a message. One that stays busy past the deadline is stuck."""

    client: int
    deadline: float


OVERDUE = "still computing at the deadline"


class ClientWorked(Event, frozen=True):
    """A ClientApp has handled one message."""

    client: int
    round: int
    kind: str
    started_at: float
    compute_seconds: float
    """Including the time that its reply was held for `compute`."""
    overrun_seconds: float
    metrics: dict[str, float]
    error: str = ""
    """Why it has no result, such as that it was still computing at the deadline."""


class CpuWaited(Event, frozen=True):
    """Work that takes its real time was ready to run, and the machine had no CPU for it."""

    node: int
    round: int
    part: str
    """`training`, `evaluation`, `queries`, `coding` or `aggregation`."""
    seconds: float


class ReplyMissed(Event, frozen=True):
    """The server went on without a client's reply, or got an error in its place."""

    client: int
    round: int
    kind: str
    cause: str
    traceback: str = ""
    timed_out: bool = False
    unfinished: bool = False
    """It was still under way when the app returned."""


class Notice(Event, frozen=True):
    """Something about the learning that the user must hear, such as a model that holds NaN."""

    round: int
    text: str


class AppFinished(Event, frozen=True):
    """The ServerApp has returned, and the final model, if there is one, is saved."""
