"""A message back into arrays. The message names its tools, so no options are needed."""

from collections.abc import Mapping
from itertools import accumulate

from testbed.codec.base import Context, Floats, Shape, StreamError
from testbed.codec.nnc.basis import LOOK_BACK, MOST_REFLECTORS
from testbed.codec.nnc.entropy import EntropyDecoder, NumberReader
from testbed.codec.nnc.history import History
from testbed.codec.nnc.householder import Basis
from testbed.codec.nnc.subspace import Sides
from testbed.codec.nnc.syntax import STEP_LIMIT, Tile, TileLayout, Tools, slices_of
from testbed.codec.nnc.threads import threads


def decode(data: memoryview, shapes: Mapping[str, Shape], context: Context) -> dict[str, Floats]:
    numbers = NumberReader(data)
    if numbers.read(0, ~Tools(0)) != Tools.SLICES:
        return _decode_slice(data, shapes, context)
    slices = slices_of(shapes)
    sizes = [numbers.read(0, len(data)) for _ in slices]
    rest = numbers.rest()
    parts = [rest[stop - size : stop] for size, stop in zip(sizes, accumulate(sizes), strict=True)]
    with threads(len(slices)) as each:
        decoded = each(_decode_slice, parts, slices, [context] * len(slices))
    return {name: array for arrays in decoded for name, array in arrays.items()}


def _decode_slice(
    data: memoryview, shapes: Mapping[str, Shape], context: Context
) -> dict[str, Floats]:
    numbers = NumberReader(data)
    tools = Tools(numbers.read(0, ~Tools(0)))
    layout = TileLayout(shapes, tools)

    def read_subspaces(index: int, past: History) -> None:
        tile = layout.tiles[index]
        for side in ~Sides(numbers.read(0, ~Sides(0))):
            tile.adopt(past, side, tile.subspace(past, side))

    layout.learn(context.history, read_subspaces)
    families = _read_families(numbers, layout) if Tools.TRANSFORM in tools else []
    rotated = [Tools.ROTATION in tools and numbers.read(0, 1) for _ in layout.tiles]
    common = numbers.read(-STEP_LIMIT, STEP_LIMIT)
    steps = [common + numbers.read(-STEP_LIMIT - common, STEP_LIMIT - common) for _ in layout.tiles]

    decoder = EntropyDecoder([tile.shape for tile in layout.tiles], numbers.rest())
    for rank, members in families:
        if rank:
            basis = Basis.from_levels(decoder.read((rank, members[0].shape[0]), layout.basis_mode))
            for tile in members:
                tile.basis = basis
    layout.tiles = [t.rotated() if r else t for t, r in zip(layout.tiles, rotated, strict=True)]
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
