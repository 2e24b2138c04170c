"""The runtime that gives the server, each client and the air a container."""

from testbed.runtime.docker.engine import unsupported_reason
from testbed.runtime.docker.runtime import Docker

__all__ = ["Docker", "unsupported_reason"]
