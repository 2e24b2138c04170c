"""Text that UTF-8 cannot hold: Python reads a stray byte in a file's name as a lone surrogate."""

from typing import Any


def escaped(value: Any) -> Any:
    """Plain data with each lone surrogate in its text spelled out, as a traceback shows it."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {escaped(key): escaped(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [escaped(item) for item in value]
    return value
