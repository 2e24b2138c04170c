import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from testbed.core.errors import InputError
from testbed.experiment.sweep.plan import plan_sweep
from testbed.scenario import Draft, read
from testbed.scenario.draft import bundled_names
from tests.support import call_testbed

CLEAN = "app: digits\nlink: {loss: 0.001, rate: 50Mbit, delay: 10ms}\ntransport: fountain\n"


def resolve(tmp_path, text, *sets):
    file = tmp_path / "s.yaml"
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read(file, sets).resolve()


def test_defaults(tmp_path):
    scenario = resolve(tmp_path, "app: digits")
    lane = scenario.devices()[0].link.uplink
    assert (scenario.clients, scenario.seed, scenario.transport.name) == (2, 0, "fountain")
    assert (lane.rate, lane.loss, lane.delay, lane.queue.value) == (100e6, 0, 0, 0.1)


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("0.001", "0.1 %"),
        CLEAN.replace("50Mbit", "50 Mbps"),
        CLEAN.replace("50Mbit", "50mbit"),
        CLEAN.replace("10ms", "10 ms"),
        CLEAN.replace("fountain", "Fountain"),
        CLEAN + "codec:\n#  name: nnc\n",
    ],
)
def test_a_file_as_people_write_it_means_the_same(tmp_path, text):
    assert resolve(tmp_path, text).written() == resolve(tmp_path, CLEAN).written()


@pytest.mark.parametrize("name", bundled_names())
def test_a_resolved_scenario_reads_back_as_itself(tmp_path, name):
    scenario = read(name).resolve()
    again = resolve(tmp_path, scenario.to_yaml())
    assert again.to_yaml() == scenario.to_yaml()
    assert again.devices() == scenario.devices()
    assert again.run_config == scenario.run_config


def test_set_reaches_into_a_plugin_that_is_given_by_name(tmp_path):
    scenario = resolve(tmp_path, "app: digits\ntransport: tcp", "transport.congestion=reno")
    assert scenario.transport.written()["congestion"] == "reno"


def test_rounds_is_shorthand_for_the_apps_setting(tmp_path):
    text = "app: digits\nrounds: 7"
    assert resolve(tmp_path, text).run_config["num-server-rounds"] == 7
    assert resolve(tmp_path, text, "config.num-server-rounds=2").planned_rounds == 2
    text = "app: digits\nconfig: {num-server-rounds: 7}"
    assert resolve(tmp_path, text, "rounds=3").planned_rounds == 3


@pytest.fixture
def own_app(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "pyproject.toml").write_text(
        '[tool.flwr.app.components]\nserverapp = "a:s"\nclientapp = "a:c"\n'
        '[tool.flwr.app.config]\nsave = false\nday = ""\noptimizer.lr = 0.1\n'
    )


def test_nested_config_and_a_path_relative_to_the_file(tmp_path, own_app):
    text = "app: mine\nconfig: {optimizer: {lr: 0.2}, day: 2024-01-02}"
    assert resolve(tmp_path, text).run_config == {
        "save": False,
        "day": "2024-01-02",
        "optimizer.lr": 0.2,
    }
    text = "app: mine\nconfig: {optimizer.lr: 0.2}"
    assert resolve(tmp_path, text, "config.optimizer.lr=3").run_config["optimizer.lr"] == 3


@pytest.fixture
def desk(tmp_path, monkeypatch, own_app):
    """The current folder, which is not the scenario's."""
    desk = tmp_path / "desk"
    desk.mkdir()
    monkeypatch.chdir(desk)
    Path("a.down").write_text("1\n2\n")
    Path("half.py").write_text("from testbed.codec.plain import HalfPrecision as Half\n")
    return desk


def test_overrides_of_a_bundled_scenario_name_files_in_the_current_folder(desk):
    sets = ["link.downlink.trace=a.down", "codec=./half.py:Half"]
    assert read("quickstart", sets).resolve().input_files() == [desk / "a.down", desk / "half.py"]
    with pytest.raises(InputError, match=f"no file {desk}/absent.csv"):
        read("v2x", ["config.table=absent.csv"]).resolve()


def test_an_override_looks_beside_the_file_and_then_in_the_current_folder(tmp_path, desk):
    sets = ["link={downlink: {trace: ./a.down}}", "codec=half.py:Half"]
    assert resolve(tmp_path, "app: mine", *sets).input_files() == [
        desk / "a.down",
        desk / "half.py",
    ]
    (tmp_path / "a.down").write_text("1\n")
    assert tmp_path / "a.down" in resolve(tmp_path, "app: mine", *sets).input_files()


def test_a_files_own_paths_ignore_the_current_folder(tmp_path, desk):
    with pytest.raises(InputError, match=f"no file {tmp_path}/a.down"):
        resolve(tmp_path, "app: mine\nlink: {trace: a.down}", "codec=half.py:Half")


def test_a_sweep_over_files_of_the_current_folder_is_stored_for_any_folder(desk, monkeypatch):
    plan = plan_sweep(read("quickstart"), {}, {"link.downlink.trace": ["a.down"]}, {}, None)
    monkeypatch.chdir("/")
    again = plan_sweep(Draft(plan.document, "stored", Path("/")), {}, {}, {}, None)
    assert again.trials[0].scenario.input_files() == [desk / "a.down"]


COMPONENTS = '[tool.flwr.app.components]\nserverapp = "a:s"\nclientapp = "a:c"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names no serverapp"),
        (COMPONENTS.replace("clientapp", "client"), 'Write clientapp = "module:attribute"'),
        ('[project]\ndependencies = "numpy"\n' + COMPONENTS, "project.dependencies: .* list"),
        ("[tool.flwr.app]\nconfig = 3\n" + COMPONENTS, "app.config: expected keys and values"),
        pytest.param("a = " + "[" * 100_000, "nested too deeply", id="deep"),
        pytest.param("#" * 300_000, "larger than the limit", id="huge"),
    ],
)
def test_a_faulty_pyproject_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "pyproject.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        resolve(tmp_path, "app: .")


def test_an_app_in_place_of_a_scenario_is_named_as_that(tmp_path, own_app):
    for app in ("digits", tmp_path / "mine"):
        with pytest.raises(InputError, match=f"quickstart --set app={app}"):
            read(app)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("app: digits\nlink: {loss: 30}", r"s.yaml: link.loss: .*ambiguous. Write 30%"),
        ("app: digits\nlink: {loss: 130%}", r"link.loss: .*0% to 100%"),
        ("app: digits\nlink: {rate: 50}", r"link.rate: .*Write 50Mbit"),
        ("app: digits\nlink: {rate: 50MB}", r"link.rate: .*ambiguous"),
        ("app: digits\nclinets: 4", r"clinets: .*Did you mean 'clients'"),
        ("app: digits\nclients: 0", r"clients: .*greater than or equal to 1"),
        ("app: digits\ntransport: fontain", r"transport: .*Did you mean 'fountain'"),
        ("app: digits\ntransport: {name: tcp, congestoin: bbr}", r"transport.congestoin: .*'cong"),
        ("app: digits\nconfig: {batchsize: 1}", r"config.batchsize: .*'batch-size'"),
        ("app: digits\nseed: 1\nseed: 2", r"line 3: .*duplicate key \"seed\""),
        ("app: digits\nlink:\n\tloss: 1%", r"line 3: .*tab"),
        ("app: digits\n  clients: 4", r"line 2: .*indentation"),
        ("app: digits\nlink:\nloss: 1%", r"loss: .*'link.loss'"),
        ("app: digits\ngroups: {a: {clients: 0-1}}", r"groups.a.clients: .*like \[0, 1"),
        ("clients: 2", r"app: this key is required"),
        ("", r"app: this key is required"),
        ("app: digts", r"app: .*Did you mean 'digits'"),
        ("app: ~nobody-here/app", r"app: .*there is no folder"),
        ("app: .", r"app: .*no pyproject.toml"),
        ("app: mine\nrounds: 3", r"rounds: the app has no 'num-server-rounds'"),
        ("app: mine\nconfig: {save: no}", r"config.save: write true or false"),
        ("app: digits\ntransport: flower\ncodec: fp16", r"codec: .*stock Flower"),
        ("app: digits\ntransport: flower\nnoise: awgn", r"noise: .*stock Flower"),
        ("- app", r"keys and values"),
        (b"app: caf\xe9", r"UTF-8"),
        pytest.param("#" * 300_000, r"larger than the limit", id="huge"),
        pytest.param("[" * 100_000, r"deeper than the limit", id="deep"),
        pytest.param(BOMB, r"more than the limit", id="aliases"),
        ("a: &a [*a]", r"more than the limit"),
    ],
)
def test_bad_input_names_the_key_and_the_fix(tmp_path, own_app, text, message):
    with pytest.raises(InputError, match=message):
        resolve(tmp_path, text)


def test_bad_input_exits_with_2_and_starts_nothing(tmp_path):
    done = call_testbed("run", "quickstart", "--set", "link.loss=30", cwd=tmp_path)
    assert done.returncode == 2
    assert "link.loss" in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_validate_prints_any_text_in_any_locale(tmp_path, own_app):
    (tmp_path / "s.yaml").write_bytes("app: mine\nconfig: {day: fête}".encode())
    done = call_testbed(
        "validate", tmp_path / "s.yaml", env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert "day: fête" in done.stdout, done.stderr


def test_the_command_knows_its_version():
    assert call_testbed("--version").stdout.strip() == version("wireless-fl-testbed")


@pytest.mark.parametrize("arguments", [["-h"], ["validate", "quickstart"]])
def test_light_commands_load_no_heavy_library(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "testbed", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"torch", "flwr", "numba", "pandas", "matplotlib"}
