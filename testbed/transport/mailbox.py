"""The socket between an app and its modem, on which no event is ever half written.

An event lies in shared memory, behind the bytes that it describes. The socket carries only that
memory's descriptor and the event's offset, in one write that the kernel does whole or not at all.
So an app that is killed, stopped or short of CPU in mid-send cannot hold up its modem.
"""

import os
import socket
import struct
import time
from typing import Generic, NamedTuple, TypeVar

import msgspec

from testbed.core.channel import ChannelClosed
from testbed.core.errors import RunError
from testbed.transport.spool import Spool

_OFFSET = struct.Struct("<Q")
# Comes before the event, and is 0 until that is sent. Twice, since it may be read as it is written.
_STAMP = struct.Struct("<dd")

T = TypeVar("T")


class Letter(NamedTuple):
    """An event that has been written behind a body."""

    spool: Spool
    body_end: int

    @classmethod
    def write(cls, event: msgspec.Struct, body: Spool) -> "Letter":
        letter = cls(body, len(body))
        body.append(_STAMP.pack(0, 0) + msgspec.msgpack.encode(event))
        return letter


class Mailbox(Generic[T]):
    """Raises ChannelClosed once the other end is, and BlockingIOError if told not to block."""

    def __init__(self, descriptor: int, incoming: object, blocking: bool) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(blocking)
        self._decoder: msgspec.msgpack.Decoder[T] = msgspec.msgpack.Decoder(incoming)

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def send(self, letter: Letter) -> None:
        try:
            socket.send_fds(
                self._socket, [_OFFSET.pack(letter.body_end)], [letter.spool.descriptor]
            )
        except ConnectionError as error:
            raise ChannelClosed from error
        # Stamped afterwards, so that the sender's own wait for a CPU is not laid on the receiver.
        now = time.monotonic()
        letter.spool.write(letter.body_end, _STAMP.pack(now, now))

    def receive(self) -> tuple[T, memoryview, float]:
        """The next event, its body, and a time since which it has surely been waiting."""
        try:
            offset, descriptors, _, _ = socket.recv_fds(self._socket, _OFFSET.size, 1)
        except ConnectionError as error:
            raise ChannelClosed from error
        if not offset:
            raise ChannelClosed
        if not descriptors:
            raise RunError("Too many open files. Raise the limit with `ulimit -n`.")
        os.set_inheritable(descriptors[0], False)
        view, (body_end,) = Spool(descriptors[0]).view(), _OFFSET.unpack(offset)
        sent_at, again = _STAMP.unpack_from(view, body_end)
        event = self._decoder.decode(view[body_end + _STAMP.size :])
        return event, view[:body_end], sent_at if sent_at == again != 0 else time.monotonic()
