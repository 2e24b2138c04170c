"""What a report needs of the JSON files. It must not count on a key that format 1 did not have."""

from typing import Any, Literal, NotRequired, TypedDict

from testbed.results.traces import TraceSummary

_Metrics = dict[str, float | Literal["Infinity", "-Infinity"] | None]


class _Updates(TypedDict):
    expected: int
    delivered: int
    unfinished: NotRequired[int]


class _Traffic(TypedDict):
    raw_bytes: int
    payload_bytes: int
    packets: int
    wire_bytes: int
    air_bytes: NotRequired[int]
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
    scoring_seconds: NotRequired[float]
    metrics: _Metrics
    updates: _Updates
    uplink: _Traffic
    downlink: _Traffic
    fidelity: _Fidelity
    notices: list[str]


class _Record(TypedDict):
    name: str
    direction: str
    coding: dict[str, int]
    raw_bytes: int
    coded_bytes: int
    error: float | None
    noise_share: float


class Details(TypedDict):
    scenario: dict[str, Any]
    changed: NotRequired[list[str]]
    initial_metrics: _Metrics
    traces: NotRequired[list[TraceSummary]]
    records: NotRequired[list[_Record]]
    not_applied: NotRequired[dict[str, str]]


class _PlannedRun(TypedDict):
    folder: str
    case: str | None
    values: dict[str, Any]


class Manifest(TypedDict):
    name: str
    runs: list[_PlannedRun]
