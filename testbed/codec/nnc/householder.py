"""Applying a basis of Householder reflectors. Stored streams depend on the order of its sums."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import uint64 as u64

from testbed.codec.base import Floats
from testbed.core.compiler import kernel

_PANEL = 16  # Columns that are reflected together. They stay in the nearest cache.
_ROWS_A_SUM = 4


class Basis:
    def __init__(self, levels: Floats) -> None:
        """From quantised directions, as both ends hold them."""
        rank, side = levels.shape
        self._reflectors = np.zeros((rank, side + -side % _ROWS_A_SUM), np.float32)
        self._reflectors[:, :side] = levels
        _make_reflectors(self._reflectors)

    def apply(self, tile: Floats, backward: bool = False) -> None:
        panel = np.zeros((self._reflectors.shape[1], _PANEL), np.float32)
        _reflect(self._reflectors, tile, backward, panel, np.empty(_PANEL, np.float32))


@kernel
def _make_reflectors(directions: Floats) -> None:
    """Turns row k, from place k on, into the Householder vector that maps it onto axis k.

    The vectors have length sqrt(2). Any directions, even zeros, give an orthonormal transform.
    """
    for row in range(len(directions)):
        line = directions[row, row:]
        rest = 0.0
        for at in range(1, len(line)):
            rest += np.float64(line[at]) ** 2
        length = np.sqrt(rest + np.float64(line[0]) ** 2)
        first = line[0] + (length if line[0] > 0 else -length) if length else 1.0
        factor = np.sqrt(2 / (rest + first * first))
        for at in range(1, len(line)):
            line[at] *= factor
        line[0] = first * factor


@kernel
def _reflect(reflectors: Floats, tile: Floats, backward: bool, panel: Floats, dots: Floats) -> None:
    """Applies the reflectors to every column in place, first to last or the reverse."""
    rows, columns = tile.shape
    count = len(reflectors)
    for left in range(0, columns, _PANEL):
        width = u64(min(_PANEL, columns - left))
        for row in range(rows):
            line, into = tile[row, left:], panel[row]
            for at in range(width):
                into[at] = line[at]
        for at in range(_PANEL):
            dots[at] = 0
        for turn in range(count + 1):
            done, due = max(turn - 1, 0), min(turn, count - 1)
            if backward:
                done, due = count - 1 - done, count - 1 - due
            first = min(done, due) & -_ROWS_A_SUM
            _sweep(panel, dots, reflectors[done], reflectors[due], first)  # type: ignore[call-arg]
        for row in range(rows):
            line, into = panel[row], tile[row, left:]
            for at in range(width):
                into[at] = line[at]


@intrinsic
def _sweep(_: Any, panel: Any, dots: Any, done: Any, due: Any, first_row: Any) -> Any:
    """`panel -= outer(done, dots)` and then `dots[:] = due @ panel`, in one pass over the rows.

    numba would keep the dot products in memory, not in registers, and take 1.5 times as long.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = ir.VectorType(ir.FloatType(), _PANEL)
        zeros = ir.Constant(lanes, None)
        panel, dots, done, due = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:4], arguments[:4], strict=True)
        )
        panel_rows, dots_row = (builder.bitcast(a.data, lanes.as_pointer()) for a in (panel, dots))

        def times(reflector: Any, row: Any, vector: Any) -> Any:
            factor = builder.load(builder.gep(reflector.data, [row]))
            first = builder.insert_element(zeros, factor, ir.IntType(32)(0))
            everywhere = ir.Constant(ir.VectorType(ir.IntType(32), _PANEL), None)
            return builder.fmul(builder.shuffle_vector(first, first, everywhere), vector)

        def reflect_row(row: Any) -> Any:
            place = builder.gep(panel_rows, [row])
            values = builder.fsub(builder.load(place, align=4), times(done, row, old_dots))
            builder.store(values, place, align=4)
            return times(due, row, values)

        old_dots = builder.load(dots_row, align=4)
        sums, index = cgutils.alloca_once_value(builder, zeros), done.nitems.type
        rows = cgutils.for_range_slice(builder, arguments[4], done.nitems, index(_ROWS_A_SUM))
        with rows as (row, _):
            a, b, c, d = (reflect_row(builder.add(row, index(n))) for n in range(_ROWS_A_SUM))
            four = builder.fadd(builder.fadd(a, b), builder.fadd(c, d))
            builder.store(builder.fadd(builder.load(sums), four), sums)
        builder.store(builder.load(sums), dots_row, align=4)

    return types.void(panel, dots, done, due, types.intp), generate
