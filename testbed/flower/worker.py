"""Runs the ClientApp on one message: seeded, timed, and stopped at the deadline."""

import traceback
from collections.abc import Callable

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from testbed.apps.common.errors import AppInputError
from testbed.core.errors import InputError
from testbed.core.events.learning import OVERDUE, AppOrder, ClientBusy, ClientWorked
from testbed.core.text import escaped
from testbed.flower.driver import ClientDriver, Overdue
from testbed.flower.messages import Envelope, kind_of
from testbed.flower.metrics import metrics_of
from testbed.flower.private import ErrorCode, handled_types
from testbed.flower.seeding import Seeder

_PARTS = {"train": "training", "evaluate": "evaluation", "query": "queries"}


class Worker:
    """Holds the ClientApp, and runs it for any client. The import is seeded as for `order`'s."""

    def __init__(
        self, order: AppOrder, driver: ClientDriver, load: Callable[[], ClientApp]
    ) -> None:
        self._driver = driver
        self._seeder = Seeder(order.seed, order.node, order.threads)
        with self._seeder.importing():
            self._app = load()

    @property
    def trains(self) -> bool:
        """False only if the app surely has no function for training."""
        if type(self._app) is not ClientApp or not (types := handled_types(self._app)):
            return True
        return any(name.startswith("train.") for name in types)

    def handle(
        self,
        order: AppOrder,
        context: Context,
        request: Message,
        envelope: Envelope,
        deadline: float,
    ) -> Message | None:
        """The reply of the order's client, or None if the deadline came first."""
        kind, driver = kind_of(request), self._driver  # Before a mod can change the request.
        driver.report(ClientBusy(order.node, deadline))
        self._seeder.node = order.node
        self._seeder.reseed(envelope.round, envelope.message_type, envelope.turn)
        started, begun = driver.now(), driver.begin_work()
        reply, error = None, ""
        try:
            with driver.limit(deadline):
                reply = self._app(request, context)
                if not isinstance(reply, Message):
                    raise TypeError(f"The ClientApp returned {type(reply).__name__}, no Message.")
                if reply.has_error() and reply.error.reason:
                    cleaned = Error(reply.error.code, escaped(reply.error.reason))
                    reply = Message(cleaned, reply_to=request)
        except Overdue:
            reply, error = None, OVERDUE
        except AppInputError as refusal:
            raise InputError(str(refusal)) from refusal
        except (Exception, SystemExit) as raised:
            error, reply = _cause_of(raised), error_reply(raised, request)

        compute = order.compute if kind == "train" and reply and not error else None
        overrun = 0.0 if compute is None else max(0.0, driver.now() - started - compute)
        if compute is None:
            driver.end_work(begun, order.node, envelope.round, _PARTS[kind])
        else:
            driver.hold(min(started + compute, deadline))
            if started + compute > deadline:
                reply, error = None, OVERDUE
        driver.report(
            ClientWorked(
                client=order.node,
                round=envelope.round,
                kind=kind,
                started_at=started,
                compute_seconds=driver.now() - started,
                overrun_seconds=overrun,
                metrics=metrics_of(reply) if reply else {},
                error=error,
            )
        )
        return reply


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
