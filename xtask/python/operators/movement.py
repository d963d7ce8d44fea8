"""Operators that move, pick or repeat elements."""

import numpy as np

from .graph import Case, Family, Graph, Tensor, constant

ANY = "float32 int8 int16"


def some_axis(g: Graph, rank: int) -> int:
    return g.size(-rank, rank - 1)


def with_size(x: Tensor, axis: int, size: int) -> Tensor:
    shape = list(x.shape)
    shape[axis] = size
    return x.like(shape)


def concatenation(g: Graph) -> None:
    first = g.input(g.sizes())
    axis = some_axis(g, len(first.shape))
    parts = [first, *(g.feed(with_size(first, axis, g.size())) for _ in range(g.size(1, 2)))]
    y = with_size(first, axis, sum(part.shape[axis] for part in parts))
    g.end("CONCATENATION", parts, [y], "Concatenation", axis=axis)


def pack(g: Graph) -> None:
    first = g.input(g.sizes(1, 3))
    parts, axis = [first, g.feed(first.like(first.shape))], some_axis(g, len(first.shape) + 1)
    y = first.like(np.stack([np.zeros(first.shape)] * 2, axis).shape)
    g.end("PACK", parts, [y], "Pack", valuesCount=2, axis=axis)


def unpack(g: Graph) -> None:
    x = g.input(g.sizes(2))
    axis = some_axis(g, len(x.shape))
    parts = [x.like(np.zeros(x.shape).sum(axis).shape) for _ in range(x.shape[axis])]
    g.end("UNPACK", [x], parts, "Unpack", num=len(parts), axis=axis)


def split(g: Graph) -> None:
    part, count = g.tensor(g.sizes()), g.size(1, 3)
    axis = some_axis(g, len(part.shape))
    x = g.feed(with_size(part, axis, count * part.shape[axis]))
    parts = [part.like(part.shape) for _ in range(count)]
    g.end("SPLIT", [constant(axis), x], parts, "Split", numSplits=count)


def split_unevenly(g: Graph) -> None:
    model, sizes = g.tensor(g.sizes()), [g.size(1, 3) for _ in range(g.size(2, 3))]
    axis = some_axis(g, len(model.shape))
    x, parts = with_size(model, axis, sum(sizes)), [with_size(model, axis, n) for n in sizes]
    if g.flip():
        sizes[g.size(0, len(sizes) - 1)] = -1
    inputs = [g.feed(x), constant(sizes), constant(axis)]
    g.end("SPLIT_V", inputs, parts, "SplitV", numSplits=len(parts))


def pad(name: str) -> Case:
    def case(g: Graph) -> None:
        x, mode = g.input(g.sizes(least=2)), g.size(0, 1)
        pads = [[g.size(0, min(2, size - 1 + mode)) for _ in range(2)] for size in x.shape]
        inputs, y = [x, constant(pads)], x.like(np.pad(np.zeros(x.shape), pads).shape)
        if name == "MIRROR_PAD":
            g.end(name, inputs, [y], "MirrorPad", mode=mode)
        else:
            g.end(name, inputs + ([g.fill(x.like([1]))] if name == "PADV2" else []), [y])

    return case


def sliced(g: Graph) -> None:
    x = g.input(g.sizes())
    begins = [g.size(0, size - 1) for size in x.shape]
    left = [size - begin for size, begin in zip(x.shape, begins, strict=True)]
    sizes = [g.pick(-1, g.size(1, most)) for most in left]
    y = x.like([most if size < 0 else size for size, most in zip(sizes, left, strict=True)])
    g.end("SLICE", [x, constant(begins), constant(sizes)], [y])


def strided_slice(g: Graph) -> None:
    x = g.input(g.sizes())
    begins, steps = [some_axis(g, size) for size in x.shape], [g.pick(1, 2, -1) for _ in x.shape]
    items = tuple(slice(begin, None, step) for begin, step in zip(begins, steps, strict=True))
    inputs = [x, constant(begins), constant([0] * len(begins)), constant(steps)]
    y = x.like(np.zeros(x.shape)[items].shape)
    g.end("STRIDED_SLICE", inputs, [y], "StridedSlice", endMask=(1 << len(begins)) - 1)


def gather(g: Graph) -> None:
    x = g.input(g.sizes(1, 3, least=2))
    axis = g.size(0, len(x.shape) - 1)
    shared = g.size(0, axis)
    indices = Tensor("int32", [*x.shape[:shared], *(g.size(1, 3) for _ in range(g.size(1, 2)))])
    g.pick(g.feed, g.fill)(indices, 0, x.shape[axis] - 1)
    y = x.like([*x.shape[:axis], *indices.shape[shared:], *x.shape[axis + 1 :]])
    g.end("GATHER", [x, indices], [y], "Gather", axis=axis, batchDims=shared)


def gather_points(g: Graph) -> None:
    x = g.input(g.sizes(2, least=2))
    depth = g.size(1, len(x.shape))
    points = g.input([g.size(), depth], 0, min(x.shape) - 1, "int32")
    g.end("GATHER_ND", [x, points], [x.like([points.shape[0], *x.shape[depth:]])])


def embedding(g: Graph) -> None:
    table = g.fill(g.tensor([g.size(3, 9), g.size(2)]))
    table.zero = 0
    indices = g.input([g.size()], 0, table.shape[0] - 1, "int32")
    g.end("EMBEDDING_LOOKUP", [indices, table], [table.like([*indices.shape, table.shape[1]])])


def update_slice(g: Graph) -> None:
    x = g.input(g.sizes())
    update = g.feed(x.like([g.size(1, size) for size in x.shape]))
    starts = g.input([len(x.shape)], -1, 4, "int32")
    g.end("DYNAMIC_UPDATE_SLICE", [x, update, starts], [x.like(x.shape)])


def transpose(g: Graph) -> None:
    x = g.input(g.sizes(2))
    order = g.random.permutation(len(x.shape))
    g.end("TRANSPOSE", [x, constant(order)], [x.like([x.shape[axis] for axis in order])])


def reverse(g: Graph) -> None:
    x = g.input(g.sizes())
    g.end("REVERSE_V2", [x, constant([some_axis(g, len(x.shape))])], [x.like(x.shape)])


def tile(g: Graph) -> None:
    x = g.input(g.sizes(1, 3))
    repeats = [g.size(1, 2) for _ in x.shape]
    g.end("TILE", [x, constant(repeats)], [x.like(np.tile(np.zeros(x.shape), repeats).shape)])


def broadcast(g: Graph) -> None:
    shape = g.sizes(2)
    x = g.input([g.pick(1, size) for size in shape[g.size(0, 1) :]])
    g.end("BROADCAST_TO", [x, constant(shape)], [x.like(shape)])


def fill(g: Graph) -> None:
    shape, value = g.sizes(), g.input([])
    zeros, filled = value.like(shape), value.like(shape)
    g.end("FILL", [constant(shape), value], [filled])
    if value.scale is None:
        g.end("ZEROS_LIKE", [filled], [zeros])


def blocks(name: str) -> Case:
    def case(g: Graph) -> None:
        block, rows = [g.size(1, 3) for _ in range(2)], [g.size(3, 4) for _ in range(2)]
        borders, channels = [[g.size(0, 1), g.size(0, 1)] for _ in range(2)], g.size(1, 3)
        sizes = [a * b - sum(c) for a, b, c in zip(block, rows, borders, strict=True)]
        space, batch = [1, *sizes, channels], [block[0] * block[1], *rows, channels]
        first, second = (space, batch) if name.startswith("SPACE") else (batch, space)
        x = g.input(first)
        g.end(name, [x, constant(block), constant(borders)], [x.like(second)])
        # TFLite Micro never reads the zero point, and pads with whatever its memory holds.
        g.needs_reference = name.startswith("SPACE")

    return case


CASES: Family = {
    "concatenation": (concatenation, f"{ANY} int32 bool"),
    "pack": (pack, f"{ANY} int32"),
    "unpack": (unpack, f"{ANY} int32"),
    "split": (split, f"{ANY} int32"),
    "split_v": (split_unevenly, f"{ANY} int32"),
    "pad": (pad("PAD"), ANY),
    "padv2": (pad("PADV2"), ANY),
    "mirror_pad": (pad("MIRROR_PAD"), ANY),
    "slice": (sliced, f"{ANY} int32 bool"),
    "strided_slice": (strided_slice, ANY),
    "gather": (gather, ANY),
    "gather_nd": (gather_points, "float32 int8"),
    "embedding_lookup": (embedding, "float32 int8"),
    "dynamic_update_slice": (update_slice, ANY),
    "transpose": (transpose, ANY),
    "reverse_v2": (reverse, ANY),
    "tile": (tile, "float32 int8"),
    "broadcast_to": (broadcast, ANY),
    "fill": (fill, "float32 int8 int32"),
    "space_to_batch_nd": (blocks("SPACE_TO_BATCH_ND"), "float32 int8"),
    "batch_to_space_nd": (blocks("BATCH_TO_SPACE_ND"), "float32 int8"),
}
