from pathlib import Path

import pytest

from testbed.experiment.run import execute
from testbed.runtime.namespaces import WarmHost
from testbed.scenario import read
from tests.support import Run, write_scenario


@pytest.fixture(scope="session")
def apps():
    return Path(__file__).parent / "apps"


@pytest.fixture(scope="module")
def run_app(apps, tmp_path_factory):
    """Real runs without the command's start-up. Their `output` is the error, if any."""

    def run(app, status="completed", **scenario):
        folder = tmp_path_factory.mktemp(Path(app).name)
        resolved = read(write_scenario(folder, app=apps / app, **scenario)).resolve()
        ended = execute(resolved, folder / "out")
        assert ended.status == status, ended.error
        return Run(folder / "out", int(status != "completed"), ended.error)

    with WarmHost():
        yield run
