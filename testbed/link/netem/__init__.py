"""The emulator that lets the kernel's own queueing disciplines shape the links."""

from testbed.link.netem.abilities import unsupported
from testbed.link.netem.emulator import Netem
from testbed.link.netem.support import obstacle

__all__ = ["Netem", "obstacle", "unsupported"]
