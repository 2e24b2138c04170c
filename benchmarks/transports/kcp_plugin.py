"""KCP as an outside transport. Name it as `transport: ./kcp_plugin.py:Kcp`.

Each message is a conversation of its own, so a cancelled one or a restarted peer needs no care.
"""

import struct
from collections.abc import Iterator

import kcp
from kcp.exceptions import KCPException
from pydantic import Field

from testbed.core.settings import Settings
from testbed.transport.base import NEVER, Datagrams, DatagramTransport
from testbed.transport.body import Body, Send
from testbed.transport.framing import FrameReader, frame
from testbed.transport.paced.wire import CRC_BYTES, is_sealed, seal
from testbed.transport.station import Station

_CONVERSATION = struct.Struct("<I")  # Starts every KCP datagram. Alone, it is our receipt.
_KCP_HEADER_BYTES = 24
_SEGMENTS_A_WRITE = 64
_TICK = 0.002


class Kcp(DatagramTransport):
    """KCP in its fastest mode: no delay, fast resend, and no congestion control."""

    class Options(Settings):
        window: int = Field(128, ge=1, le=32768)
        """Packets in flight. It is all that keeps the link's queue from overflowing."""
        resend: int = Field(2, ge=0)
        """Resends a packet after so many later ones are acknowledged; 0 waits for the timer."""

    def __init__(self, options: Options, station: Station) -> None:
        super().__init__(options, station)
        self._sending: dict[tuple[int, int], _Sending] = {}
        self._receiving: dict[tuple[int, int], tuple[kcp.KCP, FrameReader]] = {}
        self._heard: dict[kcp.KCP, None] = {}  # In order, so that virtual time repeats.
        self._outbox: list[Datagrams] = []
        self._tick_at = NEVER

    def send(self, send: Send, now: float) -> None:
        for peer in send.own:
            conversation = self._open(peer, 2 * send.message + (self.station.node > peer))
            self._sending[peer, send.message] = _Sending(conversation, frame(send, peer))

    def cancel(self, message: int, now: float) -> None:
        self._sending = {key: value for key, value in self._sending.items() if key[1] != message}

    def wake_at(self) -> float:
        return self._tick_at

    def receive(self, datagram: bytes, peer: int, now: float) -> None:
        content = datagram[:-CRC_BYTES]
        if not is_sealed(datagram) or len(content) < _CONVERSATION.size:
            self.station.drop("corrupt")
            return
        (number,) = _CONVERSATION.unpack_from(content)
        message, upwards = divmod(number, 2)
        try:
            if upwards == (self.station.node > peer):
                self._take_answer(content, peer, message, now)
            else:
                self._take_data(content, peer, number, now)
        except (KCPException, OverflowError):
            self.station.drop("malformed")

    def transmit(self, now: float) -> Iterator[Datagrams]:
        for sending in self._sending.values():
            sending.feed(self._segment_bytes, self.options.window)
            self._heard[sending.conversation] = None
        for conversation in self._heard:
            conversation.update(_milliseconds(now))
            conversation.flush()
        self._heard.clear()
        self._tick_at = now + _TICK if self._sending else NEVER
        outbox, self._outbox = self._outbox, []
        yield from outbox

    @property
    def _segment_bytes(self) -> int:
        return self.station.max_datagram - CRC_BYTES - _KCP_HEADER_BYTES

    def _open(self, peer: int, number: int) -> kcp.KCP:
        conversation = kcp.KCP(
            number,
            max_transmission=self.station.max_datagram - CRC_BYTES,
            no_delay=True,
            update_interval=10,
            resend_count=self.options.resend,
            no_congestion_control=True,
            send_window_size=self.options.window,
            receive_window_size=self.options.window,
        )
        conversation.include_outbound_handler(lambda _, content: self._post(peer, content))
        return conversation

    def _post(self, peer: int, content: bytes) -> None:
        if not self._outbox or self._outbox[-1][0] != peer:
            self._outbox.append((peer, []))
        self._outbox[-1][1].append(seal(content))

    def _take_answer(self, content: bytes, peer: int, message: int, now: float) -> None:
        if (peer, message) not in self._sending:
            self.station.drop("stale")
        elif len(content) == _CONVERSATION.size:
            del self._sending[peer, message]
            self.station.confirm(peer, message)
        else:
            conversation = self._sending[peer, message].conversation
            conversation.update(_milliseconds(now))
            conversation.receive(content)

    def _take_data(self, content: bytes, peer: int, number: int, now: float) -> None:
        message = number // 2
        if not self.station.has(peer, message):
            if (peer, message) not in self._receiving:
                reader = FrameReader(self.station, peer)
                self._receiving[peer, message] = self._open(peer, number), reader
            conversation, reader = self._receiving[peer, message]
            conversation.receive(content)
            for data in conversation.get_all_received():
                reader.feed(data)
            self._heard[conversation] = None
        if self.station.has(peer, message):
            # The last packets get this in place of their acknowledgements, so a lost one is fixed.
            if (peer, message) in self._receiving:
                self._heard.pop(self._receiving.pop((peer, message))[0], None)
            self._post(peer, _CONVERSATION.pack(number))


class _Sending:
    def __init__(self, conversation: kcp.KCP, framed: Body) -> None:
        self.conversation = conversation
        self._framed, self._fed = framed, 0

    def feed(self, segment_bytes: int, window: int) -> None:
        """KCP copies what it is given, so it gets a message a little at a time."""
        step = _SEGMENTS_A_WRITE * segment_bytes
        while (
            self._fed < len(self._framed) and self.conversation.get_outbound_packets() < 2 * window
        ):
            self.conversation.enqueue(self._framed.read(self._fed, self._fed + step))
            self._fed += step


def _milliseconds(now: float) -> int:
    return int(now * 1000) % 2**31
