"""Recipes for the ops that accept integers."""

from functools import partial
from typing import Any

from ..draw import Draw, Recipe
from ..encoding import INTEGERS
from ..graph import Value, call, reduce


def unary(op: str, d: Draw, **attributes: Any) -> Value:
    return call(op, d.integers([2, 4]), **attributes)


def binary(op: str, d: Draw) -> Value:
    return call(op, d.integers([2, 3]), d.integers(d.cycle([2, 3], [3]), zero=op != "div"))


def reduction(op: str, d: Draw) -> Value:
    x = d.integers([2, 3], zero=op != "prod")
    return reduce(op, x, axes=d.cycle([1], [0], None), keepdims=d.cycle(False, True))


def cast(step: int, d: Draw) -> Value:
    """To the integer dtype `step` places further on."""
    return unary("cast", d, dtype=INTEGERS[(INTEGERS.index(d.dtype) + step) % len(INTEGERS)])


# These are run in every integer dtype.
ARITHMETIC: dict[str, Recipe] = {
    **{op: partial(unary, op) for op in ("neg", "abs", "square")},
    **{op: partial(binary, op) for op in ("add", "sub", "mul", "div")},
    **{op: partial(reduction, op) for op in ("sum", "prod", "max", "min")},
    "cumsum": lambda d: unary("cumsum", d, axis=d.cycle(-1, 0)),
    "powi": lambda d: unary("powi", d, n=d.cycle(3, 21, 5, 0)),
    "matmul": lambda d: call("matmul", d.integers([2, 3]), d.integers([3, 2])),
    "sort": lambda d: unary("sort", d, axis=-1, descending=d.cycle(False, True)),
    **{f"cast/integer{step}": partial(cast, step) for step in (1, 2, 3)},
    "cast/float": lambda d: unary("cast", d, dtype=d.cycle("f64", "f32", "f32", "f32")),
    "cast/bool": partial(unary, "cast", dtype="bool"),
}

# These do no arithmetic, and are run in one integer dtype each.
SELECTION: dict[str, Recipe] = {
    **{op: partial(binary, op) for op in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{op: partial(binary, op) for op in ("maximum", "minimum")},
    **{op: partial(unary, op, axis=1, keepdims=False) for op in ("argmax", "argmin")},
    **{op: partial(unary, op, k=3, axis=-1, largest=True) for op in ("topk", "argtopk")},
    "argsort": partial(unary, "argsort", axis=1, descending=True),
    "clamp": partial(unary, "clamp", min=1, max=4),
    "where": lambda d: call("where", d.bools([2, 3]), d.integers([3]), d.integers([2, 1])),
    "reshape": partial(unary, "reshape", shape=[4, -1]),
    "transpose": partial(unary, "transpose", axes=[0, 1]),
    "index": partial(unary, "index", items=[-1, "new", [None, None, -2]]),
    "pad": partial(unary, "pad", pads=[[0, 1], [1, 0]], value=7),
    "tile": partial(unary, "tile", repeats=[2, 1]),
    "roll": partial(unary, "roll", shift=-1, axis=1),
    "tril": partial(unary, "tril", diagonal=1),
    "concat": lambda d: call("concat", d.integers([2, 1]), d.integers([2, 3]), axis=1),
    "stack": lambda d: call("stack", d.integers([3]), d.integers([3]), axis=1),
    "take": lambda d: call("take", d.integers([2, 3]), d.indices([4], 3), axis=1),
    "gather": lambda d: call("gather", d.integers([2, 3]), d.indices([2, 2], 3), axis=1),
    "scatter_add": lambda d: call(
        "scatter_add", d.integers([3]), d.indices([5], 3), d.integers([5]), axis=0
    ),
}
