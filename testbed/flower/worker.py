"""Runs the ClientApp on one message: seeded, timed, and stopped at the deadline."""

import faulthandler
import select
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from testbed.apps.common.errors import AppInputError
from testbed.core.channel import Channel
from testbed.core.cpu import waited_for_cpu
from testbed.core.errors import InputError
from testbed.core.events.learning import AppOrder, ClientBusy, ClientWorked
from testbed.core.text import escaped
from testbed.flower.contention import report_wait
from testbed.flower.messages import Envelope, kind_of
from testbed.flower.metrics import metrics_of
from testbed.flower.private import ErrorCode, handled_types
from testbed.flower.seeding import Seeder

OVERDUE = "still computing at the deadline"
_PARTS = {"train": "training", "evaluate": "evaluation", "query": "queries"}
_NUDGE_SECONDS = 0.25  # An app may swallow the first interruption.


class _Overdue(BaseException):
    """Not an Exception, so that the app's own handlers let it pass."""


class Worker:
    def __init__(
        self,
        order: AppOrder,
        control: Channel,
        load: Callable[[], ClientApp],
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        self._now = now
        self._order = order
        self._control = control
        self._seeder = Seeder(order.seed, order.node, order.threads)
        with self._seeder.importing():
            self._app = load()
        self._interruptible = False
        signal.signal(signal.SIGALRM, self._interrupt)
        faulthandler.register(signal.SIGALRM, chain=True)  # The log shows where it hung.

    @property
    def trains(self) -> bool:
        """False only if the app surely has no function for training."""
        if type(self._app) is not ClientApp or not (types := handled_types(self._app)):
            return True
        return any(name.startswith("train.") for name in types)

    def handle(self, request: Message, envelope: Envelope, context: Context) -> Message | None:
        """The reply, or None if the deadline came first."""
        kind = kind_of(request)  # Before a mod can change the request.
        self._control.send(ClientBusy(self._order.node, envelope.deadline))
        self._seeder.reseed(envelope.round, envelope.message_type, envelope.turn)
        started, waited = self._now(), waited_for_cpu()
        reply, error = None, ""
        try:
            with self._until(envelope.deadline):
                reply = self._app(request, context)
                if not isinstance(reply, Message):
                    raise TypeError(f"The ClientApp returned {type(reply).__name__}, no Message.")
                if reply.has_error() and reply.error.reason:
                    cleaned = Error(reply.error.code, escaped(reply.error.reason))
                    reply = Message(cleaned, reply_to=request)
        except _Overdue:
            reply, error = None, OVERDUE
        except AppInputError as refusal:
            raise InputError(str(refusal)) from refusal
        except (Exception, SystemExit) as raised:
            error, reply = _cause_of(raised), error_reply(raised, request)

        compute = self._order.compute if kind == "train" and reply and not error else None
        overrun = 0.0 if compute is None else max(0.0, self._now() - started - compute)
        if compute is None:
            report_wait(self._control, self._order.node, envelope.round, _PARTS[kind], waited)
        else:
            self._hold_until(min(started + compute, envelope.deadline))
            if started + compute > envelope.deadline:
                reply, error = None, OVERDUE
        self._control.send(
            ClientWorked(
                client=self._order.node,
                round=envelope.round,
                kind=kind,
                started_at=started,
                compute_seconds=self._now() - started,
                overrun_seconds=overrun,
                metrics=metrics_of(reply) if reply else {},
                error=error,
            )
        )
        return reply

    @contextmanager
    def _until(self, deadline: float) -> Iterator[None]:
        try:
            self._interruptible = True
            left = max(deadline - self._now(), 1e-6)
            signal.setitimer(signal.ITIMER_REAL, left, _NUDGE_SECONDS)
            yield
        finally:
            self._interruptible = False
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _interrupt(self, *_: object) -> None:
        if self._interruptible:
            raise _Overdue

    def _hold_until(self, moment: float) -> None:
        """The end of the run cuts it short."""
        stop = select.poll()
        stop.register(self._control, select.POLLIN)
        stop.poll(max(0.0, moment - self._now()) * 1000)


def error_reply(raised: BaseException, request: Message) -> Message:
    """Also prints the traceback to the client's log."""
    traceback.print_exception(raised)
    reason = f"{_cause_of(raised)}\n\n{escaped(_traceback_of(raised))}"
    return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=request)


def _cause_of(error: BaseException) -> str:
    # Unlike `str`, this survives an exception whose own `__str__` raises.
    text = str(traceback.TracebackException(type(error), error, None))
    return escaped(f"{type(error).__name__}: {text}")


def _traceback_of(error: BaseException) -> str:
    """From the ClientApp inward."""
    frames = error.__traceback__ and error.__traceback__.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))
