"""The compiled loop that moves frames from the ring, through the model, and out again.

The model gets each frame with the kernel's time of arrival, so queues and losses do not depend on
when the pump wakes. A late pump only delivers late, and that is measured.
"""

from testbed.core.compiler import jitable
from testbed.link.model.event_queue import first_time, pop, release
from testbed.link.model.forwarding import next_time, offer, run_cells
from testbed.link.model.state import DELIVERIES, INTACT, NO_LINK, NO_SLOT, Row, State, Table
from testbed.link.userspace import frames
from testbed.link.userspace.native import (
    CPU_TIME,
    MONOTONIC,
    REALTIME,
    clear_release,
    load_acquire,
    memmove,
    poll,
    read_clock,
    sendmmsg,
)
from testbed.link.userspace.timing import Timing, note_delivery
from testbed.link.userspace.wire import BATCH, NO_ROUTER, Wire

# Waking costs more than several packets do, here and in the receivers. So the pump may wake at the
# exact time of a few packets in a row, and after that only once a tick.
TICK_SECONDS = 400e-6
_EXACT_WAKES = 16
_SPIN_SECONDS = 15e-6  # A wait this short is cheaper awake.
_LONGEST_WAIT_SECONDS = 1.0
_FRAMES_A_TURN = 4 * BATCH
_JOURNAL_ENTRIES_A_TURN = 64
_BATCH_THAT_SHOWS_COST = 16  # In smaller ones, waking the receiver costs more than the packets.
_FRAME_IS_OURS = 1
_MSG_DONTWAIT = 0x40


def pump(state: State, wire: Wire, timing: Timing) -> bool:
    """Runs until the first polled descriptor is readable (True) or the journal is full.

    The caller reads the journal after each call, since the next one clears it.
    """
    own = timing.pump[0]
    for entry in state.journal[: state.totals[0].entries]:
        release(state, entry.slot)
    state.totals[0].entries = 0
    while state.totals[0].entries < _JOURNAL_ENTRIES_A_TURN:
        taken = _take_in(state, wire, own)
        sent = 0
        while sent < _FRAMES_A_TURN:
            batch = _send_batch(state, wire, timing)
            sent += batch
            if batch < BATCH:
                break

        now = read_clock(MONOTONIC, wire.timespec)
        wait = min(next_time(state) - now, _LONGEST_WAIT_SECONDS)
        own.wakes_left = min(own.wakes_left + (now - own.woke_at) / TICK_SECONDS, _EXACT_WAKES)
        own.woke_at = now
        if max(taken, sent) >= _FRAMES_A_TURN:
            poll(wire.polled, 1, 0.0, wire.timespec)
        elif own.wakes_left < 1 and taken + sent:
            own.wakes_left -= 1
            poll(wire.polled, 1, TICK_SECONDS, wire.timespec)
        else:
            own.wakes_left = max(own.wakes_left - (taken + sent > 0), 0)
            poll(wire.polled, 2, wait if wait > _SPIN_SECONDS else 0.0, wire.timespec)
        if wire.polled[0].ready:
            _take_in(state, wire, own)
            run_cells(state, own.ring_empty_at)  # The caller may read the counters.
            return True
    return False


@jitable
def _take_in(state: State, wire: Wire, own: Row) -> int:
    """Offers the frames in the ring to the model, and returns how many there were."""
    wall_clock = read_clock(REALTIME, wire.timespec)
    now = read_clock(MONOTONIC, wire.timespec)
    for taken in range(_FRAMES_A_TURN):
        frame, header = wire.ring[own.cursor], wire.headers[own.cursor]
        if not load_acquire(frame.ctypes.data) & _FRAME_IS_OURS:
            own.ring_empty_at = now
            return taken
        start = header.mac - frames.ETHERNET
        size = header.length + frames.ETHERNET - frames.IP
        link = _link_of(wire, header.port, frame, start)
        floods = frames.is_for_everyone(frame, start) and not frames.is_igmp(frame, start)
        if frames.IP + size > wire.packets.shape[1]:
            own.refused += link != NO_LINK
        elif link != NO_LINK or floods:
            # The stamp is on the wall clock, which may be set at any time.
            stamp = now + (header.seconds - wall_clock) + header.nanoseconds * 1e-9
            arrival = max(min(stamp, now + TICK_SECONDS), own.ring_empty_at, own.last_arrival)
            own.last_arrival = arrival
            if link != NO_LINK:
                _offer_frame(state, wire, arrival, link, frame[start:], size)
            for row in range(len(wire.routers) if floods else 0):
                router = wire.routers[row]
                if router.port == header.port:
                    _offer_frame(state, wire, arrival, router.downlink, frame[start:], size)
        clear_release(frame.ctypes.data)
        own.cursor = (own.cursor + 1) % len(wire.ring)
    return _FRAMES_A_TURN


@jitable
def _offer_frame(state: State, wire: Wire, now: float, link: int, frame: Table, size: int) -> None:
    slot = offer(state, now, link, size)
    if slot != NO_SLOT:
        memmove(wire.packets[slot].ctypes, frame.ctypes, frames.IP + size)


@jitable
def _forward(state: State, wire: Wire, event: Row) -> None:
    """Puts a packet that has reached a router on its next link, unless it came damaged."""
    router, frame = wire.routers[wire.router_of_link[event.link]], wire.packets[event.slot]
    if router.up and event.flipped_bit == INTACT:
        if event.link != router.downlink:
            link = router.uplink
        elif frames.is_for_everyone(frame, 0):
            link = router.broadcast
        else:
            link = wire.downlinks[frames.next_hop(frame, 0)].last_link
        _offer_frame(state, wire, event.at, link, frame, state.slots[event.slot].size)
    release(state, event.slot)


@jitable
def _link_of(wire: Wire, port: int, frame: Table, start: int) -> int:
    """The kernels' own talk about groups has none. What is for no child goes to the parent."""
    if port >= len(wire.ports) or frames.is_igmp(frame, start):
        return NO_LINK
    sender, node = wire.ports[port], frames.next_hop(frame, start)
    if frames.is_for_everyone(frame, start):
        return int(sender.uplink if sender.broadcast == NO_LINK else sender.broadcast)
    if 0 <= node < len(wire.downlinks) and wire.downlinks[node].port == port:
        return int(wire.downlinks[node].link)
    return int(sender.uplink)


@jitable
def _send_batch(state: State, wire: Wire, timing: Timing) -> int:
    began = read_clock(MONOTONIC, wire.timespec)
    run_cells(state, began)
    deliveries, count, routed = state.events[DELIVERIES], 0, 0
    while count + routed < BATCH and first_time(deliveries) <= began:
        event = pop(deliveries)
        if wire.router_of_link[event.link] != NO_ROUTER:
            wire.routed[routed] = event
            routed += 1
            continue
        frame, size = wire.packets[event.slot], state.slots[event.slot].size
        if event.flipped_bit != INTACT:
            memmove(wire.corrupted[count].ctypes, frame.ctypes, frames.IP + size)
            frame = wire.corrupted[count]
            frames.corrupt(frame, size, event.flipped_bit)
        wire.vectors[count].start = frame.ctypes.data
        wire.vectors[count].length = frames.IP + size
        wire.messages[count].name = wire.address_of_link[event.link].ctypes.data
        timing.batch[count] = event
        release(state, event.slot)
        count += 1
    if count:
        _send(wire, timing.pump[0], count)
        each = (read_clock(MONOTONIC, wire.timespec) - began) / count
        for number in range(count):
            note_delivery(timing, timing.batch[number], began + each * (number + 1))
    for number in range(routed):  # Only now, since it may take the slots of the batch.
        note_delivery(timing, wire.routed[number], wire.routed[number].at)
        _forward(state, wire, wire.routed[number])
    return count + routed


@jitable
def _send(wire: Wire, own: Row, count: int) -> None:
    shows_cost = count >= _BATCH_THAT_SHOWS_COST
    if shows_cost:
        own.batched_cpu -= read_clock(CPU_TIME, wire.timespec)
    done = 0
    while done < count:
        rest = wire.messages[done:]
        sent = sendmmsg(wire.descriptor, rest.ctypes.data, count - done, _MSG_DONTWAIT)
        own.refused += sent <= 0
        done += max(sent, 1)
    if shows_cost:
        own.batched_cpu += read_clock(CPU_TIME, wire.timespec)
        own.batched += count
