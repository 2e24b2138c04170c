"""A real Prometheus scrapes a run and a sweep, and answers every panel's query."""

import json
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass

import pytest
import requests

from tests.docs.manual import only_block
from tests.support import (
    COMMAND,
    ROOT,
    Run,
    call_testbed,
    require,
    run_testbed,
    wait_for,
    write_scenario,
)

DASHBOARDS = ROOT / "docker" / "grafana" / "dashboards"
PANELS = {
    f"{file.stem}: {panel['title']}": panel
    for file in sorted(DASHBOARDS.glob("*.json"))
    for panel in json.loads(file.read_text())["panels"]
}
RUN = "my__run_"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@dataclass
class Prometheus:
    port: int
    scraped_port: int

    def ask(self, query, endpoint="query", **parameters):
        address = f"http://127.0.0.1:{self.port}/api/v1/{endpoint}"
        answer = requests.get(address, {"query": query, **parameters}, timeout=60).json()
        assert answer["status"] == "success", answer
        return answer["data"]["result"]

    def total(self, metric, run=RUN, **labels):
        matchers = ",".join(f'{name}="{value}"' for name, value in {"run": run, **labels}.items())
        found = self.ask(f"sum(last_over_time(testbed_{metric}{{{matchers}}}[1h]))")
        return float(found[0]["value"][1]) if found else None

    def is_scraping(self):
        with suppress(requests.RequestException):
            return self.ask("up")


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    for tool in ("prometheus", "promtool"):
        require(shutil.which(tool), f"{tool} is not installed")
    folder, server = tmp_path_factory.mktemp("prometheus"), Prometheus(free_port(), free_port())
    job = {"job_name": "testbed", "scrape_interval": "1s"}
    job["static_configs"] = [{"targets": [f"127.0.0.1:{server.scraped_port}"]}]
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    command = ["prometheus", f"--web.listen-address=127.0.0.1:{server.port}"]
    command += ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(server.is_scraping)
            yield server
        finally:
            process.kill()


@pytest.fixture(scope="module")
def scraped(prometheus, tmp_path_factory):
    """A run that loses packets and updates, and its metrics as they stood in round 2 or later."""
    folder = tmp_path_factory.mktemp("scraped")
    file = write_scenario(
        folder,
        app="convex",
        rounds=3,
        clients=3,
        codec="fp16",
        transport="broadcast",
        link={"loss": 0.2},
        compute="1s",
        round_timeout="3s",
        radio={"model": "textbook", "radius": "100m"},
        groups={
            "cut": {"clients": [2], "link": {"schedule": [{"at": "1.5s", "loss": 1}]}},
            "far": {"clients": [1], "edge": {"aggregate": "store"}},
        },
    )
    out, pages = folder / 'my "run*', [""]

    def has_a_round():
        with suppress(requests.ConnectionError):
            pages.append(requests.get(f"http://127.0.0.1:{prometheus.scraped_port}/metrics").text)
        return "testbed_app_metric{" in pages[-1] and "compression_ratio{" in pages[-1]

    port = str(prometheus.scraped_port)
    with subprocess.Popen([*COMMAND, "run", file, "--out", out, "--metrics-port", port]) as command:
        wait_for(has_a_round)
    assert command.returncode == 0
    wait_for(lambda: prometheus.total("run_status", status="completed"))
    return Run(out, 0, ""), pages[-1]


def test_promtool_accepts_the_metrics_and_the_configuration(scraped):
    subprocess.run(["promtool", "check", "metrics"], input=scraped[1], text=True, check=True)
    subprocess.run(["promtool", "check", "config", ROOT / "docker" / "prometheus.yml"], check=True)


def test_totals_equal_the_summary(prometheus, scraped):
    run, total = scraped[0], prometheus.total
    summary = run.summary
    assert total("round") == total("round_duration_seconds_count") == summary["rounds"] == 3
    assert total("round_duration_seconds_sum") == pytest.approx(summary["seconds"], abs=1e-5)
    expected, delivered = summary["updates"]["expected"], summary["updates"]["delivered"]
    assert total("updates_expected_total") == expected
    assert total("updates_delivered_total") == delivered
    assert total("updates_lost_total") == expected - delivered > 0
    assert summary["metrics"]
    for name, value in summary["metrics"].items():
        assert total("app_metric", name=name) == value
    for direction in ("uplink", "downlink"):
        for key, value in summary[direction].items():
            name = f"{key}_packets" if key in ("dropped", "overflowed") else key
            assert total(f"{name}_total", direction=direction) == value
        ratio = summary[direction]["raw_bytes"] / summary[direction]["payload_bytes"]
        assert total("compression_ratio", direction=direction) == ratio
    assert total("client_packets_total", direction="uplink") == summary["uplink"]["packets"]
    seconds = [float(row["seconds"]) for row in run.rows("transfers") if row["seconds"]]
    assert total("transfer_duration_seconds_count") == len(seconds)
    assert total("transfer_duration_seconds_sum") == pytest.approx(sum(seconds), abs=1e-4)


def test_the_manuals_query_finds_the_finished_run(prometheus, scraped):
    (found,) = prometheus.ask(only_block("reference/dashboards.md", "promql"))
    assert float(found["value"][1]) == scraped[0].summary["metrics"]["server.accuracy"]


@pytest.mark.parametrize("title", PANELS)
def test_each_panel_has_data_after_the_run(prometheus, scraped, title):
    variables = {"$run": RUN, "$__range": "1h", "$__rate_interval": "4s"}
    variables["$metric"] = next(iter(scraped[0].summary["metrics"]))
    (target,) = PANELS[title]["targets"]
    query = target["expr"]
    for name, value in variables.items():
        query = query.replace(name, value)
    if target["instant"]:
        points = [series["value"] for series in prometheus.ask(query)]
    else:
        span = {"start": time.time() - 900, "end": time.time() + 5, "step": 1}
        found = prometheus.ask(query, "query_range", **span)
        points = [point for series in found for point in series["values"]]
    assert any(value != "NaN" for _, value in points)


def test_each_run_of_a_sweep_has_its_own_series(prometheus, tmp_path):
    file = write_scenario(tmp_path, app="payload", rounds=2, config={"bytes": 20000})
    flags = ["--loss", "0,0.3", "--no-run-reports", "--metrics-port", prometheus.scraped_port]
    done = call_testbed("sweep", file, "--out", tmp_path / "grid", *flags)
    assert done.returncode == 0, done.stderr
    rows = Run(tmp_path / "grid", 0, "").rows("sweep")
    runs = [f"grid/{row['folder']}" for row in rows]
    wait_for(lambda: all(prometheus.total("run_status", run, status="completed") for run in runs))
    dropped = [prometheus.total("dropped_packets_total", run, direction="uplink") for run in runs]
    assert dropped == [float(row["uplink.dropped"]) for row in rows] and dropped[1] > dropped[0]


def test_a_busy_port_is_named_and_nothing_starts(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        run = run_testbed(tmp_path, "--metrics-port", port, status=2, app="payload")
    assert f"port {port}" in run.output and not run.folder.exists()


def test_the_committed_dashboards_are_those_that_the_script_builds(tmp_path):
    script = DASHBOARDS.parent / "build_dashboards.py"
    subprocess.run([sys.executable, script, tmp_path], check=True)
    built, committed = (
        {file.name: file.read_text() for file in folder.iterdir()}
        for folder in (tmp_path, DASHBOARDS)
    )
    assert built == committed
