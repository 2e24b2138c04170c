"""`testbed up` beside engines that cannot serve: mock ones, and a real one with userns-remap."""

import hashlib
import json
import os
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from testbed.cli import up as command
from testbed.core.errors import InputError, RunError
from testbed.runtime.docker import Docker, unsupported_reason
from testbed.scenario import read
from tests.docker.mock_engine import Engine, serving
from tests.support import COMMAND, ROOT, Run, call_testbed, require, write_scenario

TINY = {"app": "payload", "rounds": 1, "config": {"bytes": 100}}
NOT_PERMITTED = b"exec /usr/bin/sh: operation not permitted\n"
# What the engine is like, the user's config.json, and what the line must say.
UNFIT = {
    "desktop": ({"info": {"OperatingSystem": "Docker Desktop"}}, {}, "Docker Desktop"),
    "newer desktop": (
        {"info": {"OperatingSystem": "Docker Desktop (containerized)"}},
        {},
        "Docker Desktop",
    ),
    "snap": ({"info": {"DockerRootDir": "/var/snap/docker/common/var-lib-docker"}}, {}, "snap"),
    "userns": ({"info": {"SecurityOptions": ["name=userns"]}}, {}, "userns-remap"),
    "stale context": ({}, {"currentContext": "desktop-linux"}, "'desktop-linux' is gone"),
    "missing helper": ({"build": []}, {"credsStore": "absent"}, "docker-credential-absent"),
    "missing helper of a registry": (
        {"build": []},
        {"credHelpers": {"registry.invalid": "absent"}},
        "docker-credential-absent",
    ),
    "damaged config": ({}, {"auths": {"registry.invalid": {"auth": "x"}}}, "config.json"),
    "failing engine": ({"refusals": {"info": "out of inodes"}}, {}, "out of inodes"),
    "failing build": ({"build": [{"errorDetail": {"message": "no\nroute"}}]}, {}, "no route"),
    "older failing build": ({"build": [{"error": "no route"}]}, {}, "no route"),
    "broken build": ({"build": [{"stream": "Step 1"}, None]}, {}, "did not build"),
    "refused mount": ({"refusals": {"create": "path is not shared"}}, {}, "path is not shared"),
    "refused start": ({"refusals": {"start": "no bridge"}}, {}, "no bridge"),
    "death": ({"last_words": NOT_PERMITTED}, {}, "sh: operation not permitted"),
    "silent death": ({}, {}, "printed nothing"),
}


@pytest.fixture
def offer(tmp_path, monkeypatch):
    """Serves an engine as a context, in a Docker configuration of the test's own."""
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)

    def offer(engine, config=(), name="mock"):
        address = stack.enter_context(serving(Path(sockets, name), engine))
        meta = tmp_path / "docker/contexts/meta" / hashlib.sha256(name.encode()).hexdigest()
        meta.mkdir(parents=True)
        context = {"Name": name, "Metadata": {}, "Endpoints": {"docker": {"Host": address}}}
        (meta / "meta.json").write_text(json.dumps(context))
        if config is not None:
            settings = {"currentContext": name, **dict(config)}
            (tmp_path / "docker/config.json").write_text(json.dumps(settings))
        return address

    # pytest's folders can be too long for a socket's path.
    with tempfile.TemporaryDirectory() as sockets, ExitStack() as stack:
        yield offer


@pytest.fixture
def up(tmp_path, monkeypatch, capsys):
    """Calls the command up to the run itself. Gives the runtime, the metrics port and the lines."""

    def up(**scenario):
        runs = []
        monkeypatch.setattr(command, "run_and_exit", lambda *a, **k: runs.append((a[0], k)))
        command.up(str(write_scenario(tmp_path, **TINY, **scenario)), out=tmp_path / "out")
        ((draft, options),) = runs
        lines = capsys.readouterr().out.splitlines()
        return draft.resolve().runtime, options["metrics_port"], lines

    return up


@pytest.mark.parametrize("kind", UNFIT)
def test_up_says_in_a_line_why_the_engine_cannot_serve(offer, up, tmp_path, kind):
    engine, config, said = UNFIT[kind]
    offer(Engine(**engine), config)
    runtime, port, (line,) = up()
    assert (runtime, port) == ("namespaces", None)
    assert line.startswith("Running in namespaces") and said in line and "memory" not in line
    assert not list(tmp_path.glob(".testbed-*"))


def test_up_finishes_its_run_after_a_container_has_died(offer, tmp_path):
    offer(Engine(last_words=NOT_PERMITTED))
    done = call_testbed("up", write_scenario(tmp_path, **TINY), "--out", tmp_path / "out")
    assert done.returncode == 0 and "not permitted" in done.stdout, done.stderr
    summary = Run(tmp_path / "out", 0, "").summary
    assert (summary["runtime"], summary["status"]) == ("namespaces", "completed")


def test_up_finishes_its_run_beside_a_real_engine_with_userns_remap(tmp_path):
    require("TESTBED_CI_NETWORK" in os.environ, "this test needs the engine of .ci/with-engine")
    words = [*COMMAND, "up", write_scenario(tmp_path, **TINY), "--out", tmp_path / "out"]
    done = subprocess.run(
        [ROOT / ".ci/with-engine", "--userns-remap", *words], capture_output=True, text=True
    )
    assert done.returncode == 0 and "userns-remap" in done.stdout, done.stdout + done.stderr
    summary = Run(tmp_path / "out", 0, "").summary
    assert (summary["runtime"], summary["status"]) == ("namespaces", "completed")


def test_what_only_containers_can_hold_is_refused_with_both_causes(offer, up):
    offer(Engine(last_words=NOT_PERMITTED))
    with pytest.raises(InputError, match=r"not permitted.\nresources"):
        up(resources={"cpus": 0.5})


def test_asking_for_containers_never_gives_namespaces(offer, up):
    offer(Engine(info={"SecurityOptions": ["name=userns"]}))
    with pytest.raises(InputError, match="userns-remap"):
        up(runtime="docker")


@pytest.mark.parametrize(
    ("options", "compose", "said"),
    [
        (["name=rootless"], "exit 0", "Rootless"),
        ([], "exit 1", "compose plugin"),
        ([], '[ "$2" = version ]', "without Prometheus"),
    ],
)
def test_up_keeps_its_containers_where_only_the_dashboards_cannot_start(
    offer, up, tmp_path, monkeypatch, options, compose, said
):
    offer(Engine(info={"SecurityOptions": options}))
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/docker").write_text(f"#!/bin/sh\n{compose}\n")
    (tmp_path / "bin/docker").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    runtime, port, lines = up(runtime="docker")
    assert (runtime, port, lines[0]) == ("docker", None, "Running in containers.")
    assert said in lines[1]


def test_the_engine_is_found_as_the_docker_command_finds_it(offer, monkeypatch):
    snap = offer(Engine(info={"DockerRootDir": "/var/snap/docker"}), config=None, name="snap")
    monkeypatch.setenv("DOCKER_CONTEXT", "snap")
    assert "snap sees" in unsupported_reason()  # Even without a config.json.
    offer(Engine(), name="current")
    assert "snap sees" in unsupported_reason()
    monkeypatch.setenv("DOCKER_CONTEXT", "")
    assert unsupported_reason() is None
    monkeypatch.setenv("DOCKER_CONTEXT", "lost")
    assert "'lost' is gone" in unsupported_reason() and "DOCKER_CONTEXT" in unsupported_reason()
    monkeypatch.setenv("DOCKER_HOST", snap)
    assert "snap sees" in unsupported_reason()


def test_a_client_gets_its_own_data_read_only_and_none_of_the_systems_files(offer, tmp_path):
    engine = Engine()
    offer(engine)
    for name in ("part-0", "part-1", "out/logs"):
        (tmp_path / name).mkdir(parents=True)
    named = {"data": f"{tmp_path}/part-{{client}}", "a": "/dev/null", "b": "/tmp", "c": "/usr/bin"}
    runtime = Docker(read(write_scenario(tmp_path, **TINY, node_config=named)).resolve())
    with pytest.raises(RunError, match="ended as it started"), runtime.hosts(tmp_path / "out"):
        pass
    mounts = {
        each["Hostname"]: {m["Target"]: m["ReadOnly"] for m in each["HostConfig"]["Mounts"]}
        for each in engine.created
    }
    assert mounts["client-1"] == mounts["server"] | {f"{tmp_path}/part-1": True}
