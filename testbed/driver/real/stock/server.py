"""The server's app process: starts a run on the SuperLink, and works it through Flower's Grid."""

import hashlib
import threading
import time
from collections.abc import Mapping
from pathlib import Path

from flwr.app import Message, RecordDict

from testbed.core.channel import Channel
from testbed.core.errors import InputError
from testbed.core.events.learning import AppOrder
from testbed.core.nodes import SERVER
from testbed.driver.real.app import AppDriver
from testbed.driver.real.server import serve
from testbed.driver.real.stock import plumbing
from testbed.driver.real.stock.tags import Tag
from testbed.flower.exchanges import Backend, Exchanges, Request
from testbed.flower.messages import assume_identity
from testbed.flower.private import (
    AcquireTaskRequest,
    ControlHttpClient,
    ErrorCode,
    Fab,
    HeartbeatSender,
    HttpGrid,
    PullTaskInputRequest,
    RuntimeHttpClient,
    StartRunRequest,
    TaskType,
    build_fab_from_disk,
    make_simple_http_retry_invoker,
    make_task_heartbeat_fn_http,
    run_from_proto,
    set_run_id,
)
from testbed.flower.server import Server

POLL_SECONDS = 3
"""As in Flower's own `send_and_receive`."""
_LINK_ERRORS = (
    ErrorCode.MESSAGE_UNAVAILABLE,
    ErrorCode.REPLY_MESSAGE_UNAVAILABLE,
    ErrorCode.NODE_UNAVAILABLE,
)


def main(order: AppOrder, fds: list[int], control: Channel) -> None:
    plumbing.connect_through(fds[0], SERVER)
    assume_identity(order.node)
    driver, clients = AppDriver(control), order.topology.clients
    backend = _SuperLink(_start_run(Path(order.app_folder)), clients, control)
    try:
        server = Server(order, driver, backend)
        serve(server, lambda: backend.listen(server.exchanges), control)
    finally:
        for client in range(clients):
            backend.forget(client)


def _start_run(app_folder: Path) -> HttpGrid:
    """What `flwr run`, the SuperExec and `flwr-serverapp` do between them."""
    try:
        bundle = build_fab_from_disk(app_folder)
    except ValueError as error:
        raise InputError(f"transport: Flower cannot deploy {app_folder}. {error}") from error
    address = plumbing.api_address(SERVER)
    patient = make_simple_http_retry_invoker()  # The SuperLink is only just starting.
    url = f"http://{address}"
    with ControlHttpClient(url, retry_invoker=patient) as operator:
        fab = Fab(hash_str=hashlib.sha256(bundle).hexdigest(), content=bundle)
        operator.StartRun(StartRunRequest(fab=fab))
    with RuntimeHttpClient(url) as executor:
        task = executor.AcquireTask(AcquireTaskRequest(supported_task_types=[TaskType.SERVER_APP]))
    grid = HttpGrid(address, insecure=True, token=task.token)
    HeartbeatSender(make_task_heartbeat_fn_http(grid._runtime_client)).start()
    given = grid._runtime_client.PullTaskInput(PullTaskInputRequest())
    grid.set_run(run_from_proto(given.run))
    return grid


class _SuperLink(Backend):
    """The app sees our steady ids of the run and the nodes, where Flower draws new ones."""

    def __init__(self, grid: HttpGrid, clients: int, control: Channel) -> None:
        self._grid = grid
        self._control = control
        self._registrations = [plumbing.registration_of(client) for client in range(clients)]
        self._unsent: list[tuple[Tag, float, RecordDict]] = []
        self._awaited: dict[str, Tag] = {}
        self._poll_now = threading.Event()

    def send(self, requests: list[Request], contents: Mapping[int, RecordDict]) -> None:
        for request in requests:
            tag = Tag(request.number, request.client, request.kind, request.envelope)
            tag.report_sent(self._control, "downlink", contents[request.client])
            self._unsent.append((tag, request.deadline, contents[request.client]))
        self._push()
        self.hurry()

    def _push(self) -> None:
        """Keeps back what is for a SuperNode that has not registered yet."""
        waiting, self._unsent = self._unsent, []
        ready = []
        for tag, deadline, content in waiting:
            registration = self._registrations[tag.client]
            if (left := deadline - time.monotonic()) <= 0:
                continue
            if not registration.is_symlink():
                self._unsent.append((tag, deadline, content))
                continue
            node_id, message_type = int(registration.readlink().name), tag.envelope.message_type
            message = Message(content, node_id, message_type, ttl=left, group_id=tag.written())
            set_run_id(message, self._grid.run.run_id)
            ready.append(message)
        for message_id, message in zip(self._grid.push_messages(ready), ready, strict=False):
            if message_id:
                self._awaited[message_id] = Tag.of(message)

    def hurry(self) -> None:
        self._poll_now.set()

    def listen(self, exchanges: Exchanges) -> None:
        while True:
            self._poll_now.wait(POLL_SECONDS)
            self._poll_now.clear()
            with exchanges.rounds.driver.lock:
                self._push()
                for reply in self._grid.pull_messages(list(self._awaited)) if self._awaited else ():
                    tag = self._awaited.pop(reply.metadata.reply_to_message_id)
                    if request := exchanges.find(tag.number, tag.client):
                        self._take(reply, tag, request, exchanges)

    def _take(self, reply: Message, tag: Tag, request: Request, exchanges: Exchanges) -> None:
        if reply.has_error() and reply.error.code in _LINK_ERRORS:
            exchanges.dropped(request, reply.error.reason or "the SuperLink has no reply")
            return
        tag.report_arrived(self._control, "uplink")
        if reply.has_error():
            exchanges.replied(request, Message(reply.error, reply_to=request.stub))
        else:
            exchanges.replied(request, Message(reply.content, reply_to=request.stub))

    def abandon(self, request: Request) -> None:
        """Flower cannot cancel a transfer. The message's time to live ends it."""
        self._awaited = {
            message_id: tag
            for message_id, tag in self._awaited.items()
            if (tag.number, tag.client) != (request.number, request.client)
        }

    def forget(self, client: int) -> None:
        self._registrations[client].unlink(missing_ok=True)
