"""Where each client of a radio cell was and what its channel was like, for a map of the cell."""

import math
from pathlib import Path

from testbed.results import wording
from testbed.results.files import write_lines
from testbed.scenario import Scenario
from testbed.scenario.radio import keys_without_effect

FILE = "tracks.csv"
_MEASURES = ("x", "y", "distance", "path_loss_db", "snr_db")
COLUMNS = ("client", "cell", "seconds", *_MEASURES, "los", "covered")
_MOST_ROWS, _MOST_POINTS = 50_000, 200


def write_tracks(scenario: Scenario, folder: Path, seconds: float) -> list[str]:
    """Samples the run's `seconds` evenly. Returns the radio's notices."""
    from testbed.link.radio.channel import UPDATE_SECONDS  # These load numba.
    from testbed.link.radio.survey import Survey

    network, topology = scenario.network, scenario.topology
    survey, clients = Survey(topology, network.radios, network.seed), sorted(network.radios)
    steps = min(_MOST_POINTS, _MOST_ROWS // len(clients), math.ceil(seconds / UPDATE_SECONDS))
    tracks: dict[int, list[tuple[object, ...]]] = {client: [] for client in clients}
    for at in (round(seconds * step / max(steps, 1), 3) for step in range(steps + 1)):
        rows = survey.at(at)
        covered = (rows.uplink_rate > 0) & (rows.downlink_rate > 0)
        columns = [rows[name].round(2).tolist() for name in _MEASURES]
        for track, *values in zip(
            tracks.values(), *columns, rows.los.tolist(), covered.astype(int).tolist(), strict=True
        ):
            if not track or track[-1][1:] != tuple(values):  # One row for a client that stands.
                track.append((at, *values))
    lines = (
        (client, topology.name_of(topology.parents[client]), *point)
        for client, track in tracks.items()
        for point in track
    )
    write_lines(folder / FILE, [COLUMNS, *lines])

    notices = [
        f"radio.{key} had no effect with these settings." for key in keys_without_effect(scenario)
    ]
    if out := [client for client, track in tracks.items() if not all(p[-1] for p in track)]:
        more = f" and {len(out) - 20} more" * (len(out) > 20)
        notices.append(
            f"Out of the radio's reach for some or all of the run: client {wording.spans(out[:20])}"
            f"{more}. See `covered` in {FILE}."
        )
    return notices
