"""Recipes for the ops that move, repeat or select elements."""

import math
from functools import partial
from typing import Any

from ..draw import Draw, Recipe
from ..graph import Value, call


def reshape(d: Draw) -> Value:
    x = d.floats(d.shape())
    first, *_, last = x.shape
    count = math.prod(x.shape)
    return call("reshape", x, shape=d.cycle([-1], [last, -1], [1, count, 1], [-1, 1, first]))


def flatten(d: Draw) -> Value:
    start, end = d.cycle((0, -1), (1, 2), (0, 1), (-2, -2), (-3, 1))
    return call("flatten", d.floats(d.sizes(3)), start=start, end=end)


def permute(d: Draw) -> Value:
    axes = d.cycle([1, 2, 0], [2, 0, 1], [-2, -1, 0], [-1, 0, -2], [0, 2, 1])
    return call("permute", d.floats(d.sizes(3)), axes=axes)


def with_axes(op: str, count: int, d: Draw) -> Value:
    x = d.floats(d.shape())
    return call(op, x, axes=d.axes(x.rank, count))


def squeeze(d: Draw) -> Value:
    shape, axis = d.sizes(2), d.axis(3)
    shape.insert(axis % 3, 1)
    return call("squeeze", d.floats(shape), axis=axis)


def unsqueeze(d: Draw) -> Value:
    x = d.floats(d.shape())
    return call("unsqueeze", x, axis=d.cycle(0, -1, x.rank, -x.rank - 1, 1))


def broadcast_to(d: Draw) -> Value:
    a, b, c = shape = d.sizes(3)
    return call(
        "broadcast_to", d.floats(d.cycle([a, 1, c], [b, c], [b, 1], [a, b, 1])), shape=shape
    )


def broadcast_in_dim(d: Draw) -> Value:
    shape = d.sizes(3)
    dims = d.cycle([0, 2], [1], [0, 1], [2, 0], [-3, -1])
    sizes = [shape[dim] for dim in dims]
    if d.turn == 2:
        sizes[0] = 1
    return call("broadcast_in_dim", d.floats(sizes), shape=shape, dims=dims)


def slice_axis(d: Draw) -> Value:
    start, stop, step = d.cycle((1, -1, 1), (None, None, -2), (-9, 9, 3), (3, 0, -1), (-4, None, 2))
    axis, shape = d.axis(2), [2, 2]
    shape[axis] = 5
    return call("slice", d.floats(shape), axis=axis, start=start, stop=stop, step=step)


def index(d: Draw) -> Value:
    forms: list[list[Any]] = [
        [-1, [None, None, -1]],
        ["...", 1],
        ["new", [1, None, None], "...", "new", [None, None, 2]],
        [0, "new", -2, [-2, 7, 1]],
        [[None, -1, None], "...", 0, [9, None, -1]],
    ]
    return call("index", d.floats(d.sizes(3)), items=d.cycle(*forms))


def split(d: Draw) -> Value:
    sizes, part = d.cycle(([1, 3], 1), ([2, 1, 1], 0), ([1, 0, 2, 1], 2), ([3, 1], 1), ([4], 0))
    axis, shape = d.axis(2), [4, 4] if d.equal_sizes else [2, 2]
    shape[axis] = 4
    return call("split", d.floats(shape), axis=axis, sizes=sizes, part=part)


def chunk(d: Draw) -> Value:
    parts, part = d.cycle((2, 1), (4, 2), (2, 0), (4, 3), (1, 0))
    axis, shape = d.axis(2), [4, 4] if d.equal_sizes else [2, 2]
    shape[axis] = 4
    return call("chunk", d.floats(shape), axis=axis, parts=parts, part=part)


def pad(d: Draw) -> Value:
    pads = d.cycle([[1, 0], [0, 2]], [[0, 0], [2, 1]], [[0, 1], [1, 0]])
    return call("pad", d.floats(d.sizes(2)), pads=pads, value=d.cycle(0.0, -2.5))


def concat(d: Draw) -> Value:
    shape = d.shape()
    axis = d.axis(len(shape))
    thin = list(shape)
    thin[axis] = 1
    a, b = d.floats(shape), d.floats(thin)
    return call("concat", *d.cycle((a, b), (b, a, b), (a,)), axis=axis)


def stack(d: Draw) -> Value:
    shape = d.sizes(2)
    a, b = d.floats(shape), d.floats(shape)
    return call("stack", *d.cycle((a, b), (b, a, b), (a,)), axis=d.cycle(0, -1, 1, -3, 2))


def many(op: str, d: Draw) -> Value:
    """More arguments than a case may have inputs."""
    inputs = [d.floats([2]) for _ in range(3)]
    return call(op, *(d.pick(*inputs) for _ in range(9 + d.turn)), axis=d.cycle(0, -1))


def tile(d: Draw) -> Value:
    repeats = d.cycle([2, 1], [2], [2, 1, 1], [2, 2], [1, 3])
    return call("tile", d.floats([2, 2] if d.equal_sizes else [2, 3]), repeats=repeats)


def roll(d: Draw) -> Value:
    x = d.floats(d.sizes(2))
    return call("roll", x, shift=d.cycle(1, -1, 7, -5, 2), axis=d.axis(x.rank))


def triangle(op: str, d: Draw) -> Value:
    return call(op, d.floats(d.shape()), diagonal=d.cycle(0, 1, -1, 0, -2 if op == "triu" else 2))


def blocks(op: str, d: Draw) -> Value:
    format = d.cycle("nchw", "nhwc")
    order = d.cycle("", "", "channel_major", "channel_major", "block_major")
    rows, columns = (1, 1) if d.equal_sizes else d.pick((1, 2), (2, 1))
    c, h, w = (2, 2 * rows, 2 * columns) if op == "space_to_depth" else (8, rows, columns)
    x = d.floats([1, c, h, w] if format == "nchw" else [1, h, w, c])
    return call(op, x, block=2, format=format, **({"order": order} if order else {}))


def take(d: Draw) -> Value:
    x = d.floats(d.shape())
    axis = d.axis(x.rank)
    return call("take", x, d.indices(d.cycle([3], [2, 2], [], [4]), x.shape[axis]), axis=axis)


def indexed(d: Draw) -> tuple[Value, Value, int]:
    """A tensor, indices of its rank, and the axis that they index."""
    x = d.floats(d.shape())
    axis, shape = d.axis(x.rank), x.shape
    if not d.equal_sizes:
        shape[axis] += d.pick(-1, 1)
    return x, d.indices(shape, x.shape[axis]), axis


def gather(d: Draw) -> Value:
    x, indices, axis = indexed(d)
    return call("gather", x, indices, axis=axis)


def scatter_add(d: Draw) -> Value:
    base, indices, axis = indexed(d)
    return call("scatter_add", base, indices, d.floats(indices.shape), axis=axis)


def one_hot(d: Draw) -> Value:
    dtype = d.cycle(d.dtype, "i64", d.dtype, "u8", "i32")
    return call("one_hot", d.indices(d.sizes(2), 3), classes=3, dtype=dtype)


RECIPES: dict[str, Recipe] = {
    "reshape": reshape,
    "flatten": flatten,
    "permute": permute,
    "transpose": partial(with_axes, "transpose", 2),
    "flip": lambda d: with_axes("flip", d.cycle(1, 2), d),
    "squeeze": squeeze,
    "unsqueeze": unsqueeze,
    "broadcast_to": broadcast_to,
    "broadcast_in_dim": broadcast_in_dim,
    "slice": slice_axis,
    "index": index,
    "split": split,
    "chunk": chunk,
    "pad": pad,
    "concat": concat,
    "stack": stack,
    "many": lambda d: many(d.cycle("concat", "stack", "stack"), d),
    "tile": tile,
    "roll": roll,
    **{op: partial(triangle, op) for op in ("tril", "triu")},
    **{op: partial(blocks, op) for op in ("space_to_depth", "depth_to_space")},
    "take": take,
    "gather": gather,
    "scatter_add": scatter_add,
    "one_hot": one_hot,
}
