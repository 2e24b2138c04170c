"""Code that waits for a clock which stands still would loop for ever, so the clock gives way."""

import ast
import linecache
from collections.abc import Callable
from functools import cache
from types import FrameType
from typing import Literal

from testbed.driver.virtual.app_code import is_apps, place_of

_READINGS_OF_A_WAIT = 10_000
_MOST_READINGS = 1_000_000  # The source does not show every wait.
_FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef
Use = Literal["tests", "returns", "keeps"]


class Spin:
    """Counts the readings of a clock that stands still."""

    def __init__(self, notice: Callable[[str], None] = lambda text: None) -> None:
        self._readings, self._seconds, self._notice = 0, 0.0, notice

    def step(self, caller: FrameType) -> float:
        """For one more reading. The steps grow, so a loop ends at most 0.1% late."""
        self._readings += 1
        if self._readings < _READINGS_OF_A_WAIT:
            return 0.0
        # Code that only times its batches ends by itself, and growing steps would add hours to it.
        if self._readings < _MOST_READINGS and not _is_tested(caller):
            return 0.0
        if not self._seconds:
            self._notice(
                f"The app keeps reading a clock that stands still ({place_of(caller)}), so time "
                "was moved on. If that loop waits, let it sleep. If it works, its time is made up."
            )
        step = max(self._seconds / 1000, 1e-6)
        self._seconds += step
        return step


def _is_tested(frame: FrameType | None) -> bool:
    """Whether the value that a frame is waiting for decides a branch, there or in a caller."""
    while frame and is_apps(frame.f_code.co_filename):
        if (use := _use_at(frame.f_code.co_filename, frame.f_lineno)) != "returns":
            return use == "tests"
        frame = frame.f_back
    return False


@cache
def _use_at(file: str, line: int) -> Use:
    """Follows the line's value through the variables of its function."""
    try:
        scope: ast.AST = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:
        return "tests"

    def spans(node: ast.AST) -> bool:
        return getattr(node, "lineno", line + 1) <= line <= getattr(node, "end_lineno", 0)

    if not any(map(spans, ast.walk(scope))):  # It has no source.
        return "tests"
    functions = [node for node in ast.walk(scope) if isinstance(node, _FUNCTIONS) and spans(node)]
    nodes, names = list(ast.walk(functions[-1] if functions else scope)), set[str]()

    def holds(value: ast.expr | None) -> bool:
        return value is not None and (spans(value) or not names.isdisjoint(_names_in(value)))

    count = -1
    while count < len(names):
        count = len(names)
        for node in nodes:
            match node:
                case ast.Assign(targets, value) if holds(value):
                    names.update(*map(_names_in, targets))
                case ast.AugAssign() | ast.AnnAssign() | ast.NamedExpr() if holds(node.value):
                    names.update(_names_in(node.target))
    if any(isinstance(node, ast.While | ast.If) and holds(node.test) for node in nodes):
        return "tests"
    leaving = (node.value for node in nodes if isinstance(node, ast.Return | ast.Yield))
    lambdas = (node.body for node in nodes if isinstance(node, ast.Lambda))
    return "returns" if any(map(holds, [*leaving, *lambdas])) else "keeps"


def _names_in(value: ast.expr) -> set[str]:
    """`self.now` counts as one name, which says nothing of the rest of `self`."""
    if isinstance(value, ast.Name | ast.Attribute):
        return {ast.unparse(value)}
    parts = (each for each in ast.iter_child_nodes(value) if isinstance(each, ast.expr))
    return set[str]().union(*map(_names_in, parts))
