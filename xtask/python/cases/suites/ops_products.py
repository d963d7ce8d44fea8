"""Recipes for matrix products, convolutions and pools."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ..draw import Draw, Recipe
from ..graph import Value, call


def operands(labels: str, d: Draw) -> list[Value]:
    """An input for each comma-separated word. A letter is a size; a digit is itself."""
    sizes = dict(zip("ijk", d.sizes(3), strict=True))
    return [
        d.floats([int(c) if c.isdigit() else sizes[c] for c in word]) for word in labels.split(",")
    ]


def matmul(forms: Sequence[str], d: Draw) -> Value:
    return call("matmul", *operands(d.cycle(*forms), d))


def tensordot(d: Draw) -> Value:
    forms: list[tuple[str, list[list[int]]]] = [
        ("ij,ki", [[0], [1]]),
        ("ijk,ki", [[0, -1], [1, 0]]),
        ("i,jk", [[], []]),
        ("ij,ji", [[1, 0], [0, 1]]),
        ("ji2,kj", [[-3], [-1]]),
    ]
    labels, axes = d.cycle(*forms)
    return call("tensordot", *operands(labels, d), axes=axes)


def einsum(forms: Sequence[tuple[str, str]], d: Draw) -> Value:
    spec, labels = d.cycle(*forms)
    return call("einsum", *operands(labels, d), spec=spec)


# Each is a spec and the shapes of its operands.
EINSUMS = {
    "one_operand": (
        ("abc->bca", "ijk"),
        ("aa", "ii"),
        ("aba->ba", "iji"),
        ("ba", "ij"),
        ("a...->...", "ij"),
    ),
    "two_operands": (
        ("ab,cb->ca", "ij,kj"),
        ("cb,ba", "ij,jk"),
        ("...a,...a->...", "i1j,kj"),
        ("ab,ab->a", "i1,ij"),
        ("aB,cc", "ij,kk"),
    ),
    "many_operands": (
        ("ab,bc,ca->", "ij,jk,ki"),
        ("a,ab,b,bc->ca", "i,ij,j,jk"),
        ("a,b,ab,c,bc->b", "i,j,ij,k,jk"),
        ("...a,ab,b...", "ki,ij,jk"),
        ("a,,ab,a->ba", "i,,ij,1"),
    ),
}

CONV = ("stride", "padding", "dilation", "groups")
CONV_TRANSPOSE = ("stride", "padding", "output_padding", "dilation", "groups")
POOL = ("window", "stride", "padding")

# Each row is the shapes of the arguments, and then the attributes in the order named above.
Row = tuple[Any, ...]
CONV1D: list[Row] = [
    ([2, 2, 5], [3, 2, 2], [1], [0], [2], 1),
    ([1, 4, 4], [2, 2, 3], [2], [2], [1], 2),
    ([1, 2, 6], [1, 2, 3], [2], "same", [1], 1),
    ([3, 3, 3], [3, 1, 2], [1], "same", [3], 3),
    ([1, 2, 7], [4, 1, 2], [3], [[0, 2]], [1], 2),
]
CONV2D: list[Row] = [
    ([1, 2, 3, 4], [2, 2, 2, 3], [1, 2], [0, 1], [1, 1], 1),
    ([2, 2, 2, 2], [2, 2, 2, 2], [1, 1], "same", [1, 1], 1),
    ([1, 1, 5, 4], [2, 1, 2, 3], [2, 3], "same", [2, 1], 1),
    ([1, 2, 3, 3], [4, 1, 2, 2], [2, 1], [[1, 0], [0, 1]], [1, 2], 2),
    ([1, 4, 2, 3], [2, 2, 1, 2], [1, 2], [1, 0], [1, 1], 2),
]
CONV_TRANSPOSE1D: list[Row] = [
    ([2, 2, 3], [2, 1, 2], [1], [0], [0], [1], 1),
    ([1, 2, 3], [2, 3, 3], [2], [1], [1], [1], 1),
    ([1, 4, 2], [4, 1, 2], [3], [0], [2], [2], 2),
    ([2, 2, 2], [2, 2, 2], [1], [1], [1], [2], 1),
    ([1, 2, 4], [2, 2, 2], [2], [2], [0], [1], 2),
]
CONV_TRANSPOSE2D: list[Row] = [
    ([1, 2, 2, 3], [2, 1, 2, 2], [2, 1], [0, 0], [0, 0], [1, 1], 1),
    ([2, 2, 2, 2], [2, 2, 2, 2], [1, 1], [1, 0], [0, 0], [1, 1], 1),
    ([1, 1, 2, 3], [1, 2, 3, 2], [2, 2], [1, 2], [1, 0], [1, 1], 1),
    ([1, 4, 2, 2], [4, 1, 2, 1], [1, 2], [1, 0], [0, 1], [2, 1], 2),
    ([1, 2, 2, 2], [2, 2, 1, 2], [1, 3], [0, 1], [0, 0], [1, 2], 2),
]
POOL1D: list[Row] = [
    ([2, 2, 5], [2], [2], [0]),
    ([1, 2, 5], [3], [1], [1]),
    ([1, 2, 6], [3], [2], "same"),
    ([2, 1, 7], [3], [4], [[0, 2]]),
    ([3, 3, 3], [3], [2], [2]),
]
POOL2D: list[Row] = [
    ([1, 1, 4, 5], [2, 2], [2, 2], [0, 0]),
    ([1, 2, 3, 4], [3, 2], [1, 2], [1, 1]),
    ([2, 2, 2, 2], [2, 2], [1, 1], "same"),
    ([2, 1, 3, 4], [2, 3], [2, 1], [[0, 1], [2, 0]]),
    ([1, 1, 5, 4], [2, 3], [3, 2], "same"),
]


def windowed(op: str, names: Sequence[str], rows: Sequence[Row], d: Draw) -> Value:
    row = d.cycle(*rows)
    shapes, attributes = row[: -len(names)], row[-len(names) :]
    return call(op, *map(d.floats, shapes), **dict(zip(names, attributes, strict=True)))


RECIPES: dict[str, Recipe] = {
    "matmul/matrices": partial(matmul, ["ij,jk"]),
    "matmul/vectors": partial(matmul, ["j,j", "ij,j", "j,jk", "ikj,j", "j,ijk"]),
    "matmul/batches": partial(matmul, ["2ij,2jk", "2ij,jk", "ij,2jk", "21ij,2j1", "1ij,2jk"]),
    "tensordot": tensordot,
    **{f"einsum/{name}": partial(einsum, forms) for name, forms in EINSUMS.items()},
    "conv1d": partial(windowed, "conv1d", CONV, CONV1D),
    "conv2d": partial(windowed, "conv2d", CONV, CONV2D),
    "conv_transpose1d": partial(windowed, "conv_transpose1d", CONV_TRANSPOSE, CONV_TRANSPOSE1D),
    "conv_transpose2d": partial(windowed, "conv_transpose2d", CONV_TRANSPOSE, CONV_TRANSPOSE2D),
    **{op: partial(windowed, op, POOL, POOL1D) for op in ("max_pool1d", "avg_pool1d")},
    **{op: partial(windowed, op, POOL, POOL2D) for op in ("max_pool2d", "avg_pool2d")},
}
