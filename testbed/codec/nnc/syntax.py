"""What encoder and decoder agree on: the tools in use, the order of sheets, and the steps.

A message is a list of numbers and then one arithmetic code:

    numbers  the tools; with the transform, each matrix's link to a basis and each basis's rank;
             the common step, and each sheet's distance from it
    code     each basis, and then each sheet: vectors first, then matrices
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntFlag, auto
from itertools import zip_longest

import numpy as np

from testbed.codec.base import Arrays, Floats, Shape
from testbed.codec.nnc.history import Past, recall
from testbed.codec.nnc.linear import rescale
from testbed.codec.nnc.mirrors import Basis
from testbed.codec.nnc.rows import NO_CLUES, Clues, Style
from testbed.codec.nnc.sheets import Form, form_of
from testbed.codec.nnc.tables import BASIS, MATRIX, VECTOR

STEPS_AN_OCTAVE = 128
STEP_LIMIT = 400 * STEPS_AN_OCTAVE
_SMALLEST_WITH_BASIS = 200
_SHORTEST_TRELLIS = 24  # Over fewer values the search costs more than it saves.


class Tools(IntFlag):
    TRELLIS = auto()
    ROW_SKIPPING = auto()
    TRANSFORM = auto()
    TCA = auto()
    HDSP = auto()
    ACTIVATIONS = auto()


@dataclass(slots=True)
class Sheet:
    name: str
    """Of the array that it is, or is a part of."""
    shape: Shape
    is_matrix: bool
    style: Style
    basis: Basis | None = None
    clues: Clues = NO_CLUES

    @property
    def may_have_basis(self) -> bool:
        return self.is_matrix and self.shape[0] * self.shape[1] >= _SMALLEST_WITH_BASIS

    def learn(self, past: Past, tools: Tools) -> None:
        if Tools.TCA in tools:
            frequencies, channels = map(np.sqrt, past.profile(self.style.frequencies))
            self.clues = Clues(frequencies, channels, NO_CLUES.hints)
        # A basis moves values from their places, so that only the columns' profile carries over.
        by_value = Tools.TCA in tools and Tools.TRANSFORM not in tools
        if by_value or Tools.HDSP in tools:
            self.clues = self.clues._replace(hints=past.hints(by_value, Tools.HDSP in tools))


class Plan:
    """The sheets of a message, in the order in which they are coded."""

    def __init__(
        self, shapes: Mapping[str, Shape], tools: Tools, history: Sequence[Arrays]
    ) -> None:
        transform, transient = Tools.TRANSFORM in tools, Tools.ACTIVATIONS in tools
        trellis, skipping = Tools.TRELLIS in tools, Tools.ROW_SKIPPING in tools
        forms = {name: form_of(shape, transform, transient) for name, shape in shapes.items()}
        self.forms: dict[str, Form] = dict(
            sorted(forms.items(), key=lambda item: item[1].is_matrix)
        )
        self.basis_style = Style(BASIS, int(trellis), False, True)
        self.sheets: list[Sheet] = []
        remembers = history and tools & (Tools.TCA | Tools.HDSP)
        for name, form in self.forms.items():
            pasts = recall(name, form, history) if remembers and form.is_matrix else []
            for shape, past in zip_longest(form.sheets, pasts):
                style = Style(
                    group=MATRIX if form.is_matrix else VECTOR,
                    trellis=int(trellis and math.prod(shape) >= _SHORTEST_TRELLIS),
                    row_skipping=skipping and shape[0] > 1,
                    triangular=False,
                    frequencies=1 if form.transposed else math.prod(form.kernel),
                )
                self.sheets.append(Sheet(name, shape, form.is_matrix, style))
                if past:
                    self.sheets[-1].learn(past, tools)

    def reconstruct(self, levels: list[Floats], steps: list[int]) -> dict[str, Floats]:
        """The arrays, from each sheet's levels and step. It uses up `levels`, to save memory."""
        arrays = {}
        for name, form in reversed(self.forms.items()):
            first, stop = len(levels) - len(form.sheets), len(levels)
            # The greatest step is applied last, so that no sum before it can overflow.
            greatest = max(steps[first:stop])
            for index in range(first, stop):
                sheet, values = self.sheets[index], levels[index]
                if sheet.basis:
                    sheet.basis.apply(values, backward=True)
                if steps[index] != greatest:
                    rescale(values.reshape(-1), step_size(steps[index]) / step_size(greatest))
            arrays[name] = form.to_array(levels[first:])
            rescale(arrays[name].reshape(-1), step_size(greatest))
            del levels[first:]
        return arrays


def step_size(index: int) -> float:
    """Linear within each octave, like the step of a QP, which is index / 32."""
    octave, part = divmod(index, STEPS_AN_OCTAVE)
    return math.ldexp(1 + part / STEPS_AN_OCTAVE, octave)


def step_index(octaves: float) -> int:
    """The index of the step nearest to 2 ** octaves."""
    octave = math.floor(octaves)
    return octave * STEPS_AN_OCTAVE + round((2 ** (octaves - octave) - 1) * STEPS_AN_OCTAVE)
