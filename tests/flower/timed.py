"""The app that times itself, with the ClientApp that each style needs."""

import shutil
from pathlib import Path

CLIENTS = {"legacy": "legacy_client", "queries": "analyst"}


def timed_app(folder, style):
    app = shutil.copytree(Path(__file__).parent / "apps" / "timed", folder / "timed")
    project = app / "pyproject.toml"
    text = project.read_text().replace("trainer", CLIENTS.get(style, "trainer"))
    project.write_text(text.replace('"synchronous"', f'"{style}"'))
    return app
