import json

import pytest

from testbed.core.errors import InputError
from testbed.scenario import read
from tests.support import run_testbed, write_scenario

APP = """
import json
from pathlib import Path
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

client, server = ClientApp(), ServerApp()

@client.query()
def query(message, context):
    seen = context.node_config | {"data": Path(context.node_config["data-path"]).read_text()}
    return Message(RecordDict({"seen": ConfigRecord(seen)}), reply_to=message)

@server.main()
def main(grid, context):
    replies = grid.send_and_receive(Message(RecordDict(), n, "query") for n in grid.get_node_ids())
    Path("seen.json").write_text(json.dumps([dict(each.content["seen"]) for each in replies]))
"""
PROJECT = '[tool.flwr.app.components]\nserverapp = "job:server"\nclientapp = "job:client"'


def test_an_app_reads_its_own_keys_and_the_files_that_they_name(tmp_path):
    files = {"app/job.py": APP, "app/pyproject.toml": PROJECT, "data/0": "zero", "data/1": "one"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    own = {"data-path": "data/{client}", "shard": "{client}", "set": "data", "hub": {"id": "a/b"}}
    groups = {"fast": {"clients": [1], "node_config": {"set": 0.5}}}
    run = run_testbed(tmp_path, app="app", node_config=own, groups=groups)
    first, second = json.loads((run.folder / "work" / "seen.json").read_text())
    assert first == {
        "partition-id": 0,
        "num-partitions": 2,
        "data-path": str(tmp_path / "data" / "0"),
        "data": "zero",
        "shard": 0,
        "set": "data",
        "hub.id": "a/b",
    }
    assert (second["data"], second["shard"], second["set"]) == ("one", 1, 0.5)
    again = read(run.folder / "scenario.yaml").resolve()
    assert again.data_paths() == [tmp_path / "data" / "0", tmp_path / "data" / "1"]


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ({"shard": {"client": None}}, 'node_config.shard: put "{client}" in quotes'),
        ({"sizes": [1, 2]}, "node_config.sizes: Flower takes a number"),
        ("a=1", "node_config: expected keys and values"),
    ],
)
def test_bad_values_name_their_key(tmp_path, written, words):
    with pytest.raises(InputError, match=words):
        read(write_scenario(tmp_path, app="payload", node_config=written)).resolve()
