import gzip
import unicodedata

import pandas as pd
import pytest

from testbed.apps.common.errors import AppInputError
from testbed.apps.v2x import datasets
from testbed.apps.v2x.cells import read_features
from testbed.apps.v2x.description import BUNDLED, Description
from testbed.apps.v2x.tables import read_table
from testbed.apps.v2x.tokenizer import Tokenizer
from tests.apps.drives import DESCRIPTION, drives, own_config
from tests.apps.local_grid import settings_of
from tests.support import public_data

TABLE = drives(20)
CLEAN = TABLE.to_csv(index=False)
GERMAN = TABLE.to_csv(index=False, sep=";", decimal=",")


def dated(spelling):
    return TABLE.to_csv(index=False, date_format=spelling)


def timed(moments):
    return TABLE.assign(when=moments).to_csv(index=False)


def tokens(folder, content, name="table.csv", description=DESCRIPTION):
    (folder / "groups.toml").write_text(description, "utf-8")
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    described = Description.read(folder / "groups.toml")
    table = read_table(folder / name, [feature.name for feature in described.features])
    return Tokenizer(described).encode(read_features(table, described.features, described))


def load(config):
    return datasets.load(settings_of("v2x", config))


SPELLINGS = {
    "semicolons and decimal commas": GERMAN,
    "thousands points": GERMAN.replace(";100", ";1.00"),
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "headers": TABLE.rename(columns=lambda c: f" {c.upper().replace(' ', '_')}").to_csv(),
    "title rows": 'Drive test, "June\n\n,,,\n' + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n  \n,,,,,,,\n"),
    "no final newline": CLEAN.rstrip("\n"),
    "other gaps": TABLE.to_csv(index=False, na_rep="N/A"),
    "typographic minus": CLEAN.replace(",-", ",−"),
    "separate accents": unicodedata.normalize("NFD", CLEAN),
    "letter case in text": CLEAN.replace("LTE", "lte").replace("Süd", "SÜD"),
    "column order": TABLE[TABLE.columns[::-1]].to_csv(index=False),
    "day first": dated("%d.%m.%Y %H:%M:%S"),
    "month first": dated("%m/%d/%y %I:%M %p"),
    "month names": dated("%d %b %Y %H:%M"),
    "G-NetTrack": dated("%Y.%m.%d_%H.%M.%S"),
    "another zone": timed(TABLE["when"].dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata")),
    "Unix seconds": timed((TABLE["when"] - pd.Timestamp(0)) // pd.Timedelta(seconds=1)),
    "spreadsheet days": timed((TABLE["when"] - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_table_as_people_save_it_gives_the_same_tokens(tmp_path, spelling):
    assert SPELLINGS[spelling] != CLEAN
    assert tokens(tmp_path, SPELLINGS[spelling]) == tokens(tmp_path, CLEAN)


def test_parquet_and_gzip_give_the_same_tokens(tmp_path):
    expected = tokens(tmp_path, CLEAN)
    assert tokens(tmp_path, TABLE.set_index("when").to_parquet(), "table.parquet") == expected
    assert tokens(tmp_path, gzip.compress(CLEAN.encode()), "table.csv.gz") == expected


def with_cell(column, cell):
    table = TABLE.astype(object)
    table.loc[3, column] = cell
    return table.to_csv(index=False)


FAULTS = {
    "row 5, column 'speed': 'fast' is not a number": with_cell("speed", "fast"),
    "row 10, column 'ping': '9 ms' is not": with_cell("ping", "9 ms")
    .replace("\n", "\n \n")
    .replace("\n", "\n\n", 1),
    "row 5, column 'speed': '12,5' is not a number like -12.5": with_cell("speed", "12,5"),
    "row 5, column 'rsrp': .* is not below": with_cell("rsrp", 1e300),
    "row 5, column 'when': '2021-06-02' is no date and time": with_cell("when", "2021-06-02"),
    "row 5, column 'when': .* is no date and time": with_cell("when", "2021-06-02 25:61"),
    "row 5, column 'mode': .* is longer than 200": with_cell("mode", "x" * 201),
    "'1,001' may have a decimal mark or a thousands": TABLE.assign(speed=1, ping="1,001").to_csv(),
    "row 22: it has 2 cells, and the header has 8": CLEAN + "2021-06-02 18:00:00,4",
    "no column 'speed'. The nearest is 'sped'": CLEAN.replace("speed", "sped"),
    "column 'cell' stands twice": CLEAN.replace("trip", "Cell"),
    "no rows below its header": CLEAN.splitlines()[0],
    "none of its first 50 rows is a header": "",
    "is not UTF-8": CLEAN.encode("utf-16"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_table_gets_the_place_and_the_cause(tmp_path, message):
    with pytest.raises(AppInputError, match=message):
        tokens(tmp_path, FAULTS[message])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("speed = 1", 'speed = "number"', "groups.side.speed: write its decimals"),
        ("speed = 1", "Cell = 1", "column 'Cell' is listed twice"),
        ("drive =", "drives =", "drives: unknown key. Choose from: name, groups, drive"),
        ("{rsrp", "{rsrq", "`missing` names 'rsrq'"),
        ("words", 'timezone = "Berlin"\nwords', "'Berlin' is no time zone"),
        ("ping = 2", "ping: 2", "cannot be read as TOML.*line 21"),
        ('"5G"]', f'"5G", {str([*map(str, range(200))])[1:]}', "vocabulary has room for 165"),
    ],
    ids=range(7),
)
def test_a_faulty_description_gets_the_key_and_the_cause(tmp_path, old, new, message):
    with pytest.raises(AppInputError, match=message):
        tokens(tmp_path, CLEAN, description=DESCRIPTION.replace(old, new))


@pytest.mark.parametrize("drive", ['drive = "trip"', ""], ids=["named", "from pauses"])
def test_whole_drives_are_held_out_and_whole_cells_dealt(tmp_path, drive):
    table = drives()
    dataset = load(own_config(tmp_path, table, DESCRIPTION.replace('drive = "trip"', drive)))
    trained, held = (table["trip"][rows.index - 2] for rows in (dataset.training, dataset.held_out))
    assert (held.nunique(), len(held), len(trained)) == (1, 80, 320)
    assert not set(trained) & set(held)
    cells = [sorted(share["cell"].unique()) for share in dataset.shares(2)]
    assert sorted(cells[0] + cells[1]) == [1, 2, 3, 4]
    with pytest.raises(AppInputError, match="4 values of 'cell', too few for 5 clients"):
        dataset.shares(5)


def test_a_row_of_units_is_no_drive(tmp_path):
    config = own_config(tmp_path) | {"held-out": 0.5}
    expected = load(config).held_out
    header, rows = (tmp_path / "drives.csv").read_text().split("\n", 1)
    (tmp_path / "drives.csv").write_text(f"{header}\n,-,-,,,-,-,-\n{rows}")
    assert load(config).held_out.reset_index(drop=True).equals(expected.reset_index(drop=True))


def test_the_order_of_groups_says_what_is_predicted(tmp_path):
    config = own_config(tmp_path)
    described = load(config | {"order": "time, quality, configuration"}).description
    assert [feature.name for feature in described.inputs] == ["when", "rsrp", "ping"]
    assert [feature.name for feature in described.targets] == ["cell", "mode"]
    with pytest.raises(AppInputError, match="two or more of time, configuration, side, quality"):
        load(config | {"order": "time,qualty"})


def test_missing_berlin_data_says_where_to_get_it_and_where_to_put_it(tmp_path, monkeypatch):
    monkeypatch.setenv("TESTBED_DATA", str(tmp_path))
    with pytest.raises(AppInputError, match=f"{tmp_path}/berlin-v2x/cell.*ieee-dataport.org"):
        load({"dataset": "berlin"})


def test_the_ucc_drives():
    public_data(datasets.UCC.place)
    dataset = load({})
    assert len(dataset.training) + len(dataset.held_out) == 188_711
    assert dataset.training["RSRP"].min() > -130
    assert len(dataset.shares(5)) == 5


def test_real_berlin_rows_in_the_official_schema(tmp_path):
    schema = pd.read_csv(public_data("berlin-v2x", "cellular_info.csv"), index_col=0)["dtype"][:-1]
    real = pd.read_csv(public_data("berlin-v2x", "zindi_test.csv.gz"))[::20]
    moments = pd.to_datetime(real["timestamp"], unit="s", utc=True).dt.tz_convert("Europe/Berlin")
    table = real.assign(measurement=moments.dt.hour, target_datarate=400_000)
    table = table.reindex(columns=schema.index).astype(schema.to_dict()).set_index(moments)
    table.to_parquet(tmp_path / "cellular_dataframe.parquet")
    table.to_csv(tmp_path / "cellular_dataframe.csv")

    parquet, csv = (
        load({"dataset": "berlin", "table": str(tmp_path / f"cellular_dataframe.{suffix}")})
        for suffix in ("parquet", "csv")
    )
    assert parquet.description == Description.read(BUNDLED / "berlin.toml")
    tokenizer = Tokenizer(parquet.description)
    assert tokenizer.encode(parquet.held_out) == tokenizer.encode(csv.held_out)
    first = pd.concat([parquet.training, parquet.held_out]).loc[1]
    assert (first["timestamp"], first["device"], first["PCell_RSRP_max"]) == (
        1702,
        "pc2",
        -97.121875,
    )


@pytest.mark.parametrize(
    ("config", "owners"),
    [({}, "area"), ({"clients-by": "device"}, "device"), ({"clients-by": "cell"}, "PCell_Cell_Id")],
)
def test_real_berlin_rows_with_fewer_columns(config, owners):
    table = str(public_data("berlin-v2x", "zindi_test.csv.gz"))
    dataset = load({"dataset": "berlin", "table": table} | config)
    assert dataset.owners.name.startswith(owners)
    assert len(dataset.description.targets) == 3
    assert sum(map(len, dataset.shares(2))) == len(dataset.training) > len(dataset.held_out) > 0


def test_only_keeps_the_rows_with_that_value(tmp_path):
    assert set(load(own_config(tmp_path) | {"only": "Mode = 5G"}).training["cell"]) == {3, 4}
