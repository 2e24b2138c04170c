"""Finding a basis that gathers a tile's energy in its first rows.

The leading eigenvectors are sent coarsely, as the directions of Householder reflectors. These are
orthonormal however coarse they are, so the error in the coefficients is the final error, and the
k-th takes k fewer numbers. Tiles with like eigenvectors, such as a query and a key, share a basis.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from testbed.codec.base import Array, Floats

MOST_REFLECTORS = 128
LOOK_BACK = 3
"""A tile may share the basis of one of so many matrices before it."""
_ALIKE = 0.5
_WORTH_A_REFLECTOR = 1.9  # Times the quantiser's noise, or the power of the weaker components.
_COARSENESS = 1.3
_FULL_SOLVE = 192  # Above this side, only the leading eigenvectors are sought.
_SHIFT = 1e-13  # Lets Cholesky's method through columns that depend on each other.


@dataclass
class Family:
    """Tiles that share a basis, by their indexes, and the sum of their Gram matrices."""

    members: list[int]
    gram: NDArray[np.float64]
    columns: int
    energies: NDArray[np.float64] = field(init=False)
    """Of all components, the strongest first."""
    vectors: Array = field(init=False)

    def likeness(self, gram: NDArray[np.float64]) -> float:
        """The cosine between two Gram matrices, without their diagonals."""
        if gram.shape != self.gram.shape:
            return 0.0
        own, other = self.gram, gram
        lengths = _off_diagonal_dot(own, own) * _off_diagonal_dot(other, other)
        return _off_diagonal_dot(own, other) / np.sqrt(lengths) if lengths > 0 else 0.0

    def solve(self) -> None:
        side, total = len(self.gram), self.gram.trace() or 1.0
        if side <= _FULL_SOLVE:
            values, vectors = np.linalg.eigh(self.gram / total)
        else:
            values, vectors = _leading_eigenvectors((self.gram / total).astype(np.float32))
        values = np.maximum(values[::-1], 1e-7)
        rest = max(1 - values.sum(), 1e-7) / max(1, side - len(values))
        self.energies = total * np.append(values, np.full(side - len(values), rest))
        self.vectors = vectors[:, ::-1]
        self.gram = np.empty((0, 0))

    def directions(self, noise: float) -> Floats:
        """The reflectors that pay for themselves when `noise` is the squared error of a value.

        Each is scaled so that its own squared error should be 1 a value.
        """
        side, columns = len(self.energies), self.columns
        used = np.arange(side)
        tails = self.energies[::-1].cumsum()[::-1] / ((side - used) * (columns - used))
        pays = self.energies > (side + columns) * _WORTH_A_REFLECTOR * np.maximum(noise, tails)
        rank = min(int(np.argmin(pays)), MOST_REFLECTORS)
        if not rank:
            return np.empty((0, side), np.float32)
        factored, weights = np.linalg.qr(self.vectors[:, :rank], mode="raw")
        directions = factored * (used > used[:rank, None]) * -weights[:, None]
        directions[used[:rank], used[:rank]] = 1 - weights
        # What a coarse reflector misses lands in the other rows, and need only be as weak as they.
        floor = max(noise, self.energies[rank:].sum() / (side - rank) / columns)
        scales = np.sqrt(self.energies[:rank] / floor) / _COARSENESS
        return np.ascontiguousarray(directions * scales[:, None], np.float32)


def find_families(tiles: dict[int, tuple[Floats, float]]) -> list[Family]:
    """From each matrix tile's index to its values, and the weight of their squares."""
    families: list[Family] = []
    recent: list[Family] = []
    for index, (values, weight) in tiles.items():
        gram = np.multiply(values @ values.T, weight, dtype=np.float64)
        likeness = [family.likeness(gram) for family in recent]
        if likeness and max(likeness) > _ALIKE:
            family = recent[int(np.argmax(likeness))]
            family.members.append(index)
            family.gram += gram
            family.columns += values.shape[1]
        else:
            families.append(Family([index], gram, values.shape[1]))
            recent.append(families[-1])
            if len(recent) > LOOK_BACK:
                recent.pop(0).solve()
    for family in recent:
        family.solve()
    return families


def _off_diagonal_dot(first: NDArray[np.float64], second: NDArray[np.float64]) -> float:
    return float(np.vdot(first, second) - first.diagonal() @ second.diagonal())


def _leading_eigenvectors(gram: Floats) -> tuple[Array, Array]:
    """By subspace iteration from the strongest columns; weakest first, as LAPACK gives them."""
    space = gram[:, np.argsort(-gram.diagonal())[: MOST_REFLECTORS + 16]]
    for _ in range(2):
        space = _orthonormal(gram @ space)
    values, turn = np.linalg.eigh((space.T @ gram @ space).astype(np.float64))
    return values, space @ turn.astype(np.float32)


def _orthonormal(columns: Floats) -> Floats:
    """By Cholesky QR, which takes half the time of Householder's."""
    wide = columns.astype(np.float64)
    products = wide.T @ wide
    products += np.eye(len(products)) * (_SHIFT * products.trace() + 1e-200)
    return (wide @ np.linalg.inv(np.linalg.cholesky(products)).T).astype(np.float32)
