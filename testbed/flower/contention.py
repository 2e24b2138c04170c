"""Reports the time that a part of a round spent waiting for one of this machine's CPUs."""

from testbed.core.channel import Channel
from testbed.core.cpu import waited_for_cpu
from testbed.core.events.learning import CpuWaited

_WORTH_REPORTING_SECONDS = 0.001


def report_wait(control: Channel, node: int, round: int, part: str, since: float) -> None:
    """`since` is this thread's reading of `waited_for_cpu` as the part began."""
    if (seconds := waited_for_cpu() - since) >= _WORTH_REPORTING_SECONDS:
        control.send(CpuWaited(node, round, part, seconds))
