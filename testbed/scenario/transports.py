"""The `transport` key, of the clients' links and of a backhaul."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from testbed.core.plugins import Choice
from testbed.transport.base import Transport
from testbed.transport.registry import TRANSPORTS


class StockFlower(Transport):
    """Stands for Flower's own SuperLink and SuperNodes, which take the place of the modems."""


class IdealTransport(Transport):
    """Stands for the virtual clock's transfers without packets: bytes / (1 - loss) at the rate."""


_WITHOUT_A_MODEM = {"flower": f"{__name__}:StockFlower", "ideal": f"{__name__}:IdealTransport"}
ALL_TRANSPORTS = replace(TRANSPORTS, bundled={**TRANSPORTS.bundled, **_WITHOUT_A_MODEM})

TransportField = Annotated[
    Choice[Transport],
    PlainValidator(ALL_TRANSPORTS.choose, json_schema_input_type=str | dict[str, Any]),
    PlainSerializer(Choice.written),
]
