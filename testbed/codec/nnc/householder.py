"""Applying a basis of Householder reflectors. Stored streams depend on the order of its sums."""

from typing import Any, Self

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import uint64 as u64

from testbed.codec.base import Array, Floats
from testbed.core.compiler import kernel, noinline

PANEL = 16
"""Columns that are reflected together, in the nearest cache. Also a stream's rank of subspaces."""
_ROWS_A_SUM = 4


class Basis:
    def __init__(self, rank: int, side: int) -> None:
        self._side = side
        self._reflectors = np.zeros((rank, side + -side % _ROWS_A_SUM), np.float32)

    @classmethod
    def from_levels(cls, levels: Floats) -> Self:
        """From quantised directions, as both ends hold them."""
        basis = cls(*levels.shape)
        basis._reflectors[:, : basis._side] = levels
        _make_reflectors(basis._reflectors)
        return basis

    @classmethod
    def spanning(cls, vectors: Array) -> Self:
        """By QR decomposition: its first k vectors span the first k of up to PANEL columns."""
        side, rank = vectors.shape
        basis = cls(rank, side)
        panel, dots = basis._work_space()
        panel[:side, :rank] = vectors
        _decompose(panel, dots, basis._reflectors)
        return basis

    def first_vectors(self) -> Floats:
        """As columns, one for each reflector."""
        vectors = np.eye(self._side, len(self._reflectors), dtype=np.float32)
        self.apply(vectors, backward=True)
        return vectors

    def apply(self, tile: Floats, backward: bool = False) -> None:
        _reflect(self._reflectors, tile, backward, *self._work_space())

    def _work_space(self) -> tuple[Floats, Floats]:
        return np.zeros((self._reflectors.shape[1], PANEL), np.float32), np.zeros(PANEL, np.float32)


@kernel
def _make_reflectors(directions: Floats) -> None:
    for row in range(len(directions)):
        _make_reflector(directions[row, row:])


@noinline
def _make_reflector(line: Floats) -> None:
    """Turns a direction into the Householder vector that maps it onto the first axis.

    The vector has length sqrt(2). Any direction, even zeros, gives an orthonormal transform.
    """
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
def _decompose(panel: Floats, dots: Floats, reflectors: Floats) -> None:
    for column in range(len(reflectors)):
        reflector = reflectors[column]
        for row in range(column, len(panel)):
            reflector[row] = panel[row, column]
        _make_reflector(reflector[column:])
        for at in range(PANEL):
            dots[at] = 0
        for _ in range(2):
            _sweep(panel, dots, reflector, reflector, 0)  # type: ignore[call-arg]


@kernel
def _reflect(reflectors: Floats, tile: Floats, backward: bool, panel: Floats, dots: Floats) -> None:
    """Applies the reflectors to every column in place, first to last or the reverse."""
    rows, columns = tile.shape
    count = len(reflectors)
    for left in range(0, columns, PANEL):
        width = u64(min(PANEL, columns - left))
        for row in range(rows):
            line, into = tile[row, left:], panel[row]
            for at in range(width):
                into[at] = line[at]
        for at in range(PANEL):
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
        lanes = ir.VectorType(ir.FloatType(), PANEL)
        zeros = ir.Constant(lanes, None)
        panel, dots, done, due = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:4], arguments[:4], strict=True)
        )
        panel_rows, dots_row = (builder.bitcast(a.data, lanes.as_pointer()) for a in (panel, dots))

        def times(reflector: Any, row: Any, vector: Any) -> Any:
            factor = builder.load(builder.gep(reflector.data, [row]))
            first = builder.insert_element(zeros, factor, ir.IntType(32)(0))
            everywhere = ir.Constant(ir.VectorType(ir.IntType(32), PANEL), None)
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
