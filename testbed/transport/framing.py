"""Messages and their receipts on a reliable byte stream."""

import struct

from testbed.core.delivery import Body, Buffer, Send
from testbed.transport.spool import Spool
from testbed.transport.station import Station

_HEADER = struct.Struct("<II")  # The message, and the size of its body. A receipt has none.


def frame(send: Send, recipient: int) -> Body:
    body = send.body(recipient)
    return Body(_HEADER.pack(send.message, len(body)), *body.pieces)


class FrameReader:
    """Delivers the messages of one stream, and confirms those that it gets a receipt for."""

    def __init__(self, station: Station, peer: int) -> None:
        self._station, self._peer = station, peer
        self._header = b""
        self._body: Spool | None = None
        self._received = 0

    @property
    def is_in_mid_message(self) -> bool:
        return bool(self._header)

    def feed(self, data: Buffer) -> tuple[bytes, list[int]]:
        """Returns the receipts to write back, and the messages that the peer has confirmed."""
        receipts, confirmed, rest = b"", [], memoryview(data)
        while rest:
            lacking = _HEADER.size - len(self._header)
            self._header, rest = self._header + rest[:lacking], rest[lacking:]
            if len(self._header) < _HEADER.size:
                break
            message, size = _HEADER.unpack(self._header)
            if not size:
                self._station.confirm(self._peer, message)
                confirmed.append(message)
            else:
                if self._body is None:
                    self._station.begin(self._peer, message)
                    self._body, self._received = Spool(), 0
                piece = rest[: size - self._received]
                self._body.write(self._received, piece)
                self._received, rest = self._received + len(piece), rest[len(piece) :]
                if self._received < size:
                    break
                self._station.deliver(self._peer, message, self._body)
                receipts += _HEADER.pack(message, 0)
            self._header, self._body = b"", None
        return receipts, confirmed
