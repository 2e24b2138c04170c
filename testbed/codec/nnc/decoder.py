"""A message back into arrays. The message names its tools, so no options are needed."""

from collections.abc import Mapping

from testbed.codec.base import Context, Floats, Shape, StreamError
from testbed.codec.nnc.basis import LOOK_BACK, MOST_REFLECTORS
from testbed.codec.nnc.entropy import EntropyDecoder, NumberReader
from testbed.codec.nnc.householder import Basis
from testbed.codec.nnc.syntax import STEP_LIMIT, Tile, TileLayout, Tools


def decode(data: memoryview, shapes: Mapping[str, Shape], context: Context) -> dict[str, Floats]:
    numbers = NumberReader(data)
    tools = Tools(numbers.read(0, sum(Tools)))
    layout = TileLayout(shapes, tools, context.history)
    families = _read_families(numbers, layout) if Tools.TRANSFORM in tools else []
    common = numbers.read(-STEP_LIMIT, STEP_LIMIT)
    steps = [common + numbers.read(-STEP_LIMIT - common, STEP_LIMIT - common) for _ in layout.tiles]

    decoder = EntropyDecoder([tile.shape for tile in layout.tiles], numbers.rest())
    for rank, members in families:
        if rank:
            basis = Basis(decoder.read((rank, members[0].shape[0]), layout.basis_mode))
            for tile in members:
                tile.basis = basis
    return layout.reconstruct(
        [decoder.read(tile.shape, tile.mode, tile.priors) for tile in layout.tiles], steps
    )


def _read_families(numbers: NumberReader, layout: TileLayout) -> list[tuple[int, list[Tile]]]:
    """The rank of each basis, and the tiles that share it."""
    families: list[tuple[int, list[Tile]]] = []
    for tile in layout.tiles:
        if not tile.may_have_basis:
            continue
        if back := numbers.read(0, min(LOOK_BACK, len(families))):
            members = families[-back][1]
            if members[0].shape[0] != tile.shape[0]:
                raise StreamError("The stream is damaged: a basis does not fit its matrix.")
            members.append(tile)
        else:
            families.append((numbers.read(0, min(MOST_REFLECTORS, tile.shape[0])), [tile]))
    return families
