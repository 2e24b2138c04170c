"""Makes the global generators of Python, NumPy and torch repeat from run to run."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from testbed.core.seeds import derive_seed


class _Generator(NamedTuple):
    module: Any
    seed: str
    """The names of the module's functions."""
    get_state: str
    set_state: str


def _generators() -> list[_Generator]:
    generators = [
        _Generator(random, "seed", "getstate", "setstate"),
        _Generator(np.random, "seed", "get_state", "set_state"),
    ]
    if torch := sys.modules.get("torch"):
        generators.append(_Generator(torch, "manual_seed", "get_rng_state", "set_rng_state"))
    return generators


class Seeder:
    """Seeds a process. A generator that the app seeds as it is imported keeps the app's seed.

    A Flower deployment imports the ClientApp anew for each message, so such a generator starts
    each message from the state in which the import left it.
    """

    def __init__(self, seed: int, node: int, threads: int) -> None:
        self.node = node
        """Whose numbers `reseed` gives."""
        self._root = seed
        self._threads = threads
        self._app_states: dict[_Generator, object] = {}
        self._occasion: tuple[str | int, ...] = ()
        once_imported("torch", self._prepare_torch)

    @contextmanager
    def importing(self) -> Iterator[None]:
        self.reseed("import")
        seeded: set[_Generator] = set()
        originals = {each: getattr(each.module, each.seed) for each in _generators()}
        for each, original in originals.items():
            setattr(each.module, each.seed, _reporting(original, partial(seeded.add, each)))
        try:
            yield
        finally:
            for each, original in originals.items():
                setattr(each.module, each.seed, original)
        self._app_states = {each: getattr(each.module, each.get_state)() for each in seeded}

    def reseed(self, *occasion: str | int) -> None:
        self._occasion = occasion
        for generator in _generators():
            self._seed(generator)

    def _seed(self, generator: _Generator) -> None:
        if generator in self._app_states:
            getattr(generator.module, generator.set_state)(self._app_states[generator])
        else:
            seed = derive_seed(
                self._root, "app", self.node, generator.module.__name__, *self._occasion
            )
            getattr(generator.module, generator.seed)(seed % 2**32)  # NumPy takes no more.

    def _prepare_torch(self) -> None:
        sys.modules["torch"].set_num_threads(self._threads)
        self._seed(_generators()[-1])


def once_imported(name: str, action: Callable[[], None]) -> None:
    """Acts now, or as the app imports the module, which it may do in the middle of its work."""

    class Finder(MetaPathFinder):
        def find_spec(self, fullname: str, *_: Any, **__: Any) -> ModuleSpec | None:
            if fullname != name or not (spec := PathFinder.find_spec(name)):
                return None
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                action()

            loader.exec_module = execute_and_act
            return spec

    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, Finder())


def _reporting(function: Callable[..., Any], report: Callable[[], None]) -> Callable[..., Any]:
    @wraps(function)
    def reporting(*args: Any, **kwargs: Any) -> Any:
        report()
        return function(*args, **kwargs)

    return reporting
