"""Who a node is, in Flower's terms."""

from flwr.app import Context, RecordDict

from testbed.core.events.learning import AppOrder
from testbed.core.nodes import SERVER
from testbed.flower.private import SUPERLINK_NODE_ID, set_identity

RUN_ID = 1
FIRST_NODE_ID = 1000
"""Client 3 is node 1003 in Flower's logs."""


def node_id_of(node: int) -> int:
    return SUPERLINK_NODE_ID if node == SERVER else FIRST_NODE_ID + node


def client_of(node_id: int) -> int:
    return node_id - FIRST_NODE_ID


def assume_identity(order: AppOrder) -> Context:
    """Makes this process the node that Flower stamps on new messages, and gives its context."""
    set_identity(RUN_ID, node_id_of(order.node))
    return context_of(order)


def context_of(order: AppOrder) -> Context:
    partition: dict[str, bool | int | float | str]
    partition = {"partition-id": order.node, "num-partitions": order.clients}
    node_config = {} if order.node == SERVER else partition | order.node_config
    return Context(
        RUN_ID, node_id_of(order.node), {**node_config}, RecordDict(), dict(order.run_config)
    )
