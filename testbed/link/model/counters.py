"""The model's counts, as the event that carries them."""

import numpy as np

from testbed.core.events.link import Counts, LinkCounters
from testbed.link.model.state import DOWN, UP, State


def read_counters(state: State) -> LinkCounters:
    counts = np.stack([state.lanes[name][:-2] for name in Counts.__struct_fields__], axis=1)
    uplinks, downlinks = counts[UP::2], counts[DOWN::2]
    totals, clients = state.totals[0], len(uplinks)
    # A broadcast packet counts once, and its drops as the mean over the clients. It has used the
    # link if any client's queue took it.
    offered = np.array([totals.broadcasts, totals.broadcast_bytes])
    drops = np.array([totals.copies_dropped, totals.copies_overflowed])
    copies = np.array([*offered * clients, *drops, totals.copies_air_bytes])
    once = np.array([*offered, *drops // clients, totals.broadcast_air_bytes])
    downlink = downlinks.sum(axis=0) - copies + once
    return LinkCounters(
        uplink=Counts(*uplinks.sum(axis=0).tolist()),
        downlink=Counts(*downlink.tolist()),
        client_uplinks=[Counts(*row) for row in uplinks.tolist()],
        client_downlinks=[Counts(*row) for row in downlinks.tolist()],
    )
