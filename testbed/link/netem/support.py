"""Whether netem can emulate a plan on this kernel."""

import socket

from pyroute2 import IPRoute, NetlinkError

from testbed.link.emulator import Plan
from testbed.link.netem import qdiscs
from testbed.link.netem.abilities import unsupported
from testbed.link.netem.paths import Paths
from testbed.link.netem.stages import stages
from testbed.link.settings import DEFAULT_MTU, Phase


def obstacle(plan: Plan) -> str | None:
    """Call it in the air's namespace, before it is wired."""
    if cause := unsupported(plan):
        return cause
    if not kernel_has_netem():
        return (
            "this kernel lacks netem or a module that it needs here (sch_netem, sch_tbf, "
            "sch_ingress, cls_u32, act_mirred, act_gact). Some distributions pack them apart, as "
            "linux-modules-extra or kernel-modules-extra."
        )
    return None


def kernel_has_netem() -> bool:
    """Builds one link, which also makes the kernel load the modules, and takes it down again."""
    before = set(socket.if_nameindex())
    with IPRoute() as netlink:
        try:
            netlink.link("add", kind="veth", ifname="probe-server", peer="probe-client")
            ports = [socket.if_nametoindex(name) for name in ("probe-server", "probe-client")]
            lane = Paths(netlink, ports, DEFAULT_MTU).devices[0]
            for stage, qdisc in stages(Phase(), DEFAULT_MTU, seed=0).items():
                qdiscs.install(netlink, lane[stage], qdisc)
        except NetlinkError:
            return False
        finally:
            while left := set(socket.if_nameindex()) - before:
                netlink.link("del", index=left.pop()[0])
    return True
