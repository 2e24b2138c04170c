"""`validate` refuses what `run` or `sweep` would, in the same words."""

import pytest
from typer.testing import CliRunner

from testbed.cli.main import app
from testbed.core.errors import InputError
from tests.support import write_scenario

NETEM = {"emulator": "netem"}


@pytest.mark.parametrize(
    ("command", "settings", "flags", "cause"),
    [
        ("run", NETEM | {"link": {"rate": "1kbit"}}, [], "a rate below 8kbit"),
        ("run", NETEM | {"cell": {"rate": "1Mbit"}}, [], "cannot emulate a cell"),
        ("run", {"runtime": "namespaces", "resources": {"cpus": 1}}, [], "cannot hold a CPU"),
        ("sweep", NETEM, ["--vary=link.delay=1s,300s"], "In the cell link.delay=300s"),
        ("sweep", {"sweep": {"repeats": 10_001}}, [], "10,001 runs"),
        ("sweep", {"sweep": {"vary": {"codec": ["nonne"]}}}, [], "In the cell codec=nonne"),
        ("sweep", {"seed": 2**63 - 2}, ["--repeats=3"], "repeat 3 goes too far"),
    ],
)
def test_refusals(tmp_path, monkeypatch, command, settings, flags, cause):
    monkeypatch.chdir(tmp_path)
    file = str(write_scenario(tmp_path, app="payload", **settings))
    errors = [
        CliRunner().invoke(app, [name, file, *flags]).exception for name in ("validate", command)
    ]
    assert [type(error) for error in errors] == [InputError, InputError]
    assert cause in str(errors[0])
    assert str(errors[0]) == str(errors[1])


@pytest.mark.parametrize("command", ["run", "sweep", "validate", "report", "codec encode"])
def test_help_holds_no_escapes(command):
    text = CliRunner().invoke(app, [*command.split(), "--help"]).output
    assert "[required]" in text
    assert "\\" not in text
