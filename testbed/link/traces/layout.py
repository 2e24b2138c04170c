"""What a scenario says about a trace file, where the file's format leaves it open."""

from dataclasses import asdict, dataclass

MAX_FILE_BYTES = 32 * 10**6
TOO_LARGE = "it is larger than 32 MB. Cut out the part that the run will play."


@dataclass(frozen=True)
class TraceLayout:
    """The keys of `Trace`."""

    column: str | int | None = None
    time: str | int | None = None
    duration: str | int | None = None
    step: float | None = None
    unit: str | None = None
    time_unit: str | None = None
    covers: str | None = None

    def refuse_keys(self, format: str, but: str = "") -> None:
        """A key without effect would be reported as applied."""
        for key, value in asdict(self).items():
            if value is not None and key != but:
                raise ValueError(f"it reads as {format}, which has no use for `{key}`. Remove it.")
