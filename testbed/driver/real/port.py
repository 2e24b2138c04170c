"""The app's side of its modem. Bytes cross in shared memory, and are copied once.

A header lies in that memory, behind the bytes that it describes. The socket carries only the
memory's descriptor and the header's offset, in one write that the kernel does whole or not at all.
So an app that is killed, stopped or short of CPU in mid-send cannot hold up its modem.
"""

import mmap
import os
import select
import socket
import struct
import time
import weakref
from typing import Any

import msgspec

from testbed.core.channel import ChannelClosed
from testbed.core.delivery import MAX_MESSAGE_BYTES, Buffer, Delivery, Measured, Send
from testbed.core.errors import InputError, RunError
from testbed.transport.spool import Memory
from testbed.transport.station import Ranges

_WORTH_MAPPING = 65536
_OFFSET = struct.Struct("<Q")
# Comes before the header, and is 0 until that is sent. Twice, as it may be read as it is written.
_STAMP = struct.Struct("<dd")
# An app and its modem read one clock, so a deadline can pass between them.
SendHeader = tuple[int, float | None, list[int], list[int]]
"""The message, its deadline, its recipients, and where the shared part and each own part end."""
DeliveryHeader = tuple[int, int, Ranges | None, float, Measured]
"""The message, its sender, the ranges that arrived, its deadline, and the path to the sender."""


class SharedMemory(Memory):
    """A memfd, which another process can map."""

    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = os.memfd_create("message") if descriptor is None else descriptor
        weakref.finalize(self, os.close, self.descriptor)

    def __len__(self) -> int:
        return os.fstat(self.descriptor).st_size

    def write(self, offset: int, data: Buffer) -> None:
        rest = memoryview(data)
        if not rest.nbytes:
            return
        rest = rest.cast("B")
        while rest:
            written = os.pwrite(self.descriptor, rest, offset)
            offset, rest = offset + written, rest[written:]

    def reserve(self, offset: int, size: int) -> None:
        os.posix_fallocate(self.descriptor, offset, size)

    def tail(self, size: int) -> bytes:
        return os.pread(self.descriptor, size, max(len(self) - size, 0))

    def view(self) -> memoryview:
        size = len(self)
        if size < _WORTH_MAPPING:
            return memoryview(bytearray(self.tail(size)))
        return memoryview(mmap.mmap(self.descriptor, size, mmap.MAP_SHARED | mmap.MAP_POPULATE))


class MemorySocket:
    """Raises ChannelClosed once the other end is, and BlockingIOError if told not to block."""

    def __init__(self, descriptor: int, header_type: object, blocking: bool) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(blocking)
        self.fileno, self.close = self._socket.fileno, self._socket.close
        self._decoder = msgspec.msgpack.Decoder(header_type)

    def send(self, header: object, body: SharedMemory, size: int) -> None:
        """Sends the first `size` bytes of `body`. It may be called again after it would block."""
        body.write(size, _STAMP.pack(0, 0) + msgspec.msgpack.encode(header))
        try:
            socket.send_fds(self._socket, [_OFFSET.pack(size)], [body.descriptor])
        except ConnectionError as error:
            raise ChannelClosed from error
        # Stamped afterwards, so that the sender's own wait for a CPU is not laid on the receiver.
        now = time.monotonic()
        body.write(size, _STAMP.pack(now, now))

    def receive(self) -> tuple[Any, memoryview, float]:
        """The next header, its body, and a time since which it has surely been waiting."""
        try:
            offset, descriptors, _, _ = socket.recv_fds(self._socket, _OFFSET.size, 1)
        except ConnectionError as error:
            raise ChannelClosed from error
        if not offset:
            raise ChannelClosed
        if not descriptors:
            raise RunError("Too many open files. Raise the limit with `ulimit -n`.")
        os.set_inheritable(descriptors[0], False)
        view, (size,) = SharedMemory(descriptors[0]).view(), _OFFSET.unpack(offset)
        sent_at, again = _STAMP.unpack_from(view, size)
        header = self._decoder.decode(view[size + _STAMP.size :])
        return header, view[:size], sent_at if sent_at == again != 0 else time.monotonic()


class Port:
    """Any thread may send or cancel, and one may receive. Raises EOFError if the modem is gone."""

    def __init__(self, descriptor: int) -> None:
        self._modem = MemorySocket(descriptor, DeliveryHeader, blocking=True)
        # The descriptor is readable exactly when `receive` would not wait.
        self.fileno, self.close = self._modem.fileno, self._modem.close
        self._readable = select.poll()
        self._readable.register(descriptor, select.POLLIN)

    def send(self, send: Send) -> None:
        """Returns once the bytes are copied."""
        deadline = None if send.ttl is None else time.monotonic() + send.ttl
        largest = max(map(send.size_for, send.own_pieces), default=0)
        if largest > MAX_MESSAGE_BYTES:
            raise InputError(
                f"A message of {largest:,} bytes is too large: the limit is just under 2 GiB. "
                "Send a smaller model, or choose a codec."
            )
        memory, ends = SharedMemory(), []
        for pieces in (send.shared_pieces, *send.own_pieces.values()):
            for piece in pieces:
                memory.write(len(memory), piece)
            ends.append(len(memory))
        self._modem.send((send.message, deadline, list(send.own_pieces), ends), memory, ends[-1])

    def cancel(self, message: int) -> None:
        self._modem.send(message, SharedMemory(), 0)

    def receive(self, timeout: float | None = None) -> Delivery | None:
        """The next message, or None if none comes within `timeout` seconds."""
        if not self._readable.poll(None if timeout is None else min(max(timeout, 0), 2e6) * 1000):
            return None
        (message, sender, arrived, deadline, measured), body, _ = self._modem.receive()
        delivery = Delivery(message, sender, arrived=arrived, deadline=deadline, measured=measured)
        return delivery.with_body(body)


def read_send(header: SendHeader, body: memoryview, now: float) -> Send:
    """What `Port.send` was given, as its modem maps it."""
    message, deadline, recipients, ends = header
    own = {recipient: [body[ends[n] : ends[n + 1]]] for n, recipient in enumerate(recipients)}
    return Send(message, [body[: ends[0]]], own, None if deadline is None else deadline - now)
