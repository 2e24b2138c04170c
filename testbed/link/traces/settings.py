"""A link's `trace`."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, model_validator

from testbed.core.settings import BadKey, Settings
from testbed.core.units import Seconds
from testbed.link.traces.layout import TraceLayout
from testbed.link.traces.pipes import file_or_copy

if TYPE_CHECKING:
    from testbed.link.traces.recording import Recording


class _TraceFile(Settings):
    file: Annotated[Path, AfterValidator(file_or_copy)]
    """The recording, which may be a pipe; a bare path stands for this key."""
    offset: Seconds = 0.0
    """Where in the recording round 1 starts."""


class Trace(TraceLayout, _TraceFile):
    """A file of Mahimahi, iperf3 or Sabre, or a table of rates. It loops."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"file": value} if isinstance(value, str | Path) else value

    @model_validator(mode="after")
    def _check_file(self) -> Self:
        if self.step == 0:
            raise BadKey("step", "a row must last some time. Write it like 1s.")
        for key, others in {
            "step": ("time", "duration", "time_unit", "covers"),
            "duration": ("time", "covers"),
        }.items():
            for other in others:
                if getattr(self, key) and getattr(self, other):
                    raise BadKey(other, f"it has no effect beside `{key}`. Keep one of the two.")
        _ = self.recording
        return self

    @cached_property
    def recording(self) -> "Recording":
        from testbed.link.traces.reader import read_trace  # Loads NumPy.

        keys = {key: getattr(self, key) for key in TraceLayout.model_fields}
        return read_trace(self.file, TraceLayout.model_construct(**keys))
