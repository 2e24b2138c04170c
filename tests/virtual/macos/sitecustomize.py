"""On PYTHONPATH, this hides from the testbed's own modules what macOS lacks."""

import builtins
import re
import sys

LINUX_MODULES = re.compile(
    r"pyroute2|raptorq|testbed\.(core\.mmsg|driver\.real|link\.(netem|userspace|wiring))"
)
LINUX_NAMES = re.compile(r"sched_.etaffinity|memfd_create|posix_fallocate|pidfd_\w+|eventfd|epoll")
ON_MACOS = {"sys.platform": "darwin", "platform.system": lambda: "Darwin"}
plain_import = builtins.__import__


class OnMacos:
    def __init__(self, module):
        vars(self)["_module"] = module

    def __getattr__(self, name):
        if LINUX_NAMES.fullmatch(name):
            raise AttributeError(f"macOS has no {name}")
        return ON_MACOS.get(f"{self._module.__name__}.{name}") or getattr(self._module, name)

    def __setattr__(self, name, value):
        setattr(self._module, name, value)


def import_on_macos(name, globals=None, *arguments, **options):
    if not ((globals or {}).get("__package__") or "").startswith("testbed"):
        return plain_import(name, globals, *arguments, **options)
    if LINUX_MODULES.match(name):
        raise ImportError(f"{name} needs Linux")
    module = plain_import(name, globals, *arguments, **options)
    return OnMacos(module) if name in ("os", "platform", "select", "sys") else module


def refuse_linux_calls(event, arguments):
    if event == "ctypes.dlsym" and arguments[1] in ("prctl", "unshare", "mallopt", "malloc_trim"):
        raise AttributeError(f"macOS has no {arguments[1]}")


builtins.__import__ = import_on_macos
sys.addaudithook(refuse_linux_calls)
