"""A trial packed for a Ray node, and its results packed for the way back. No disk is shared."""

import io
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from testbed.core.errors import InputError, RunError
from testbed.core.events import EVENT_TYPES, Event, Sink
from testbed.core.events.link import LinkCounters
from testbed.experiment.run import execute
from testbed.experiment.simulation import SimulationOptions
from testbed.results.files import replace_file
from testbed.runtime.namespaces import WarmHost
from testbed.scenario import Draft, Scenario, bundle

_LIFE_OF_THE_WORKER = ExitStack()


class _PackedTrial(msgspec.Struct):
    scenario: dict[str, Any]
    paths: list[str]
    code: str


class _PackedResult(msgspec.Struct):
    error: str = ""
    root: str = ""
    files: bytes = b""
    events: list[tuple[str, Any]] = []


def pack_order(scenario: Scenario) -> bytes:
    paths = [str(path) for path in bundle.paths_of(scenario)]
    return msgspec.msgpack.encode(_PackedTrial(scenario.written(), paths, bundle.code_hash()))


def run_order(packed_order: bytes, inputs: bytes) -> bytes:
    """Runs on the other machine. Raises InterruptedError if that is told to stop meanwhile."""
    order = msgspec.msgpack.decode(packed_order, type=_PackedTrial)
    if order.code != bundle.code_hash():
        return msgspec.msgpack.encode(_PackedResult(bundle.OTHER_CODE))
    place = _worker_folder()
    place.mkdir(mode=0o700)
    try:
        root, folder, events = place / "inputs", place / "run", _EventLog()
        zipfile.ZipFile(io.BytesIO(inputs)).extractall(root)
        document = bundle.moved(order.scenario, bundle.places_below(root, order.paths))
        scenario = Draft(document, "scenario", root).resolve()
        one_worker = SimulationOptions(1) if scenario.clock == "virtual" else None  # As reserved.
        if execute(scenario, folder, [events], simulation=one_worker).status == "interrupted":
            raise InterruptedError
        files = bundle.zipped(folder.rglob("*"), folder)
        result = _PackedResult("", str(root), files, [(type(e).__name__, e) for e in events.events])
    except (InputError, RunError) as error:
        result = _PackedResult(f"On a Ray node: {error}")
    finally:
        shutil.rmtree(place, ignore_errors=True)
    return msgspec.msgpack.encode(result)


def unpack_result(packed: bytes, scenario: Scenario, folder: Path, sinks: Sequence[Sink]) -> None:
    result = msgspec.msgpack.decode(packed, type=_PackedResult)
    if result.error:
        raise RunError(result.error)
    archive = zipfile.ZipFile(io.BytesIO(result.files))
    archive.extractall(folder, [name for name in archive.namelist() if name != "summary.json"])
    (folder / "scenario.yaml").write_text(scenario.to_yaml(), encoding="utf-8")
    # The summary goes last, since it marks the run as done.
    for name in ("population.csv", "details.json", "summary.json"):
        replace_file(folder / name, archive.read(name).replace(result.root.encode(), b""))
    for name, fields in result.events:
        event = msgspec.convert(fields, EVENT_TYPES[name])
        for sink in sinks:
            sink.handle(event)


class _EventLog:
    def __init__(self) -> None:
        self.events: list[Event] = []

    def handle(self, event: Event) -> None:
        if self.events and all(isinstance(e, LinkCounters) for e in (event, self.events[-1])):
            self.events.pop()
        self.events.append(event)


@cache
def _worker_folder() -> Path:
    """The same for all trials of this process, so that they can share a warm host."""
    _LIFE_OF_THE_WORKER.enter_context(WarmHost())
    with tempfile.TemporaryDirectory(prefix="testbed-") as unique:
        return Path(unique).resolve()
