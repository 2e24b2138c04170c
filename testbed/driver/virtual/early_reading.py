"""What the clock gives a call that runs ahead, before it is known when its request will come."""

import operator
from collections.abc import Callable
from typing import Any

_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_ARITHMETIC = ("mul", "truediv", "floordiv", "mod", "divmod", "pow")
_CONVERSIONS = ("float", "int", "index", "round", "trunc", "floor", "ceil", "bool", "hash")
_OTHERS = ("repr", "str", "format", "neg", "pos", "abs", "rsub", "reduce_ex")


class EarlyReading:
    """A time that is off by an unknown amount, as are all readings of its call.

    So their differences and their order are true, and most apps ask no more. Any other use calls
    `reveal`, which has the call made again at its true time.
    """

    __slots__ = ("_reveal", "_value")

    def __init__(self, value: float, reveal: Callable[[], None]) -> None:
        self._value, self._reveal = value, reveal

    def __add__(self, other: Any) -> Any:
        if type(other) in (int, float):
            return EarlyReading(self._value + other, self._reveal)
        return self._number() + other

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self + -other if type(other) in (int, float) else self._against(operator.sub, other)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._number(), name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # `isinstance` asks for it.
        return type(self._number())

    def _against(self, operation: Callable[[Any, Any], Any], other: Any) -> Any:
        if type(other) is EarlyReading and other._reveal is self._reveal:
            return operation(self._value, other._value)
        return operation(self._number(), other)

    def _number(self) -> float:
        self._reveal()
        return self._value


def _comparing(name: str) -> Callable[..., Any]:
    return lambda self, other: self._against(getattr(operator, name), other)


def _revealing(name: str) -> Callable[..., Any]:
    return lambda self, *others: getattr(self._number(), f"__{name}__")(*others)


for _name in _COMPARISONS:
    setattr(EarlyReading, f"__{_name}__", _comparing(_name))
for _name in (*_ARITHMETIC, *(f"r{each}" for each in _ARITHMETIC), *_CONVERSIONS, *_OTHERS):
    setattr(EarlyReading, f"__{_name}__", _revealing(_name))
