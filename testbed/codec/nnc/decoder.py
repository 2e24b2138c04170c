"""A message back into arrays. The message names its tools, so no options are needed."""

from collections.abc import Mapping

from testbed.codec.base import Context, Floats, Shape, StreamError
from testbed.codec.nnc.basis import LOOK_BACK, MOST_MIRRORS
from testbed.codec.nnc.coder import Decoder, NumberReader
from testbed.codec.nnc.mirrors import Basis
from testbed.codec.nnc.syntax import STEP_LIMIT, Plan, Sheet, Tools


def decode(data: memoryview, shapes: Mapping[str, Shape], context: Context) -> dict[str, Floats]:
    numbers = NumberReader(data)
    tools = Tools(numbers.read(0, sum(Tools)))
    plan = Plan(shapes, tools, context.history)
    families = _read_families(numbers, plan) if Tools.TRANSFORM in tools else []
    common = numbers.read(-STEP_LIMIT, STEP_LIMIT)
    steps = [common + numbers.read(-STEP_LIMIT - common, STEP_LIMIT - common) for _ in plan.sheets]

    decoder = Decoder([sheet.shape for sheet in plan.sheets], numbers.rest())
    for rank, members in families:
        if rank:
            basis = Basis(decoder.read((rank, members[0].shape[0]), plan.basis_style))
            for sheet in members:
                sheet.basis = basis
    return plan.reconstruct(
        [decoder.read(sheet.shape, sheet.style, sheet.clues) for sheet in plan.sheets], steps
    )


def _read_families(numbers: NumberReader, plan: Plan) -> list[tuple[int, list[Sheet]]]:
    """The rank of each basis, and the sheets that share it."""
    families: list[tuple[int, list[Sheet]]] = []
    for sheet in plan.sheets:
        if not sheet.may_have_basis:
            continue
        if back := numbers.read(0, min(LOOK_BACK, len(families))):
            members = families[-back][1]
            if members[0].shape[0] != sheet.shape[0]:
                raise StreamError("The stream is damaged: a basis does not fit its matrix.")
            members.append(sheet)
        else:
            families.append((numbers.read(0, min(MOST_MIRRORS, sheet.shape[0])), [sheet]))
    return families
