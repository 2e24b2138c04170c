"""Hooks around the methods of a class and of all its subclasses, present and future."""

import inspect
import threading
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass
class Call:
    """A call that is yet to be made."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def __call__(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    def first(self, kind: type[T]) -> T | None:
        """Finds an argument by its type, because an override may rename its parameters."""
        arguments = (*self.args, *self.kwargs.values())
        return next((argument for argument in arguments if isinstance(argument, kind)), None)

    def replace(self, name: str, change: Callable[[Any], Any]) -> None:
        """Changes an argument, if it was given and is not None."""
        parameters = inspect.signature(self.function).parameters
        if self.kwargs.get(name) is not None:
            self.kwargs[name] = change(self.kwargs[name])
        for position, (parameter, value) in enumerate(zip(parameters, self.args, strict=False)):
            if parameter == name and value is not None:
                self.args = (*self.args[:position], change(value), *self.args[position + 1 :])


Hook = Callable[[Call], Any]


def add_hooks(base: type[Any], at_every_level: Container[str] = (), **hooks: Hook) -> None:
    """Each hook makes the call that it is given, and returns the result.

    Unless it is named in `at_every_level`, a hook sees the outermost call alone: not those to
    `super()`, nor to a wrapped strategy.
    """
    inside = threading.local()

    def wrap(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def hooked(*args: Any, **kwargs: Any) -> Any:
            if getattr(inside, name, False) and name not in at_every_level:
                return method(*args, **kwargs)
            setattr(inside, name, True)
            try:
                return hooks[name](Call(method, args, kwargs))
            finally:
                setattr(inside, name, False)

        wrappers.add(hooked)
        return hooked

    def hook_family(cls: type[Any]) -> None:
        for name in hooks:
            if (method := getattr(cls, name)) not in wrappers:
                setattr(cls, name, wrap(name, method))
        for subclass in cls.__subclasses__():
            hook_family(subclass)

    def init_subclass(cls: type[Any], **kwargs: Any) -> None:
        super(base, cls).__init_subclass__(**kwargs)
        hook_family(cls)

    wrappers: set[Callable[..., Any]] = set()
    hook_family(base)
    base.__init_subclass__ = classmethod(init_subclass)  # type: ignore[assignment]
