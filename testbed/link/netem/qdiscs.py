"""Setting and reading the kernel's tbf and netem.

pyroute2's own messages have no size table, Gilbert-Elliott model or seed, so these add them.
"""

from dataclasses import dataclass, field
from typing import Any

from pyroute2 import IPRoute
from pyroute2.netlink import NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_REQUEST, nla, nlmsg
from pyroute2.netlink.rtnl import RTM_GETQDISC, RTM_NEWQDISC, TC_H_ROOT
from pyroute2.netlink.rtnl.tcmsg import common, sched_netem, tcmsg

_HANDLE = 1 << 16
# Makes a discipline count IP packets, as a scenario's rates do.
_WITHOUT_ETHERNET = {
    "attrs": [("TCA_STAB_BASE", {"overhead": -14, "linklayer": common.LINKLAYER_ETHERNET})]
}


class _NetemOptions(sched_netem.options):
    nla_map = (
        (5, "TCA_NETEM_LOSS", "loss_model"),
        (6, "TCA_NETEM_RATE", "netem_rate"),
        (14, "TCA_NETEM_PRNG_SEED", "uint64"),
    )

    class loss_model(nla):
        nla_map = ((2, "NETEM_LOSS_GE", "gilbert_elliott"),)

        class gilbert_elliott(nla):
            fields = tuple((name, "I") for name in ("p", "r", "h", "k1"))


class _TbfOptions(nla):
    nla_map = ((1, "TCA_TBF_PARMS", "parameters"), (6, "TCA_TBF_BURST", "uint32"))

    class parameters(nla):
        fields = (
            ("cell_log", "B"),
            ("linklayer", "B"),
            ("__overheads", "6x"),
            ("rate", "I"),
            ("__peak", "12x"),
            ("limit", "I"),
            ("buffer", "I"),
            ("mtu", "I"),
        )


class _QdiscMessage(nlmsg):
    fields = tcmsg.fields
    nla_map = (
        (1, "TCA_KIND", "asciiz"),
        (2, "TCA_OPTIONS", "options_of"),
        (7, "TCA_STATS2", "stats2"),
        (8, "TCA_STAB", "size_table"),
    )
    stats2 = common.stats2

    @staticmethod
    def options_of(message: nlmsg, *_: Any, **__: Any) -> type[nla]:
        kinds = {"netem": _NetemOptions, "tbf": _TbfOptions}
        return kinds.get(message.get_attr("TCA_KIND"), nlmsg.hex)

    class size_table(nla):
        nla_map = ((1, "TCA_STAB_BASE", "base"),)

        class base(nla):
            fields = (("__cells", "4x"), ("overhead", "i"), ("linklayer", "I"), ("__sizes", "12x"))


@dataclass(frozen=True)
class Qdisc:
    """A device's root discipline, in the kernel's units."""

    kind: str
    options: dict[str, Any]
    unreported: list[tuple[str, int]] = field(default_factory=list)
    """Attributes that a kernel does not give back."""

    def matches(self, found: "Found") -> bool:
        message = found.message
        return (
            message.get_attr("TCA_KIND") == self.kind
            and _holds(message.get_attr("TCA_OPTIONS"), self.options)
            and _holds(message.get_attr("TCA_STAB"), _WITHOUT_ETHERNET)
        )


class Found:
    """A root discipline as the kernel reports it."""

    def __init__(self, message: nlmsg) -> None:
        self.message = message
        statistics = message.get_attr("TCA_STATS2")
        sent, queue = statistics.get_attr("TCA_STATS_BASIC"), statistics.get_attr("TCA_STATS_QUEUE")
        self.drops: int = queue["drops"]
        self.admitted: int = sent["packets"] + queue["qlen"]
        self.admitted_bytes: int = sent["bytes"] + queue["backlog"]


def install(netlink: IPRoute, device: int, qdisc: Qdisc) -> None:
    """One that is there already keeps its packets and its counters."""
    options = qdisc.options | {"attrs": [*qdisc.options["attrs"], *qdisc.unreported]}
    message = _QdiscMessage()
    message.update(index=device, handle=_HANDLE, parent=TC_H_ROOT)
    message["attrs"] = [
        ("TCA_KIND", qdisc.kind),
        ("TCA_OPTIONS", options),
        ("TCA_STAB", _WITHOUT_ETHERNET),
    ]
    _request(netlink, message, RTM_NEWQDISC, NLM_F_ACK | NLM_F_CREATE)


def read_all(netlink: IPRoute) -> dict[int, Found]:
    """By device."""
    netlink.marshal.msg_map[RTM_NEWQDISC] = _QdiscMessage
    messages = _request(netlink, _QdiscMessage(), RTM_GETQDISC, NLM_F_DUMP)
    return {each["index"]: Found(each) for each in messages if each["handle"] == _HANDLE}


def _request(netlink: IPRoute, message: nlmsg, kind: int, flags: int) -> list[nlmsg]:
    message["header"].update(type=kind, flags=NLM_F_REQUEST | flags)
    return netlink.nlm_request_batch([message])


def _holds(found: Any, wanted: Any) -> bool:
    if found is None or not isinstance(wanted, dict):
        return found == wanted
    plain = all(found[name] == value for name, value in wanted.items() if name != "attrs")
    return plain and all(
        _holds(found.get_attr(name), part) for name, part in wanted.get("attrs", ())
    )
