"""The server: a ServerApp on our Grid, from its import to its saved model."""

import threading
import traceback
from contextlib import suppress
from pathlib import Path

from flwr.serverapp import ServerApp

from testbed import network
from testbed.apps.common.errors import AppInputError
from testbed.core import app_log
from testbed.core.errors import InputError
from testbed.core.events import Event
from testbed.core.events.edges import EdgeLost
from testbed.core.events.learning import AppFinished, AppOrder, NoTraining, Proceed
from testbed.core.events.run import ClientBack, ClientLost, ModelSaved, ModelSaving
from testbed.flower import legacy, model, over_the_air, private
from testbed.flower.averaging import AveragingCheck
from testbed.flower.backend import LinkBackend
from testbed.flower.control import Control
from testbed.flower.driver import ServerDriver
from testbed.flower.exchanges import Backend, Exchanges
from testbed.flower.grid import LinkGrid
from testbed.flower.loading import load, unload
from testbed.flower.messages import assume_identity, context_of
from testbed.flower.observer import observe
from testbed.flower.presence import Presence
from testbed.flower.rounds import Rounds
from testbed.flower.seeding import Seeder
from testbed.message.settings import MessageSettings
from testbed.message.weighting import ArrivalWeighting


class Server:
    """A process can have only one, as it hooks into Flower's classes."""

    def __init__(self, order: AppOrder, driver: ServerDriver, backend: Backend) -> None:
        self._order, self._driver, self._backend = order, driver, backend
        self._rounds = Rounds(driver, backend.round_metrics, order.faults)
        self.exchanges = Exchanges(backend, self._rounds, order.topology.clients)
        self.exchanges.presence = Presence(self._rounds, order.availabilities, order.seed)
        weighted = MessageSettings.model_validate(order.messages).weighting == "arrival"
        weighting = ArrivalWeighting(driver.report) if weighted else None
        self._grid = LinkGrid(self.exchanges, order.round_timeout, weighting)
        if any(edge.messages is not None for edge in order.edges.values()):
            what = "each edge sends only the mean of its clients' updates"
            fix = "Write `aggregate: store` under `edge` to pass each one on."
            self._grid.checks.append(AveragingCheck(self._rounds, what, fix))
        if isinstance(backend, LinkBackend) and (channel := backend.noise.over_the_air):
            rate = order.control["symbol_rate"]
            self._grid.over_the_air = over_the_air.OverTheAir(channel, rate, self._rounds)
            check = AveragingCheck(self._rounds, over_the_air.WHAT, over_the_air.FIX, merges=False)
            self._grid.checks.append(check)
        self._control = Control(order, self.exchanges, backend)
        self.exchanges.watcher = network.listener = self._control
        self._grid.quorum.policy = self._control.select if self._control.selects else None
        self.completed = self._saved = False
        self._saving = threading.Lock()
        assume_identity(order.node)
        # Before the import, which may bind Flower's functions to names of the app's own.
        observe(self._rounds, self._grid.will_train)
        app_log.listener = self._rounds
        legacy.adapt(self._grid)
        private.replace("sample_nodes", self._grid.quorum.sample_nodes)
        with Seeder(order.seed, order.node, order.threads).importing():
            self._app = load(ServerApp, order.app_folder)

    def handle(self, event: Event) -> None:
        """Takes what the experiment says."""
        match event:
            case Proceed():
                self._rounds.proceed()
            case ClientLost():
                self.exchanges.lose(event)
            case ClientBack(client):
                self.exchanges.regain(client)
            case EdgeLost(edge):
                with self._driver.lock:
                    self._backend.forget(edge)
            case NoTraining():
                self._rounds.clients_train = False

    def run(self) -> None:
        """From the first Proceed to the app's end."""
        self._rounds.await_turn()
        try:
            self._call_app()
            self.exchanges.finish()
            self._control.finish()
        except BaseException:
            self.break_off()
            raise
        self._save()
        self.completed = True
        unload()
        self._driver.report(AppFinished())

    def break_off(self) -> None:
        """Saves the model of a run that ends early."""
        try:
            self._save()
        except Exception:  # A full disk must not hide why the run ended.
            with suppress(OSError):
                traceback.print_exc()

    def _call_app(self) -> None:
        try:
            self._app(self._grid, context_of(self._order))
        except AppInputError as error:
            raise InputError(str(error)) from error
        except SystemExit as request:
            if request.code:
                raise

    def _save(self) -> None:
        """Once, in whichever thread ends the run. A busy app may hold the driver's lock."""
        file = Path(self._order.model_file)
        with self._saving:
            if not self._saved and (latest := self._rounds.model):
                if not self._rounds.model_is_current:
                    self._rounds.notice(
                        "model",
                        f"{file.name} is the last model that was sent, without the last "
                        "updates. Pass the final one to `testbed.log(model=arrays)`.",
                    )
                self._driver.report(ModelSaving(latest.count_bytes()))
                self._driver.report(ModelSaved(model.save(latest, file)))
                self._saved = True
