"""A radio's `track`."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from testbed.core.errors import suggest
from testbed.core.settings import BadKey, Settings
from testbed.link.traces.pipes import file_or_copy

if TYPE_CHECKING:
    from testbed.link.radio.track_files import Waypoints


class Track(Settings):
    """Positions in metres over time. The file's first time is the start of round 1."""

    file: Annotated[Path, AfterValidator(file_or_copy)]
    """A table of `time`, `x`, `y` and perhaps `id`, or SUMO's FCD; a bare path stands for this."""
    id: Annotated[str, BeforeValidator(str)] | None = None
    """Which of the file's tracks; by default the clients that name the file take one each."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"file": value} if isinstance(value, str | Path) else value

    @model_validator(mode="after")
    def _check_file(self) -> Self:
        tracks = self.all_in_file()
        if self.id is not None and self.id not in tracks:
            hint = suggest(self.id, list(tracks)[:20]) if any(tracks) else "Remove this key."
            raise BadKey("id", f"{self.file} has no track '{self.id}'. {hint}")
        return self

    def all_in_file(self) -> "dict[str, Waypoints]":
        from testbed.link.radio.track_files import read_tracks  # Loads NumPy.

        return read_tracks(self.file)


def hand_out(tracks: Mapping[int, Track]) -> "dict[int, Waypoints]":
    """Each client's waypoints. Ids that are the clients' numbers go by those, others in order."""
    users = defaultdict(list)
    for client, track in tracks.items():
        users[track.file, track.id].append(client)
    handed: dict[int, Waypoints] = {}
    for (file, name), clients in users.items():
        held = tracks[clients[0]].all_in_file()
        if name is not None or list(held) == [""]:
            names = [name or ""] * len(clients)
        elif all(str(client) in held for client in clients):
            names = [str(client) for client in clients]
        elif len(held) >= len(clients):
            names = list(held)
        else:
            cause = f"{file} has {len(held)} tracks, and {len(clients)} clients need one each."
            raise ValueError(f"{cause} Use fewer clients, or let some share one through its id.")
        handed |= {client: held[name] for client, name in zip(clients, names, strict=False)}
    return handed
