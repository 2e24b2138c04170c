"""What the radio has done, for the results."""

from typing import Any

from testbed.core.events.link import AirTime
from testbed.core.topology import Topology
from testbed.link.model.state import Row
from testbed.link.radio.tables import RadioState


def air_time(radio: RadioState, topology: Topology) -> AirTime:
    up, down = (radio.flows[topology.toward(way)] for way in ("uplink", "downlink"))
    return AirTime(up["air_seconds"].tolist(), down["air_seconds"].tolist(), up["joules"].tolist())


def radio_row(flow: Row) -> dict[str, Any]:
    """For a link's row in the verdict. A radio has no rate that was asked for."""
    blocks = int(flow.blocks_sent)
    return {
        "rate": None,
        "blocks": blocks,
        "block_error_rate": float(flow.block_errors / blocks) if blocks else None,
        "harq_failure_rate": float(flow.harq_failures / blocks) if blocks else None,
    }
