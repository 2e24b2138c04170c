"""The rate and delay that the run's own packets met, beside those that were asked for.

A packet socket, the tap, shows when packets passed the air's devices, by the kernel's clock.
The kernel fills a ring and then stops, until the ring is handed back. So a window is a stretch of
time with no packet missing, and the reader decides how much work it takes on.
"""

import math
import mmap
import socket
import struct
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from testbed.core.topology import Topology
from testbed.core.units import format_rate
from testbed.link.measurement import FIX_THE_LOAD
from testbed.link.settings import Phase

Passage = tuple[int, float, int, bytes]
"""A device, a reading of `time.time()`, an IP packet's size, and the first bytes that mark it."""

_ETH_P_ALL = 3
_SOL_PACKET, _RX_RING, _VERSION, _TPACKET_V2 = 263, 5, 10, 1
_FRAMES, _BLOCK_BYTES = 2**16, 2**16
# The kernel's tpacket2_hdr and sockaddr_ll, and as much of the packet as fits behind them.
_FRAME = np.dtype(
    {
        "names": ["status", "size", "seconds", "nanoseconds", "device", "kind", "head"],
        "formats": ["u4", "u4", "u4", "u4", "i4", "u1", "V48"],
        "offsets": [0, 4, 16, 20, 36, 42, 80],
    }
)
_LONG_BUSY_PERIOD = 0.05  # Over less than this, one late timer blurs a rate.
_TOLERATED_SHARE = 0.05
_TOLERATED_MEAN_LATENESS = 0.001
_TOLERATED_LATENESS = 0.5
_NOTICEABLE_SECONDS = 0.05  # In all. Any shared machine stalls now and then.


class Tap:
    """Sees packets come in at `entrances`, and leave the disciplines of `exits`."""

    def __init__(self, entrances: Collection[int], exits: Collection[int]) -> None:
        self._entrances, self._exits = list(entrances), list(exits)
        size = _FRAMES * _FRAME.itemsize
        shape = struct.pack("4I", _BLOCK_BYTES, size // _BLOCK_BYTES, _FRAME.itemsize, _FRAMES)
        self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(_ETH_P_ALL))
        self._socket.setsockopt(_SOL_PACKET, _VERSION, _TPACKET_V2)
        self._socket.setsockopt(_SOL_PACKET, _RX_RING, shape)
        self._ring = np.frombuffer(mmap.mmap(self._socket.fileno(), size), _FRAME)

    def is_full(self) -> bool:
        return bool(self._ring["status"][-1])

    def window(self) -> Iterable[Passage]:
        """What the ring holds, in order of time."""
        ring = self._ring
        outgoing = ring["kind"] == socket.PACKET_OUTGOING
        watched = np.where(
            outgoing, np.isin(ring["device"], self._exits), np.isin(ring["device"], self._entrances)
        )
        frames = ring[watched & (ring["status"] != 0)]
        frames = frames[np.lexsort((frames["nanoseconds"], frames["seconds"]))]
        times = frames["seconds"] + frames["nanoseconds"] / 1e9
        columns = frames["device"], times, frames["size"], frames["head"]
        return zip(*(column.tolist() for column in columns), strict=True)

    def restart(self) -> None:
        """Hands back a full ring. The kernel waits at its first frame, so that goes last."""
        self._ring.view(np.uint8)[self._ring["status"].itemsize :] = 0
        self._ring["status"][0] = 0


@dataclass
class _Busy:
    """Packets that each waited for the one before, and so show the rate."""

    bits: int = 0
    seconds: float = 0.0
    asked_seconds: float = 0.0


class LinkTiming:
    """Hears each packet leave the rate stage, and then the delay stage unless it is lost."""

    def __init__(self, phase: Phase) -> None:
        self._since = [-math.inf]
        self._phases: list[Phase | None] = [phase]
        self._busy, self._period = _Busy(), _Busy()
        self._in_flight: dict[bytes, tuple[float, float, Phase] | None] = {}
        self._last_left = self._last_due = -math.inf
        self._delivered = 0
        self._delay = self._asked_delay = self._lateness = self._earliness = self._worst = 0.0

    def change(self, phase: Phase, began: float, ended: float) -> None:
        """In between, the stages were being set, and no phase held."""
        self._since += [began, ended]
        self._phases += [None, phase]

    def transmit(self, mark: bytes, size: int, offered: float, now: float) -> None:
        phase = self._phase_at(now)
        left = now
        if not phase or phase is not self._phase_at(offered) or self._last_left == -math.inf:
            self._end_period()
        elif offered <= self._last_left:
            self._period.bits += 8 * size
            self._period.seconds += now - self._last_left
            self._period.asked_seconds += 8 * size / phase.rate
        else:
            self._end_period()
            left = min(now, offered + 8 * size / phase.rate)  # A late start is lateness too.
        self._last_left = now
        # Of two packets with one mark, either may be the one that arrives.
        unique = mark not in self._in_flight
        self._in_flight[mark] = (left, now, phase) if phase and unique else None

    def deliver(self, mark: bytes, now: float) -> None:
        flight = self._in_flight.get(mark)
        if not flight:
            self._last_due = max(self._last_due, now)
            return
        del self._in_flight[mark]
        left, really_left, phase = flight
        # Packets keep their order, so one may be held until the one before it is due.
        self._last_due = max(self._last_due, left + phase.delay + phase.jitter)
        lateness = max(now - self._last_due, 0)
        self._delivered += 1
        self._delay += now - left
        self._asked_delay += phase.delay
        self._lateness += lateness
        self._earliness += max(really_left + phase.delay - phase.jitter - now, 0)
        self._worst = max(self._worst, lateness)

    def end_window(self) -> None:
        self._end_period()
        self._in_flight.clear()
        self._last_left = -math.inf

    def measured(self) -> dict[str, Any]:
        """The columns of the link's row that there were packets for."""
        row = {}
        if self._busy.seconds:
            row["measured_rate"] = self._busy.bits / self._busy.seconds
        if self._delivered:
            row["measured_delay"] = self._delay / self._delivered
            row["mean_lateness"] = self._lateness / self._delivered
            row["worst_lateness"] = self._worst
        return row

    def rate_fault(self) -> str | None:
        busy = self._busy
        tolerated = max(_TOLERATED_SHARE * busy.asked_seconds, _NOTICEABLE_SECONDS)
        if abs(busy.seconds - busy.asked_seconds) <= tolerated:
            return None
        measured, asked = (
            format_rate(float(f"{busy.bits / seconds:.3g}"))
            for seconds in (busy.seconds, busy.asked_seconds)
        )
        return f"carried {measured} where {asked} was asked"

    def delay_fault(self) -> str | None:
        tolerated = max(
            _TOLERATED_SHARE * self._asked_delay,
            _TOLERATED_MEAN_LATENESS * self._delivered,
            _NOTICEABLE_SECONDS,
        )
        if self._lateness + self._earliness <= tolerated and self._worst <= _TOLERATED_LATENESS:
            return None
        measured, asked = (
            1e3 * sum_ / self._delivered for sum_ in (self._delay, self._asked_delay)
        )
        return (
            f"delayed packets by {measured:.1f} ms where {asked:.1f} ms was asked, and the worst "
            f"was {self._worst * 1e3:.0f} ms late"
        )

    def _phase_at(self, time: float) -> Phase | None:
        return self._phases[bisect_right(self._since, time) - 1]

    def _end_period(self) -> None:
        if self._period.seconds >= _LONG_BUSY_PERIOD:
            self._busy.bits += self._period.bits
            self._busy.seconds += self._period.seconds
            self._busy.asked_seconds += self._period.asked_seconds
        self._period = _Busy()


class TapTiming:
    """Follows packets from a port through the devices of their link."""

    def __init__(self, phases: Sequence[Phase], devices: Sequence[Mapping[str, int]]) -> None:
        self.links = [LinkTiming(phase) for phase in phases]
        self._rate_stages, self._delay_stages = (
            {stages[stage]: link for stages, link in zip(devices, self.links, strict=True)}
            for stage in ("rate", "loss")
        )

    @property
    def exits(self) -> list[int]:
        return [*self._rate_stages, *self._delay_stages]

    def read(self, window: Iterable[Passage]) -> None:
        offered: dict[bytes, float] = {}
        for device, now, size, mark in window:
            if link := self._rate_stages.get(device):
                # One that was not seen to come has waited since before the window.
                link.transmit(mark, size, offered.get(mark, -math.inf), now)
            elif link := self._delay_stages.get(device):
                link.deliver(mark, now)
            else:
                offered[mark] = now
        for link in self.links:
            link.end_window()

    def notes(self, topology: Topology) -> Iterator[str]:
        for fault in (LinkTiming.rate_fault, LinkTiming.delay_fault):
            found = [(n, text) for n, text in enumerate(map(fault, self.links)) if text]
            if found:
                others = f" It is one of {len(found)} that missed." if found[1:] else ""
                name = topology.link_name(found[0][0])
                yield f"netem did not hold: {name} {found[0][1]}.{others} {FIX_THE_LOAD}"
