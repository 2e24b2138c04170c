"""What a report needs of the JSON files. It must not count on a key that format 1 did not have."""

from typing import Any, TypedDict


class _Updates(TypedDict):
    expected: int
    delivered: int


class _Traffic(TypedDict):
    raw_bytes: int
    payload_bytes: int
    packets: int
    wire_bytes: int
    dropped: int
    overflowed: int


class _Fidelity(TypedDict):
    ok: bool
    notes: list[str]


class Summary(TypedDict):
    status: str
    error: str
    runtime: str
    emulator: str
    versions: dict[str, Any]
    inputs: dict[str, Any]
    rounds: int
    seconds: float
    metrics: dict[str, float | None]
    updates: _Updates
    uplink: _Traffic
    downlink: _Traffic
    fidelity: _Fidelity
    notices: list[str]


class Details(TypedDict):
    scenario: dict[str, Any]
    initial_metrics: dict[str, float | None]


class _PlannedRun(TypedDict):
    folder: str
    case: str | None
    values: dict[str, Any]


class Manifest(TypedDict):
    name: str
    runs: list[_PlannedRun]
