"""Setting a value in a scenario's document by its keys."""

from collections.abc import Sequence
from typing import Any

_DEFAULTS = "true"  # In place of a mapping with every default.
# What a bare name stands for, under each key that takes one in place of a mapping.
_SHORTHANDS = {
    "transport": "name",
    "codec": "name",
    "noise": "name",
    "link": "profile",
    "backhaul": "profile",
    "compute": "train",
    "trace": "file",
    "track": "file",
    "radio": "model",
    "energy": "profile",
    "availability": "windows",
    "edge": _DEFAULTS,
}


def with_value(tree: Any, keys: Sequence[str], value: Any, shorthand: str | None = None) -> Any:
    """A copy, which shares the branches that did not change. Raises ValueError.

    The key `*` stands for each key that is there, as in `groups.*.edge.rounds`.
    """
    if not keys:
        return value
    key, *rest = keys
    if isinstance(tree, list) and (key.isdecimal() or not shorthand):
        if not key.isdecimal() or int(key) >= len(tree):
            raise ValueError(f"'{key}' is not a place in a list of {len(tree)}, counted from 0.")
        items = list(tree)
        items[int(key)] = with_value(tree[int(key)], rest, value)
        return items
    if isinstance(tree, str | list) and shorthand not in (None, _DEFAULTS):
        tree = {shorthand: tree}
    elif tree is True and shorthand == _DEFAULTS:
        tree = {}
    elif not isinstance(tree, dict | None):
        raise ValueError(f"{tree!r} is a single value, with no key '{key}' below it.")
    branches = dict(tree or {})
    if key == "*":
        if not branches:
            raise ValueError("'*' stands for each key at its place, and there is none.")
        return {name: with_value(branch, rest, value) for name, branch in branches.items()}
    below = shorthand if key in ("uplink", "downlink") else _SHORTHANDS.get(key)
    branches[key] = with_value(branches.get(key), rest, value, below)
    return branches
