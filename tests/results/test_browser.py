import re
import shutil
import subprocess
from pathlib import Path

from testbed.results.report import build_report
from tests.results.fabricate import draft, record, record_sweep, run_events
from tests.support import require

AWKWARD = "<script>alert(1)</script><b>$x_1$ 日本 & a name that goes on and on and on"


def test_reports_open_offline_with_no_error_and_no_overlap(tmp_path):
    require(shutil.which("chromium"), "Chromium is not installed")
    scenario = draft(clients=30, groups={AWKWARD: {"clients": [0]}}).resolve()
    events = run_events(30, [1.0, None, 2.0], lambda round: {f"train.{AWKWARD}loss": 1e-5 / round})
    record(tmp_path / "run", scenario, events)
    losses = [step / 10 for step in range(1, 10)]
    grid = {"link.loss": losses, "transport": ["tcp", "udp", "fountain"], "clients": [1, 2]}
    record_sweep(tmp_path / "lines", grid, repeats=2)
    record_sweep(tmp_path / "rows", {}, {AWKWARD: {"clients": 3}, "_plain": None}, repeats=2)
    groups = {AWKWARD: {"share": "50%", "edge": {"aggregate": "store"}}}
    cell = {"radio": {"model": "textbook", "speed": "20m/s"}, "energy": {"compute": "2W"}}
    record(
        tmp_path / "cell", draft(clients=8, groups=groups, **cell).resolve(), run_events(8, [2.0])
    )
    pages = [build_report([tmp_path / name]).as_uri() for name in ("run", "lines", "rows", "cell")]

    inspector = Path(__file__).with_name("inspect_pages.html").as_uri()
    flags = "--headless --no-sandbox --disable-gpu --allow-file-access-from-files --dump-dom"
    flags += " --enable-logging=stderr --disable-background-networking --no-first-run"
    offline = ["unshare", "--user", "--map-root-user", "--net"]
    browser = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    done = subprocess.run(
        [*offline, *browser, f"{inspector}#{','.join(pages)}"], capture_output=True, text=True
    )
    console = re.findall(r'CONSOLE.*?\] "(.*)", source: (?!chrome:)', done.stderr)
    assert console == ["faults []"] * 2 * len(pages), done.stderr
