"""A client's state between the processes that stock Flower starts, one for each message."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from flwr.app import ConfigRecord, Context
from flwr.common import now

from testbed.flower.private import get_flwr_home
from testbed.message.state import ClientState

_KEY = "testbed.memory"
# Flower gives a process 5 s to hand over its context, and drops the context if that is too short.
_MOST_IN_CONTEXT = 100_000_000
_FORGOTTEN_AFTER = 7 * 86400  # Nothing tells a client that its run has ended.


def recall(context: Context) -> ClientState:
    match dict(context.state.config_records.get(_KEY, {})):
        case {"bytes": bytes(data)}:
            return ClientState.from_bytes(data)
        case {"file": str(name)} if (_folder() / name).exists():
            return ClientState.from_bytes((_folder() / name).read_bytes())
    return ClientState()


def keep(state: ClientState, context: Context) -> None:
    outdated = context.state.config_records.get(_KEY, ConfigRecord()).get("file")
    data = state.to_bytes()
    is_small = len(data) <= _MOST_IN_CONTEXT
    context.state[_KEY] = ConfigRecord({"bytes": data} if is_small else {"file": _write(data)})
    if outdated:
        (_folder() / str(outdated)).unlink(missing_ok=True)


def _folder() -> Path:
    return get_flwr_home() / _KEY


def _write(data: bytes) -> str:
    """Returns the name of a new file that only this user can read."""
    _folder().mkdir(parents=True, exist_ok=True)
    for file in _folder().iterdir():
        with suppress(FileNotFoundError):  # Nodes on one machine may share the folder.
            if file.stat().st_mtime < now().timestamp() - _FORGOTTEN_AFTER:
                file.unlink()
    descriptor, path = tempfile.mkstemp(dir=_folder())
    with os.fdopen(descriptor, "wb") as out:
        out.write(data)
    return Path(path).name
