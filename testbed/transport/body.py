"""What a transport plugin is given to carry."""

from testbed.core.delivery import MAX_BODY_BYTES, MIN_BODY_BYTES, Body, Send

__all__ = ["MAX_BODY_BYTES", "MIN_BODY_BYTES", "Body", "Send"]
