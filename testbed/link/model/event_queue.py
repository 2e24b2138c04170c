"""The packets that are under way: their slots, and the queues of their events.

A queue is a binary heap from row 1 on. Row 0 counts its events (`slot`) and its pushes (`order`).
"""

import math

from testbed.core.compiler import jitable
from testbed.link.model.state import NO_SLOT, Row, State, Table


@jitable
def claim(state: State) -> int:
    """A slot with one holder. The last one freed is taken first, so little memory is touched."""
    totals = state.totals[0]
    slot = totals.free_slot
    if slot != NO_SLOT:
        totals.free_slot = state.slots[slot].next
    elif totals.slots_made < len(state.slots):
        slot = totals.slots_made
        totals.slots_made += 1
    else:
        return NO_SLOT
    state.slots[slot].holders = 1
    return int(slot)


@jitable
def release(state: State, slot: int) -> None:
    """The slot's contents stay good until the next claim."""
    packet = state.slots[slot]
    packet.holders -= 1
    if not packet.holders:
        packet.next = state.totals[0].free_slot
        state.totals[0].free_slot = slot


@jitable
def first_time(heap: Table) -> float:
    return float(heap[1].at) if heap[0].slot else math.inf


@jitable
def has_room(heap: Table, events: int) -> bool:
    return bool(heap[0].slot + events < len(heap) - 1)


@jitable
def push(state: State, heap: Table, at: float, slot: int, link: int) -> Row:
    """A new event that holds the slot. The caller fills in the rest of it."""
    heap[0].slot += 1
    heap[0].order += 1
    place = heap[0].slot
    while place > 1 and heap[place >> 1].at > at:
        heap[place] = heap[place >> 1]
        place >>= 1
    event = heap[place]
    event.at, event.order, event.slot, event.link = at, heap[0].order, slot, link
    state.slots[slot].holders += 1
    return event


@jitable
def pop(heap: Table) -> Row:
    """The earliest event, which stays good until the next pop. It still holds its slot."""
    spare, size = len(heap) - 1, heap[0].slot - 1
    heap[0].slot = size
    heap[spare] = heap[1]
    last, place = heap[size + 1], 1
    while 2 * place <= size:
        child = 2 * place
        if child < size and _is_before(heap[child + 1], heap[child]):
            child += 1
        if _is_before(last, heap[child]):
            break
        heap[place] = heap[child]
        place = child
    heap[place] = last
    return heap[spare]


@jitable
def _is_before(one: Row, other: Row) -> bool:
    return bool(one.at < other.at or (one.at == other.at and one.order < other.order))
