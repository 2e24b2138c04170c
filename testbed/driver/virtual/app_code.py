"""Tells the user's code from the libraries'."""

import os
import site
import sysconfig
from functools import cache
from pathlib import Path
from types import FrameType

import testbed

_PACKAGE = Path(testbed.__file__).parent
_STANDARD_LIBRARY = (sysconfig.get_path("stdlib") + os.sep, "<frozen ")
_INSTALLED = (*site.getsitepackages(), site.getusersitepackages())
_app_folders = [str(_PACKAGE / "apps") + os.sep]


def add_folder(folder: str) -> None:
    _app_folders.append(folder + os.sep)


@cache
def is_apps(file: str) -> bool:
    """Whether code is the user's: in the app's folder, or else not installed."""
    for folder in _app_folders:
        if file.startswith(folder):
            return "-packages" + os.sep not in file.removeprefix(folder)
    libraries = (*_STANDARD_LIBRARY, *_INSTALLED, f"{_PACKAGE}{os.sep}")
    return not (file.startswith(libraries) or "-packages" + os.sep in file)


def is_standard(file: str) -> bool:
    return file.startswith(_STANDARD_LIBRARY) and "-packages" + os.sep not in file


def place_of(frame: FrameType) -> str:
    """The app's line that has led to a frame."""
    own: FrameType | None = frame
    while own and not is_apps(own.f_code.co_filename):
        own = own.f_back
    frame = own or frame
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}"
