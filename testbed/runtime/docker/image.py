"""The image that a scenario needs. Its tag is a hash of all that goes into it."""

import hashlib
import importlib.util
import io
import os
import sys
import tarfile
import threading
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

from docker.client import DockerClient
from docker.credentials import StoreError
from rich.console import Console
from rich.text import Text
from urllib3.exceptions import HTTPError

from testbed.core.errors import RunError
from testbed.core.plugins import Choice
from testbed.runtime.docker.engine import BUNDLED, ENGINE_ERRORS, config_folder, explain
from testbed.runtime.docker.requirements import DISTRIBUTION, requirement_files
from testbed.scenario import Scenario

_PACKAGE = "testbed"
_FIX = "Fix that, or write runtime: namespaces."
_LINES_IN_AN_ERROR = 15
_ONE_BUILD = threading.Lock()  # A sweep's runs start side by side.


class Sources:
    """The testbed and the installed plugins of a run: copied, as a new one is on no index."""

    def __init__(self, plugins: Iterable[Choice[Any]]) -> None:
        modules = {choice.plugin.__module__ for choice in plugins if not choice.file}
        self._packages = {_PACKAGE, *(module.partition(".")[0] for module in modules)}
        self._distributions = {DISTRIBUTION: metadata.distribution(DISTRIBUTION)}
        for group in ("testbed.transports", "testbed.codecs"):
            for entry in metadata.entry_points(group=group):
                if entry.dist and entry.module.partition(".")[0] in self._packages:
                    self._distributions[entry.dist.name] = entry.dist

    def requirements(self) -> list[str]:
        plugins = [found for name, found in self._distributions.items() if name != DISTRIBUTION]
        return [text for plugin in plugins for text in plugin.requires or ()]

    def files(self) -> dict[str, Path]:
        return dict(file for package in sorted(self._packages) for file in _files_of(package))

    def metadata(self) -> dict[str, str]:
        """What makes versions and entry points known in the image."""
        texts = {}
        for name, found in self._distributions.items():
            folder = f"{name.replace('-', '_')}-{found.version}.dist-info"
            texts[f"{folder}/METADATA"] = f"Name: {name}\nVersion: {found.version}\n"
            texts[f"{folder}/entry_points.txt"] = found.read_text("entry_points.txt") or ""
        return texts


def _files_of(package: str) -> Iterator[tuple[str, Path]]:
    spec = importlib.util.find_spec(package)
    assert spec
    if spec.submodule_search_locations is None:
        assert spec.origin
        yield Path(spec.origin).name, Path(spec.origin)
    for root in spec.submodule_search_locations or ():
        for parent, folders, names in os.walk(root):
            folders[:] = [name for name in folders if name != "__pycache__" and name[0] != "."]
            for file in (Path(parent, name) for name in names if name[0] != "."):
                if file.is_file():
                    yield f"{package}/{file.relative_to(root)}", file


class Image:
    def __init__(self, scenario: Scenario) -> None:
        own_python = f"python:{sys.version_info.major}.{sys.version_info.minor}-slim"
        self._base = os.environ.get("TESTBED_BASE_IMAGE") or own_python
        sources = Sources(scenario.plugins())
        texts = requirement_files([*scenario.app.dependencies, *sources.requirements()])
        texts |= {f"source/{name}": text for name, text in sources.metadata().items()}
        files = {f"source/{name}": file for name, file in sources.files().items()}
        files["Dockerfile"] = BUNDLED / "docker" / "Dockerfile"

        self._contents = {name: text.encode() for name, text in texts.items()}
        self._contents |= {name: file.read_bytes() for name, file in files.items()}
        # Numba tells by a source file's time whether its compiled code is out of date.
        self._times = {name: int(file.stat().st_mtime) for name, file in files.items()}

        digest = hashlib.sha256(self._base.encode())
        for name, content in sorted(self._contents.items()):
            digest.update(os.fsencode(name) + hashlib.sha256(content).digest())
        self.tag = f"{DISTRIBUTION}:{digest.hexdigest()[:12]}"

    def build_if_missing(self, engine: DockerClient) -> str:
        # The SDK warns of a missing credential helper, and then raises an error for it.
        warnings.filterwarnings("ignore", module="docker.credentials")
        try:
            with _ONE_BUILD:
                if not engine.api.images(self.tag, quiet=True):
                    self._build(engine)
        except StoreError as error:
            raise RunError(
                f"Docker's credential helper fails: {explain(error)}. Fix it, or take credsStore "
                f"and credHelpers out of {config_folder() / 'config.json'}."
            ) from error
        except (*ENGINE_ERRORS, HTTPError) as error:  # urllib3's, if the engine breaks off.
            raise RunError(f"The image did not build: {explain(error)}.\n{_FIX}") from error
        return self.tag

    def _build(self, engine: DockerClient) -> None:
        console = Console(stderr=True, markup=False, highlight=False)
        console.print(f"Building {self.tag}. The first build takes minutes.")
        messages = engine.api.build(
            fileobj=self._archive(),
            custom_context=True,
            tag=self.tag,
            buildargs={"BASE": self._base},
            rm=True,
            forcerm=True,
            decode=True,
        )
        _follow(messages, console)

    def _archive(self) -> io.BytesIO:
        stream = io.BytesIO()
        with tarfile.open(fileobj=stream, mode="w") as archive:
            for name, content in sorted(self._contents.items()):
                entry = tarfile.TarInfo(name)
                entry.size, entry.mtime = len(content), self._times.get(name, 0)
                archive.addfile(entry, io.BytesIO(content))
        stream.seek(0)
        return stream


def read_versions(engine: DockerClient, container: str) -> dict[str, str]:
    """Python's and torch's, which alone can differ from this environment's."""
    pieces, _ = engine.api.get_archive(container, "/opt/testbed/versions.txt")
    with tarfile.open(fileobj=io.BytesIO(b"".join(pieces))) as archive:
        file = archive.extractfile("versions.txt")
        assert file
        python, torch = file.read().decode().split()
    return {"python": python, "torch": torch}


def _follow(messages: Iterable[dict[str, Any]], console: Console) -> None:
    """Prints each step, and in a terminal also the latest line of its output."""
    latest: deque[str] = deque(maxlen=_LINES_IN_AN_ERROR)
    with console.status("") as status:
        for message in messages:
            if cause := message.get("errorDetail", {}).get("message") or message.get("error"):
                headline = f"The image did not build: {' '.join(cause.split())}"
                raise RunError("\n".join([headline, *latest, _FIX]))
            output = Text.from_ansi(message.get("stream") or message.get("status", "")).plain
            for line in filter(None, map(str.strip, output.splitlines())):
                if line.startswith("Step "):
                    console.print(f"  {line}", no_wrap=True, overflow="ellipsis")
                    latest.clear()
                latest.append(line)
                status.update(Text(line[: console.width - 2]))
