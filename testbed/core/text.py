"""Users' text on its way into a file, and back."""

import re
from typing import Any

# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*\s*[=+\-@]")


def guarded(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def unguarded(cell: str) -> str:
    """The text of a cell, without the apostrophe that kept a spreadsheet from running it."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def escaped(value: Any) -> Any:
    """Plain data with each lone surrogate in its text spelled out, as a traceback shows it.

    Python reads a stray byte in a file's name as one, and UTF-8 cannot hold it.
    """
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {escaped(key): escaped(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [escaped(item) for item in value]
    return value
