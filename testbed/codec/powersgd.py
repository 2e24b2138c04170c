"""The low-rank baseline."""

import math
from collections.abc import Mapping
from typing import Annotated

import numpy as np
from pydantic import Field

from testbed.codec.base import Array, Coded, Context, Floats, Shape
from testbed.codec.baseline import Baseline, as_floats
from testbed.codec.bits import read_shorts, write_shorts
from testbed.codec.layout import split_values
from testbed.core.settings import Settings


class PowerSgd(Baseline):
    """PowerSGD (Vogels et al., 2019): two thin factors of each matrix, by power iteration.

    Each sender starts from its own last factor. Factors and vectors travel as bfloat16, in half
    the paper's bytes.
    """

    class Options(Settings):
        rank: Annotated[int, Field(ge=1, le=255)] = 2
        """Of each matrix. One that would not get smaller is sent whole."""
        iterations: Annotated[int, Field(ge=1, le=100)] = 1
        """Steps of power iteration for each message. The paper takes one."""

    def compress(self, arrays: Mapping[str, Floats], context: Context) -> Coded:
        rank, generator, parts = self.options.rank, context.generator(), list[Array]()
        for name, array in arrays.items():
            if not (sides := _sides(array.shape, rank)):
                parts.append(array)
                continue
            matrix, right = array.reshape(sides).astype(np.float64), context.memory.get(name)
            if right is None or right.shape != (rank, sides[1]):
                right = generator.standard_normal((rank, sides[1]))
            for _ in range(self.options.iterations):
                # einsum uses no BLAS, whose sums differ with the number of threads.
                left = np.linalg.qr(np.einsum("ij,kj->ik", matrix, right))[0].T
                right = np.einsum("ki,ij->kj", left, matrix)
            context.memory[name] = as_floats(right)
            parts += [left, right]
        return self._as_decoded(bytes([rank]) + b"".join(map(write_shorts, parts)), arrays, context)

    def decompress(
        self, data: memoryview, shapes: Mapping[str, Shape], context: Context
    ) -> Mapping[str, Floats]:
        rank = data[0]
        sides = {name: _sides(shape, rank) for name, shape in shapes.items()}
        sent = {name: (rank * sum(s),) if s else shapes[name] for name, s in sides.items()}
        arrays = split_values(read_shorts(data[1:]), sent)
        for name, matrix in sides.items():
            if matrix:
                left, right = np.split(arrays[name].astype(np.float64), [rank * matrix[0]])
                factors = zip(left.reshape(rank, -1), right.reshape(rank, -1), strict=True)
                product = sum((np.outer(*pair) for pair in factors), np.zeros(matrix))
                arrays[name] = as_floats(product).reshape(shapes[name])
        return arrays


def _sides(shape: Shape, rank: int) -> tuple[int, int] | None:
    """Output channels by all else. None if the factors would be no smaller."""
    rows, columns = math.prod(shape[:1]), math.prod(shape[1:])
    return (rows, columns) if 0 < rank * (rows + columns) < rows * columns else None
