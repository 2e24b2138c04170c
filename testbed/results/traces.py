"""What was understood of a scenario's traces, so that a misreading shows at a glance."""

from typing import TypedDict

from testbed.results import wording
from testbed.scenario import Scenario


class TraceSummary(TypedDict):
    """Rates are in bits a second."""

    file: str
    format: str
    units: str
    seconds: float
    min_rate: float
    mean_rate: float
    max_rate: float


def summarize_traces(scenario: Scenario) -> list[TraceSummary]:
    """One for each way in which a file is read."""
    links = scenario.distinct("link")
    traces = (phase.trace for link in links for phase in link.phases() if phase.trace)
    files = {trace.recording: trace.file for trace in traces}
    return [
        TraceSummary(
            file=str(file),
            format=recording.format,
            units=recording.units,
            seconds=float(recording.seconds[-1]),
            min_rate=least,
            mean_rate=recording.mean_rate,
            max_rate=greatest,
        )
        for recording, file in files.items()
        for least, greatest in [recording.rate_range()]
    ]


def trace_lines(scenario: Scenario) -> list[str]:
    return [
        f"Trace {trace['file']}: {trace['format']} ({trace['units']}),"
        f" {wording.duration(trace['seconds'])} long, least {megabits(trace['min_rate'])},"
        f" mean {megabits(trace['mean_rate'])}, greatest {megabits(trace['max_rate'])}."
        for trace in summarize_traces(scenario)
    ]


def megabits(rate: float) -> str:
    return f"{wording.number(rate / 1e6)} Mbit/s"
