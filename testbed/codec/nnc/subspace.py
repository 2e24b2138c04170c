"""Bases that cost no bytes, since both ends find them in the earlier updates that they share.

What clients agree on stays in much the same subspace from round to round. It is found by
orthogonal iteration (Golub and Van Loan, Matrix Computations), which both ends must repeat
to the bit. So the factors of each product are whole numbers, and small enough that BLAS adds
them up exactly in any order.
"""

from collections.abc import Sequence
from enum import IntFlag, auto

import numpy as np
from numpy.typing import NDArray

from testbed.codec.base import Floats
from testbed.codec.nnc.householder import PANEL, Basis

MOST_VALUES = 2**22
"""Of a tile. Its sides are then at most 2**20, and a sum of products stays below 2**53."""
_UPDATE_PEAK, _VECTOR_PEAK = 2.0**11, 2.0**19
_ITERATIONS = 2
# Less gain may be chance, and would spoil values that suit the coder as they are.
_WORTH_IT = 0.997


class Sides(IntFlag):
    ROWS = auto()
    CHANNELS = auto()


def leading_basis(lines: Sequence[Floats]) -> Basis:
    """Gathers the energy of these matrices, which have as many rows, in their first rows."""
    matrices = [_whole(matrix, _UPDATE_PEAK / _peak(matrix)) for matrix in lines]
    energies = np.concatenate([np.einsum("ij,ij->j", matrix, matrix) for matrix in matrices])
    strongest = np.argsort(-energies, kind="stable")[: min(PANEL, len(lines[0]))]
    width = lines[0].shape[1]
    vectors = np.stack([matrices[at // width][:, at % width] for at in strongest], axis=1)
    basis = Basis.spanning(vectors)
    for _ in range(_ITERATIONS):
        vectors = _whole(basis.first_vectors(), _VECTOR_PEAK)
        products = np.stack([matrix.T @ vectors for matrix in matrices])
        products = _whole(products, _VECTOR_PEAK / np.abs(products).max(axis=(0, 1), initial=1))
        basis = Basis.spanning(sum(map(np.matmul, matrices, products)))
    return basis


def gathers(basis: Basis, lines: Floats) -> bool:
    """Applies the basis if that lowers the sum of the rows' lengths, and tells whether it did."""
    before = lines.copy(order="K")
    basis.apply(lines)
    if _lengths(lines) < _WORTH_IT * _lengths(before):
        return True
    lines[:] = before
    return False


def _lengths(lines: Floats) -> float:
    return float(np.sqrt(np.einsum("ij,ij->i", lines, lines)).sum())


def _peak(matrix: Floats) -> float:
    return max(float(matrix.max()), -float(matrix.min()))


def _whole(values: NDArray[np.floating], scale: float | NDArray[np.float64]) -> NDArray[np.float64]:
    scaled = np.multiply(values, scale, dtype=np.float64)
    return np.rint(scaled, out=scaled)
