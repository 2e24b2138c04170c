"""Typed events and file descriptors between a run's processes, off the link."""

import errno
import json
import os
import socket
import struct
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TypeVar

import msgspec

from testbed.core.errors import RunError
from testbed.core.events import EVENT_TYPES, Event
from testbed.core.text import escaped

_HEADER = struct.Struct("<II")  # Bytes of the body; descriptors that follow it.
_DESCRIPTORS_AT_ONCE = 250  # The kernel takes 253 in one message.
_ENVELOPE = msgspec.msgpack.Decoder(tuple[str, msgspec.Raw])

E = TypeVar("E", bound=Event)


class ChannelClosed(EOFError):
    """The process at the other end is gone."""


class Channel:
    """One end of a Unix stream socket. It buffers nothing, so `select` on it tells the truth.

    Any thread may send. Sending and receiving raise ChannelClosed once the peer is gone.
    """

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._sending = threading.Lock()

    @classmethod
    def from_fd(cls, descriptor: int) -> "Channel":
        return cls(socket.socket(fileno=descriptor))

    @classmethod
    def pair(cls) -> tuple["Channel", "Channel"]:
        near, far = socket.socketpair()
        return cls(near), cls(far)

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def shut_down(self) -> None:
        """From any thread: a call that is blocked on either end raises ChannelClosed."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def send(self, event: Event, fds: Sequence[int] = ()) -> None:
        body = _encode(event)
        try:
            with self._sending:
                self._socket.sendall(_HEADER.pack(len(body), len(fds)) + body)
                for start in range(0, len(fds), _DESCRIPTORS_AT_ONCE):
                    socket.send_fds(self._socket, [b"+"], fds[start : start + _DESCRIPTORS_AT_ONCE])
        except ConnectionError as error:
            raise ChannelClosed from error

    def send_all(self, events: Iterable[Event]) -> None:
        """In one write."""
        frames = b"".join(_HEADER.pack(len(body), 0) + body for body in map(_encode, events))
        try:
            with self._sending:
                self._socket.sendall(frames)
        except ConnectionError as error:
            raise ChannelClosed from error

    def receive_with_fds(self, printable: bool = False) -> tuple[Event, list[int]]:
        """The next event, and the descriptors that came with it, which the caller now owns.

        Text that is not valid UTF-8 comes as it was sent, or escaped if it must be `printable`.
        """
        fds: list[int] = []
        try:
            size, count = _HEADER.unpack(self._read(_HEADER.size))
            body = self._read(size)
            while len(fds) < count:
                marker, batch, flags, _ = socket.recv_fds(self._socket, 1, _DESCRIPTORS_AT_ONCE)
                if not marker:
                    raise ChannelClosed
                if flags & socket.MSG_CTRUNC:
                    raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
                fds += batch
        except ConnectionError as error:
            raise ChannelClosed from error
        for descriptor in fds:
            os.set_inheritable(descriptor, False)
        return _decode(body, printable), fds

    def receive(self, printable: bool = False) -> Event:
        return self.receive_with_fds(printable)[0]

    def expect(self, kind: type[E]) -> E:
        event = self.receive()
        if not isinstance(event, kind):
            raise RunError(f"Expected {kind.__name__}, but got {event}.")
        return event

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            piece = self._socket.recv(size - len(data), socket.MSG_WAITALL)
            if not piece:
                raise ChannelClosed
            data += piece
        return data


def _encode(event: Event) -> bytes:
    named = (type(event).__name__, event)
    try:
        return msgspec.msgpack.encode(named)
    except UnicodeEncodeError:  # MessagePack's text is UTF-8, while JSON can spell a surrogate.
        return json.dumps(msgspec.to_builtins(named)).encode()


def _decode(body: bytes, printable: bool) -> Event:
    if body.startswith(b"["):
        name, fields = json.loads(body)
        return msgspec.convert(
            escaped(fields) if printable else fields, EVENT_TYPES[name], str_keys=True
        )
    name, fields = _ENVELOPE.decode(body)
    return msgspec.msgpack.decode(fields, type=EVENT_TYPES[name])
