"""Tells a trace file's format from its content, and hands it to that format's reader."""

import re
from functools import cache
from pathlib import Path

import msgspec

from testbed.link.traces import iperf
from testbed.link.traces.layout import MAX_FILE_BYTES, TOO_LARGE, TraceLayout
from testbed.link.traces.logs import from_table
from testbed.link.traces.mahimahi import from_mahimahi
from testbed.link.traces.recording import Recording
from testbed.link.traces.sabre import from_sabre
from testbed.link.traces.table import BadLine, Column, TraceTable

_ONLY_WHOLE_NUMBERS = re.compile(r"(?:\d+\n)++")
_JSON = re.compile(r"\s*(?:(?P<object>\{)|\[\s*[{\]\[])")


def read_trace(file: Path, layout: TraceLayout) -> Recording:
    """Raises ValueError, with the file, the line and the cause."""
    try:
        return _read_version(file, file.stat().st_mtime_ns, layout)
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror}.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"{file}: it is not the JSON of iperf3 or of Sabre: {error}.") from None
    except ValueError as error:
        raise ValueError(f"{file}{',' if isinstance(error, BadLine) else ':'} {error}") from None


@cache
def _read_version(file: Path, modified: int, layout: TraceLayout) -> Recording:
    if file.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(TOO_LARGE)
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise ValueError("it is not UTF-8 text. Unpack it, or save it as CSV in UTF-8.")
    if not layout.written() and _ONLY_WHOLE_NUMBERS.fullmatch(text):
        # Five times as fast as a table.
        moments = text.split()
        return from_mahimahi(Column(range(1, len(moments) + 1), moments, decimal_commas=False))
    if json := _JSON.match(text):
        return iperf.from_iperf_json(text, layout) if json["object"] else from_sabre(text, layout)
    if iperf.REPORT.search(text):
        return iperf.from_iperf_text(text, layout)
    return from_table(TraceTable.of(text), layout)
