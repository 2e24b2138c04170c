"""Cuts the server's work into rounds, and reports each one."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

from flwr.app import ArrayRecord

from testbed.core.events.learning import (
    InitialMetrics,
    LateMetrics,
    Notice,
    RoundEnded,
    RoundStarting,
    StaleUpdate,
)
from testbed.core.nodes import SERVER
from testbed.flower.driver import ServerDriver
from testbed.flower.metrics import MOST_NUMBERS, numbers_in, oversized, weighted_mean
from testbed.flower.model import array_with_nan
from testbed.flower.stopwatch import Activity, Stopwatch


@dataclass
class _Round:
    label: object = None
    """What the strategy calls it. None: an exchange started it."""
    group: int | None = None
    """The `group_id` that named it."""
    started_at: float = 0.0
    sampled: int = 0
    expected: int = 0
    delivered: int = 0
    awaited: Counter[int] = field(default_factory=Counter)
    """For each client, the open training requests that this round made."""
    replies: dict[str, list[tuple[int, dict[str, float]]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    reported: dict[str, float] = field(default_factory=dict)

    def metrics(self) -> dict[str, float]:
        """The mean of the clients' replies, unless the strategy has aggregated them itself."""
        metrics: dict[str, float] = {}
        for kind in ("train", "evaluate") if self.expected else ("train", "evaluate", "query"):
            replies = sorted(self.replies[kind], key=lambda reply: reply[0])
            metrics |= numbers_in(weighted_mean(values for _, values in replies), f"{kind}.")
        return metrics | self.reported


class Rounds:
    """A strategy announces its rounds. Without one, the app's messages start them."""

    def __init__(
        self,
        driver: ServerDriver,
        extra_metrics: Callable[[int], dict[str, float]],
        faults: bool = True,
    ) -> None:
        self.driver = driver
        self.number = 0
        self.paused = True
        """The experiment has its turn: it reads counters, and kills or starts clients."""
        self.faults = faults
        """Whether that turn may change which clients are up."""
        self.clients_train = True
        self.choosing = False
        """The strategy is choosing the clients that will train."""
        self._origin = math.inf
        self.model: ArrayRecord | None = None
        self.model_is_current = True
        self._extra_metrics = extra_metrics
        self._watch = Stopwatch(driver.now)
        self._round: _Round | None = None
        self._prelude: _Round | None = None
        """The exchanges before round 1."""
        self._initial_metrics: dict[str, float] = {}
        self._most_open_updates = 0
        self._turns: Counter[tuple[int, str]] = Counter()
        self._noticed: set[str] = set()

    def proceed(self) -> None:
        with self.driver.lock:
            self.paused = False
            self.driver.wake()

    def await_turn(self) -> None:
        with self.driver.lock:
            while self.paused:
                self.driver.wait(math.inf)

    def await_updates(self, seconds: float) -> None:
        """For updates that take this long without an open request."""
        with self.driver.lock:
            until = self.driver.now() + seconds
            self._watch.count(1, 1)
            while self.driver.wait(until):
                pass
            self._watch.count(-1, -1)

    def begin(self, label: object) -> None:
        """A strategy starts a round."""
        with self.driver.lock:
            if not self._round or label != self._round.label:
                self._begin(_Round(label), self.number + 1)

    def end(self) -> None:
        with self.driver.lock:
            if not (ended := self._round):
                return
            with self._during("pause"):
                self._look_for_nan()
            lap, self._round = self._watch.split(), None
            self.driver.report(
                RoundEnded(
                    round=self.number,
                    started_at=ended.started_at,
                    updates_expected=max(ended.expected, ended.sampled),
                    updates_delivered=ended.delivered,
                    updates_open=self._watch.open_updates,
                    awaited=tuple(ended.awaited.elements()),
                    metrics=ended.metrics() | self._extra_metrics(self.number),
                    **asdict(lap),
                )
            )

    def finish(self) -> None:
        """The app has returned."""
        with self.driver.lock:
            if self._prelude and not self.number:
                self._round, self.number = self._prelude, 1
                self._round.reported = self._initial_metrics
                self.notice(
                    "prelude",
                    "The app never trained, so all of it counts as one round, in which no fault, "
                    "schedule or trace began. Take the train function out of the ClientApp to make "
                    "each exchange a round.",
                )
            self.end()

    @property
    def announced(self) -> bool:
        """Whether a strategy has started the present round."""
        return self._round is not None and self._round.label is not None

    @property
    def is_timed(self) -> bool:
        """False during the experimenter's work."""
        return not self._watch.is_aside

    def elapsed(self) -> float:
        """The links' time: since round 1 began, with all pauses."""
        return max(self.driver.now() - self._origin, 0.0)

    def next_turn(self, client: int, message_type: str) -> int:
        self._turns[client, message_type] += 1
        return self._turns[client, message_type]

    def sampled(self, clients: int) -> None:
        """Secure aggregation loses some of these before it asks for their updates."""
        if self._round:
            self._round.sampled = clients

    def sending(self, trains: bool, group: int | None) -> None:
        """The app is about to send messages, which may start a round."""
        if self.announced:
            return
        if trains or not self.clients_train:
            self._follow(group)
        elif not self.number and not self._prelude:
            self._prelude = _Round(started_at=self.driver.now())
            self._watch.split()

    def opened(self, client: int, kind: str) -> None:
        self._watch.count(1, kind == "train")
        if kind == "train" and self._round:
            self._round.expected += 1
            self._round.awaited[client] += 1
            self._most_open_updates = max(self._most_open_updates, self._watch.open_updates)

    def settled(self, client: int, kind: str, round: int, metrics: dict[str, float] | None) -> None:
        """A request of that round has its reply, or with no metrics, will not get one."""
        self._watch.count(-1, -(kind == "train"))
        if not (current := self._round if self.number else self._prelude):
            return
        if kind == "train" and round == self.number:
            current.awaited[client] -= 1
        if metrics is None or (kind != "train" and self.number and not round):
            return
        current.replies[kind].append((client, metrics))
        if kind == "train":
            current.delivered += 1
            if round != self.number:
                self.driver.report(StaleUpdate(client, round, self.number - round))

    def report(self, prefix: str, values: Mapping[str, Any] | None) -> None:
        metrics = self._numbers_in(values, prefix)
        with self.driver.lock:
            if self._round:
                self._round.reported |= metrics
            elif metrics and not self.number:
                self._initial_metrics |= metrics
                self.driver.report(InitialMetrics(self._initial_metrics))

    def log(self, values: Mapping[str, object]) -> None:
        """Takes `testbed.log`. After a strategy has returned, its last round is the current one."""
        metrics = {}
        for name, value in values.items():
            if isinstance(value, ArrayRecord):
                self.saw_model(value)
            else:
                metrics[name] = value
        if self.number and not self._round:
            self.driver.report(LateMetrics(self.number, self._numbers_in(metrics, "server.")))
        else:
            self.report("server.", metrics)

    def scoring(self) -> AbstractContextManager[None]:
        return self._during("scoring")

    @contextmanager
    def working(self, part: str) -> Iterator[None]:
        """The server computes, and a busy machine may slow it."""
        begun = self.driver.begin_work()
        yield
        self.driver.end_work(begun, SERVER, self.number, part)

    def saw_model(self, model: ArrayRecord | None) -> None:
        if model:
            self.model = model.copy()  # An app empties a record to save memory.
            self.model_is_current = True

    def saw_updates(self) -> None:
        """The app has taken them. Without a strategy, nothing tells what it made of them."""
        self.model_is_current = self.announced

    def notice(self, topic: str, text: str) -> None:
        """Tells the user, the first time that the topic comes up."""
        if topic not in self._noticed:
            self._noticed.add(topic)
            self.driver.report(Notice(self.number, text))

    def _follow(self, group: int | None) -> None:
        """Starts the round that a `group_id` names, or with none, the next."""
        present = self._round.group if self._round else None
        if group is None:
            self._begin(_Round(), self.number + 1)
        elif present is None or (group < present and not self._watch.open_updates):
            # The app may count from 0, or start a second count.
            self._begin(_Round(group=group), max(group, self.number + 1))
        elif group > present:
            # Several aggregations may pass between two sends, but each takes an update.
            each_happened = group - present <= self._most_open_updates
            offset = self.number - present
            for named in range(present + 1 if each_happened else group, group + 1):
                self._begin(_Round(group=named), named + offset)

    def _begin(self, starting: _Round, number: int) -> None:
        first = not self.number
        with self._during("pause"):
            self.await_turn()
            self.end()
            self.number, self._round = number, starting  # A reply may come during the pause.
            self._turns.clear()
            self.paused = True
            self.driver.report(RoundStarting(number))
            # Clients at work would not wait with the server, so it waits only if it must.
            if first or self.faults or not self._watch.open_requests:
                self.await_turn()
        if first:
            self._watch.split()
            self._origin = self.driver.now()
        starting.started_at = self.driver.now() - self._watch.read().seconds

    @contextmanager
    def _during(self, activity: Activity) -> Iterator[None]:
        with self.driver.lock:
            self._watch.enter(activity)
        try:
            yield
        finally:
            with self.driver.lock:
                self._watch.leave(activity)

    def _numbers_in(self, values: Mapping[str, Any] | None, prefix: str) -> dict[str, float]:
        for name in oversized(values):
            text = f"{prefix}{name} has more than {MOST_NUMBERS} values, so it gets no columns."
            self.notice(text, text)
        return numbers_in(values, prefix)

    def _look_for_nan(self) -> None:
        if self.model and "nan" not in self._noticed and (name := array_with_nan(self.model)):
            self.notice("nan", f"The model holds NaN, in '{name}'.")
