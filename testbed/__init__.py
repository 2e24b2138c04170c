"""Federated learning with Flower over emulated wireless links."""

import importlib
from typing import Any

from testbed.core.app_log import log, scoring
from testbed.core.cache import choose_compile_cache

# Loaded on first use, because the command and the bundled apps import through this package.
_HOMES = {
    "FedBuff": "testbed.apps.common.fedbuff",
    "InputError": "testbed.core.errors",
    "RunError": "testbed.core.errors",
    "decode": "testbed.codec.api",
    "encode": "testbed.codec.api",
    "load": "testbed.api",
    "plot": "testbed.api",
    "run": "testbed.api",
    "sweep": "testbed.api",
}
__all__ = ["log", "scoring"]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "network":
        return importlib.import_module("testbed.network")
    if name not in _HOMES:
        raise AttributeError(f"module 'testbed' has no attribute '{name}'")
    choose_compile_cache()
    return getattr(importlib.import_module(_HOMES[name]), name)
