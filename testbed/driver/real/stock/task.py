"""Flower's `flwr-clientapp`, which handles one message, with the ClientApp seeded and timed.

Its start is part of what is measured, so it imports little of the testbed.
"""

import sys
import time
from functools import partial

import msgspec
from flwr.app import Context, Error, Message, RecordDict

from testbed.core.channel import Channel
from testbed.core.errors import InputError
from testbed.core.events.learning import OVERDUE, AppOrder
from testbed.core.events.run import Failed
from testbed.driver.real.app import AppDriver
from testbed.driver.real.stock import plumbing
from testbed.driver.real.stock.tags import Tag
from testbed.flower.messages import context_of, request_from
from testbed.flower.private import ErrorCode, LoadClientAppError, load_app, replace, run_clientapp
from testbed.flower.worker import Worker


class Brief(msgspec.Struct, frozen=True):
    order: AppOrder
    clientapp: str
    token: str
    modem: int
    """Inherited descriptors."""
    control: int


def main(brief: Brief) -> None:
    order, control = brief.order, Channel.from_fd(brief.control)

    load = partial(load_app, brief.clientapp, LoadClientAppError, order.app_folder)

    def answer(message: Message, context: Context) -> Message:
        tag = Tag.of(message)
        tag.report_arrived(control, "downlink")
        ttl = message.metadata.created_at + message.metadata.ttl - time.time()
        deadline = time.monotonic() + ttl
        request = request_from(message.content, tag.envelope, order.node, ttl)
        own_context = context_of(order)
        own_context.state = context.state
        try:
            worker = Worker(order, AppDriver(control), load)
            reply = worker.handle(order, own_context, request, tag.envelope, deadline)
        except InputError as error:
            control.send(Failed(str(error), bad_input=True))
            raise
        context.state = own_context.state
        if not reply:  # The SuperNode takes no other message until it has a reply.
            return Message(Error(ErrorCode.REPLY_MESSAGE_UNAVAILABLE, OVERDUE), reply_to=message)
        tag.report_sent(control, "uplink", reply.content if reply.has_content() else RecordDict())
        if reply.has_error():
            return Message(reply.error, reply_to=message)
        return Message(reply.content, reply_to=message)

    plumbing.connect_through(brief.modem, order.node)
    replace("get_load_client_app_fn", lambda **_: lambda *_: answer)
    run_clientapp(plumbing.api_address(order.node), brief.token, insecure=True)


if __name__ == "__main__":
    main(msgspec.json.decode(sys.stdin.buffer.read(), type=Brief))
