"""The emulator that lets the kernel's own queueing disciplines shape the links."""

from testbed.link.netem.abilities import unsupported, unsupported_reason
from testbed.link.netem.emulator import Netem

__all__ = ["Netem", "unsupported", "unsupported_reason"]
