"""The rows that the app learns from: read, split by drive, and dealt out to clients."""

import hashlib
import io
import logging
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from flwr.common import log

from testbed.apps.common.errors import AppInputError
from testbed.apps.common.files import PublicFile, data_folder
from testbed.apps.v2x.cells import (
    DOTTED_TIME,
    Column,
    has_values,
    read_features,
    read_text,
    read_times,
)
from testbed.apps.v2x.description import BUNDLED, Description
from testbed.apps.v2x.settings import RunConfig
from testbed.apps.v2x.tables import DataTable, read_table

UCC = PublicFile(
    "ucc-5g/5G-production-dataset.zip",
    "https://github.com/uccmisl/5Gdataset/raw/306d92eba81cb4f1195d8b8eba625666a02a10ec/"
    "5G-production-dataset.zip",
    "sha256:abc729d696b5e0ba34a9c6ed35a851f2868d2b5071be5efb8a49691c23bb1a9b",
)
BERLIN = "berlin-v2x/cellular_dataframe.parquet"
BERLIN_PAGE = "https://ieee-dataport.org/open-access/berlin-v2x"
PAUSE_BETWEEN_DRIVES = pd.Timedelta(minutes=5)


@dataclass(frozen=True)
class Dataset:
    description: Description
    training: pd.DataFrame
    held_out: pd.DataFrame
    owners: Column
    """For each training row, the area, device or cell that it belongs to."""

    def shares(self, clients: int) -> list[pd.DataFrame]:
        """Owners stay whole. The largest goes first, each to the client with the fewest rows."""
        sizes = self.owners.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        if len(sizes) < clients:
            raise AppInputError(
                f"config.clients-by: the training rows have {len(sizes)} values of "
                f"'{self.owners.name}', too few for {clients} clients. Use fewer clients, or "
                "another column."
            )
        rows, client_of = np.zeros(clients), {}
        for owner, size in sizes.items():
            client_of[owner] = emptiest = int(rows.argmin())
            rows[emptiest] += size
        return [share for _, share in self.training.groupby(self.owners.map(client_of))]


def load(settings: RunConfig) -> Dataset:
    whole = Description.read(Path(settings.description or BUNDLED / f"{settings.dataset}.toml"))
    table = _table(settings, whole)
    if settings.only:
        table = _filtered(table, *map(str.strip, settings.only.split("=", 1)))
    description = whole.ordered(settings.order) if settings.order else whole
    if description.optional_columns:
        description = _fitted(description, table)
    rows = read_features(table, description.features, description)

    # A row with no target teaches nothing, and one that names no owner belongs to no client.
    labelled = has_values(rows, description.targets)
    if not labelled.any():
        raise AppInputError(
            f"{table.source}: no row has a value to predict, such as "
            f"'{description.targets[0].name}'."
        )
    drives = _drives(table, whole)
    held_out = drives.isin(_held_out_drives(table, drives[labelled], settings))
    by = settings.clients_by or next(iter(whole.clients), "drive")
    owners = drives if by == "drive" else read_text(table, whole.clients.get(by, by))
    training = labelled & ~held_out & (owners != "")
    if not training.any():
        raise AppInputError(f"{table.source}: no training row has a '{owners.name}'.")
    return Dataset(description, rows[training], rows[labelled & held_out], owners[training])


def _table(settings: RunConfig, description: Description) -> DataTable:
    if settings.dataset == "ucc":
        return _ucc()
    path = Path(settings.table) if settings.table else data_folder() / BERLIN
    if not settings.table and not path.exists():
        raise AppInputError(
            f"{path} is missing. Berlin V2X needs a sign-in: get {path.name} from {BERLIN_PAGE} "
            "and put it there, or name your copy or a CSV of it in config.table."
        )
    return read_table(path, [feature.name for feature in description.features])


def _ucc() -> DataTable:
    """All logs as one table, with each one's file, and the traffic that its folder names."""
    with zipfile.ZipFile(io.BytesIO(UCC.read())) as archive:
        logs = {
            name: pd.read_csv(archive.open(name), na_values="-")
            for name in sorted(archive.namelist())
            if name.endswith(".csv") and not name.startswith("__MACOSX")
        }
    cells = pd.concat(
        [rows.assign(file=name, Traffic=name.split("/")[1]) for name, rows in logs.items()],
        ignore_index=True,
    )
    cells["Timestamp"] = pd.to_datetime(cells["Timestamp"], format=DOTTED_TIME)
    return DataTable(UCC.place, cells)


def _filtered(table: DataTable, column: str, value: str) -> DataTable:
    kept = read_text(table, column) == value.lower()
    if not kept.any():
        raise AppInputError(f"config.only: no row of {table.source} has '{value}' in '{column}'.")
    return DataTable(table.source, table.cells[kept], table.separator)


def _fitted(description: Description, table: DataTable) -> Description:
    """Without the columns that the table lacks, if something is left to predict and to go by."""
    absent = [f.name for f in description.features if table.find(f.name) is None]
    for side in (description.inputs, description.targets):
        if all(feature.name in absent for feature in side):
            table.column(side[0].name)  # Raises, and names the nearest column.
    if absent:
        log(logging.WARNING, "%s lacks these columns: %s", table.source, ", ".join(absent))
    return description.without(set(absent))


def _drives(table: DataTable, description: Description) -> Column:
    """Each row's drive: as the table names it, or else as pauses in its times mark it."""
    named = description.drive
    if named and not (description.optional_columns and table.find(named) is None):
        return read_text(table, named)
    clocks = [feature.name for feature in description.features if feature.kind == "time"]
    if not clocks:
        raise AppInputError(
            f'The description of {table.source} needs a `drive` column or a "time" column, '
            "so that whole drives can be held out."
        )
    moments = read_times(table, clocks[0], description.timezone).ffill().bfill().sort_values()
    drives = (moments.diff() > PAUSE_BETWEEN_DRIVES).cumsum().sort_index()
    return pd.Series(pd.factorize(drives)[0], drives.index, name="drive").astype(str)


def _held_out_drives(table: DataTable, drives: Column, settings: RunConfig) -> list[str]:
    def lot(drive: str) -> bytes:
        return hashlib.sha256(f"{settings.split_seed} {drive}".encode()).digest()

    names = sorted(drives.unique(), key=lot)
    if len(names) < 2:
        raise AppInputError(
            f"{table.source} holds one drive, and a second is needed to test on. Name a column "
            "that tells drives apart as `drive` in the description."
        )
    return names[: int(np.clip(round(settings.held_out * len(names)), 1, len(names) - 1))]
