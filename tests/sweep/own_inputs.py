"""A scenario whose app, transport and trace are all the user's own files."""

import shutil

from testbed.scenario.app import BUNDLED_APPS
from tests.support import write_scenario


def write_own_inputs(folder):
    (folder / "app").mkdir(parents=True)
    shutil.copy(BUNDLED_APPS / "payload/app.py", folder / "app/own_app.py")
    with (folder / "app/own_app.py").open("a") as file:
        file.write("\nimport os\nprint('niceness', os.nice(0), os.getpriority(0, os.getppid()))\n")
    project = (BUNDLED_APPS / "payload/pyproject.toml").read_text()
    (folder / "app/pyproject.toml").write_text(
        project.replace("testbed.apps.payload.app", "own_app")
    )
    (folder / "plugin.py").write_text(
        "from testbed.transport.tcp import Tcp\n\nclass Mine(Tcp): ...\n"
    )
    (folder / "drive.down").write_text("1\n")
    return write_scenario(
        folder,
        app="./app",
        config={"bytes": 5000},
        clients=1,
        rounds=2,
        compute="200ms",
        transport="./plugin.py:Mine",
        link={"downlink": {"trace": "drive.down"}},
    )
