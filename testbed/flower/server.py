"""The server's process: runs the ServerApp on our Grid."""

import os
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from flwr.app import Context
from flwr.serverapp import ServerApp

from testbed.apps.common.errors import AppInputError
from testbed.core import app_log
from testbed.core.channel import Channel, ChannelClosed
from testbed.core.errors import InputError
from testbed.core.events.learning import AppFinished, AppOrder, NoTraining, Proceed
from testbed.core.events.run import ClientBack, ClientLost, ModelSaved, ModelSaving, Ready, Stop
from testbed.core.nodes import SERVER
from testbed.driver.real.port import Port
from testbed.flower import legacy, model
from testbed.flower.carrier import Carrier
from testbed.flower.exchanges import Exchanges
from testbed.flower.grid import LinkGrid
from testbed.flower.identity import assume_identity
from testbed.flower.loading import load, unload
from testbed.flower.observer import observe
from testbed.flower.radio import Radio
from testbed.flower.rounds import Rounds
from testbed.flower.seeding import Seeder
from testbed.message.endpoints import ServerEndpoint
from testbed.message.settings import MessageSettings
from testbed.message.weighting import ArrivalWeighting


def main(order: AppOrder, fds: list[int], control: Channel) -> None:
    settings = MessageSettings.model_validate(order.messages)
    radio = Radio(Port(fds[0]), ServerEndpoint(settings, order.seed), control)
    serve(order, radio, assume_identity(order), control)


def serve(order: AppOrder, carrier: Carrier, context: Context, control: Channel) -> None:
    """Loads the ServerApp and runs it to its end."""
    rounds = Rounds(control, carrier.round_metrics)
    rounds.faults = order.faults
    ending = _Ending(rounds, Path(order.model_file), control)
    exchanges = Exchanges(carrier, rounds, order.clients, control)
    weighted = MessageSettings.model_validate(order.messages).weighting == "arrival"
    grid = LinkGrid(
        exchanges, rounds, order.round_timeout, ArrivalWeighting(control.send) if weighted else None
    )
    # Before the import, which may bind Flower's functions to names of the app's own.
    observe(rounds)
    app_log.listener = rounds
    legacy.adapt(grid)
    grid.quorum.replace_sampling()
    with Seeder(order.seed, SERVER, order.threads).importing():
        app = load(ServerApp, order.app_folder)

    _in_background(lambda: _follow(control, rounds, exchanges, ending), exchanges, ending)
    _in_background(lambda: carrier.listen(exchanges), exchanges, ending)
    control.send(Ready())
    rounds.await_turn()
    try:
        _run(app, grid, context)
        exchanges.finish()
    except BaseException:
        ending.break_off()
        raise
    ending.complete()
    unload()
    control.send(AppFinished())


def _run(app: ServerApp, grid: LinkGrid, context: Context) -> None:
    try:
        app(grid, context)
    except AppInputError as error:
        raise InputError(str(error)) from error
    except SystemExit as request:
        if request.code:
            raise


class _Ending:
    """Saves the model once, in whichever thread ends the run.

    It never takes the rounds' lock, which a busy app may hold for long.
    """

    def __init__(self, rounds: Rounds, file: Path, control: Channel) -> None:
        self.completed = False
        self._rounds = rounds
        self._file = file
        self._control = control
        self._saving = threading.Lock()
        self._saved = False

    def complete(self) -> None:
        self._save()
        self.completed = True

    def break_off(self) -> None:
        try:
            self._save()
        except Exception:  # A full disk must not hide why the run ended.
            with suppress(OSError):
                traceback.print_exc()

    def exit(self) -> NoReturn:
        self.break_off()
        os._exit(0)

    def _save(self) -> None:
        with self._saving:
            if not self._saved and (latest := self._rounds.model):
                if not self._rounds.model_is_current:
                    self._rounds.notice(
                        "model",
                        f"{self._file.name} is the last model that was sent, without the last "
                        "updates. Pass the final one to `testbed.log(model=arrays)`.",
                    )
                self._control.send(ModelSaving(latest.count_bytes()))
                self._control.send(ModelSaved(model.save(latest, self._file)))
                self._saved = True


def _follow(control: Channel, rounds: Rounds, exchanges: Exchanges, ending: _Ending) -> None:
    while True:
        match control.receive():
            case Proceed():
                rounds.proceed()
            case ClientLost() as lost:
                exchanges.lose(lost)
            case ClientBack(client):
                exchanges.regain(client)
            case NoTraining():
                rounds.clients_train = False
            case Stop() if not ending.completed:
                ending.exit()


def _in_background(work: Callable[[], None], exchanges: Exchanges, ending: _Ending) -> None:
    def guarded() -> None:
        try:
            work()
        except ChannelClosed:
            ending.exit()
        except BaseException as error:
            exchanges.fail(error)

    threading.Thread(target=guarded, daemon=True).start()
