"""Recipes for the pointwise ops and the reductions, on floats and bools."""

import math
from functools import partial
from typing import Any

from ..draw import Draw, Recipe
from ..graph import Value, call, reduce

# Added to a fill, this gives elements in [0.5, 4.5).
POSITIVE = 2.5


def operand_shapes(d: Draw) -> tuple[list[int], list[int]]:
    """Two shapes that are equal, or that broadcast in one of four ways."""
    full = d.shape()
    column = [*full[:-1], 1]
    return d.cycle((full, full), (full, full[1:]), (column, full), (column, full[-1:]), ([], full))


def unary(op: str, d: Draw, offset: float = 0.0, **attributes: Any) -> Value:
    return call(op, d.floats(d.shape(), offset), **attributes)


def binary(op: str, d: Draw, left: float = 0.0, right: float = 0.0, **attributes: Any) -> Value:
    a, b = operand_shapes(d)
    return call(op, d.floats(a, left), d.floats(b, right), **attributes)


def comparison(op: str, d: Draw) -> Value:
    return call(op, *map(d.coarse, operand_shapes(d)))


def logical(op: str, d: Draw) -> Value:
    return call(op, *map(d.bools, operand_shapes(d)))


def classify(op: str, d: Draw) -> Value:
    d.ties_intended = True
    return call(op, d.among(d.shape(), (math.nan, math.inf, -math.inf, 0.0, -1.5, 3e38), d.dtype))


def allclose(d: Draw) -> Value:
    a, b = (d.among(shape, (3.0, 3.25), d.dtype) for shape in operand_shapes(d))
    rtol, atol = d.cycle((0.1, 0.0), (0.0, 0.3), (0.05, 0.05), (0.05, 0.15), (1e-3, 1e-8))
    return call("allclose", a, b, rtol=rtol, atol=atol)


def where(d: Draw) -> Value:
    a, b = operand_shapes(d)
    return call("where", d.bools(d.pick(a, b)), d.floats(a), d.floats(b))


def clamp(d: Draw) -> Value:
    low, high = d.cycle((-0.6, 1.1), (None, 0.3), (-0.2, None))
    return unary("clamp", d, min=low, max=high)


def cast(d: Draw) -> Value:
    """A round trip, times the input: only a float on the way lets the gradient through."""
    x = d.floats(d.shape())
    other = d.cycle("f64" if d.dtype == "f32" else "f32", "i64", "i32", "i8", "f32")
    return call("mul", call("cast", call("cast", x, dtype=other), dtype=d.dtype), x)


def detach(d: Draw) -> Value:
    x = d.floats(d.shape())
    return call("mul", call("sin", x), call("detach", call("square", x)))


def cell(d: Draw) -> Value:
    shape = d.shape()
    shapes = [shape, shape[-1:], shape, [], [*shape[:-1], 1], shape[-1:]]
    return call("map", *map(d.floats, shapes), fn="cell")


def reduced(d: Draw) -> tuple[list[int], dict[str, Any]]:
    """A shape, with the `axes` and `keepdims` to reduce it by."""
    rank, count = d.cycle((2, 1), (3, 2), (2, None), (3, 1), (2, 1))
    rank = 3 if d.layout == "permuted" else rank
    axes = None if count is None else d.axes(rank, count)
    return d.sizes(rank), {"axes": axes, "keepdims": d.cycle(False, False, True)}


def reduction(op: str, d: Draw, **attributes: Any) -> Value:
    shape, over = reduced(d)
    return reduce(op, d.floats(shape), **over, **attributes)


def truth(op: str, d: Draw) -> Value:
    shape, over = reduced(d)
    mostly = [op == "all"] * 3 + [op != "all"]
    return reduce(op, d.among(shape, mostly, "bool"), **over)


def distance(metric: str, d: Draw) -> Value:
    shape = d.shape()
    other = d.cycle(shape, shape[1:], [1, *shape[1:]])
    offset = POSITIVE if metric == "jaccard" else 0.0
    a, b = (d.coarse(s) if metric == "hamming" else d.floats(s, offset) for s in (shape, other))
    axes = d.cycle([-1], None, [0], [-1, 0], [1])
    return reduce("distance", a, b, axes=axes, keepdims=d.turn % 2 == 1, metric=metric)


def cdist(d: Draw) -> Value:
    n, m, width = d.sizes(3)
    left, right = d.cycle(([], []), ([], []), ([2], []), ([], []), ([1], [2]))
    a, b = d.floats([*left, n, width]), d.floats([*right, m, width])
    return call("cdist", a, b, p=d.cycle(2, 1, 3, 1.5, "inf"))


def along_axis(op: str, flag: str | None, d: Draw) -> Value:
    x = d.floats(d.shape())
    flags = {flag: d.cycle(False, True)} if flag else {}
    return call(op, x, axis=d.axis(x.rank), **flags)


def best(op: str, d: Draw) -> Value:
    x = d.floats(d.shape())
    axis = d.axis(x.rank)
    return call(
        op, x, k=d.random.randint(1, x.shape[axis]), axis=axis, largest=d.cycle(True, False)
    )


def normalise(op: str, parameters: int, d: Draw) -> Value:
    shape = [*d.shape()[:-1], 3 if d.equal_sizes else 5]
    rest = [d.floats(shape[-1:]) for _ in range(parameters)]
    return call(op, d.floats(shape), *rest, eps=d.cycle(1e-5, 0.25))


def cross_entropy(d: Draw) -> Value:
    n, classes = d.sizes(2)
    return call("cross_entropy", d.floats([n, classes]), d.indices([n], classes))


ANY_REAL = (
    *("neg", "abs", "sign", "square", "exp", "expm1", "sin", "cos", "tanh", "erf", "sigmoid"),
    *("relu", "silu", "softplus", "gelu", "gelu_tanh", "floor", "ceil", "round"),
)
METRICS = (
    *("euclidean", "squared_euclidean", "manhattan", "cosine", "cosine_similarity", "dot"),
    *("hamming", "jaccard"),
)

RECIPES: dict[str, Recipe] = {
    **{op: partial(unary, op) for op in ANY_REAL},
    **{op: partial(unary, op, offset=POSITIVE) for op in ("sqrt", "rsqrt", "log")},
    "log1p": partial(unary, "log1p", offset=POSITIVE - 1),
    "reciprocal": lambda d: unary("reciprocal", d, d.cycle(POSITIVE, -POSITIVE)),
    "leaky_relu": lambda d: unary("leaky_relu", d, slope=d.cycle(0.01, 0.2, 1.5, -0.5)),
    "elu": lambda d: unary("elu", d, alpha=d.cycle(1.0, 0.4, 1.7)),
    "powi": lambda d: unary("powi", d, d.cycle(0, -POSITIVE), n=d.cycle(3, -2, 0, -3, 6)),
    "clamp": clamp,
    "cast": cast,
    "detach": detach,
    **{op: partial(binary, op) for op in ("add", "sub", "mul", "maximum", "minimum", "atan2")},
    "div": lambda d: binary("div", d, right=d.cycle(POSITIVE, -POSITIVE)),
    "pow": partial(binary, "pow", left=POSITIVE),
    **{op: partial(comparison, op) for op in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{op: partial(logical, op) for op in ("logical_and", "logical_or")},
    "logical_not": lambda d: call("logical_not", d.bools(d.shape())),
    **{op: partial(classify, op) for op in ("isnan", "isfinite")},
    "allclose": allclose,
    "where": where,
    **{f"map/{fn}": partial(unary, "map", fn=fn) for fn in ("logistic", "root_or_square")},
    "map/newton_sqrt": partial(unary, "map", offset=POSITIVE, fn="newton_sqrt"),
    "map/huber": partial(binary, "map", fn="huber"),
    "map/cell": cell,
    **{op: partial(reduction, op) for op in ("sum", "mean", "prod", "max", "min", "logsumexp")},
    "var": lambda d: reduction("var", d, correction=d.cycle(1, 0, 2, 0, 1)),
    "std": lambda d: reduction("std", d, correction=d.cycle(0, 1)),
    "norm": lambda d: reduction("norm", d, p=d.cycle(1, 2, 3, "inf", 1.5)),
    **{op: partial(truth, op) for op in ("any", "all")},
    **{f"distance/{metric}": partial(distance, metric) for metric in METRICS},
    "cdist": cdist,
    **{op: partial(along_axis, op, "keepdims") for op in ("argmax", "argmin")},
    **{op: partial(along_axis, op, "descending") for op in ("sort", "argsort")},
    **{op: partial(along_axis, op, None) for op in ("cumsum", "softmax", "log_softmax")},
    **{op: partial(best, op) for op in ("topk", "argtopk")},
    "layer_norm": partial(normalise, "layer_norm", 2),
    "rms_norm": partial(normalise, "rms_norm", 1),
    "cross_entropy": cross_entropy,
}
