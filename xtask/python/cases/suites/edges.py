"""Points where a rule has to be chosen: ties, zeros, NaN, extremes and the ends of a dtype."""

from collections.abc import Iterator
from math import inf, nan
from typing import Any

from ..answers import fixed
from ..encoding import Json
from ..graph import call, filled, given, reduce
from . import edges_shapes


def ties() -> Iterator[Json]:
    rows = given([[3, -1, 3, 3], [-2, 5, -2, 0], [1, 1, 1, 1]])
    for op in ("max", "min"):
        yield fixed(f"ties/{op}", reduce(op, rows, axes=[1]))
        yield fixed(f"ties/{op}/all_axes", reduce(op, given([[2, -4], [-4, 2]]), axes=None))
        yield fixed(f"ties/{op}imum", call(f"{op}imum", rows, given([3, 1, -2, 1])))
        yield fixed(f"ties/{op}imum/itself", call(f"{op}imum", rows, rows))
        yield fixed(f"ties/arg{op}", call(f"arg{op}", rows, axis=1, keepdims=False))
        backwards = call("flip", rows, axes=[1])
        yield fixed(f"ties/arg{op}/reversed", call(f"arg{op}", backwards, axis=1, keepdims=False))
    yield fixed("ties/norm_inf", reduce("norm", given([[-3, 3, 1], [2, 0, 2]]), axes=[1], p="inf"))
    yield fixed("ties/cdist_inf", call("cdist", given([[2, -2, 1]]), given([[0, 0, 0]]), p="inf"))
    for label, flag in (("up", False), ("down", True)):
        for op in ("topk", "argtopk"):
            yield fixed(f"ties/{op}/{label}", call(op, rows, k=2, axis=1, largest=flag))
        for op in ("sort", "argsort"):
            yield fixed(f"ties/{op}/{label}", call(op, rows, axis=1, descending=flag))
        # Long enough that an unstable sort no longer falls back on insertion.
        long = given([n * 5 % 3 for n in range(70)], "i8")
        yield fixed(f"ties/argsort/long/{label}", call("argsort", long, axis=0, descending=flag))
    image = given([[[[1, 6, 6], [6, 6, 2], [0, 6, 6]]]])
    pool: dict[str, Any] = {"window": [2, 2], "stride": [1, 1], "padding": [0, 0]}
    yield fixed("ties/max_pool2d", call("max_pool2d", image, **pool))
    line = given([[[-5, -5, -7, -7, -7]]])
    yield fixed("ties/max_pool1d", call("max_pool1d", line, window=[2], stride=[1], padding=[1]))
    a, b = given([1, 2, 0.5]), given([1, 0.5, 3])
    yield fixed("ties/jaccard", reduce("distance", a, b, axes=None, metric="jaccard"))
    yield fixed("ties/round", call("round", given([-3.5, -2.5, -0.5, 0.5, 1.5, 4.5, 0.49999997])))
    for op in ("floor", "ceil"):
        yield fixed(f"ties/{op}", call(op, given([-2, -0.25, 0, 0.25, 3])))


def zeros() -> Iterator[Json]:
    x = given([-1.5, 0.0, -0.0, 0.75])
    for op in ("abs", "relu", "sign"):
        yield fixed(f"zero/{op}", call(op, x))
    for n in (0, 1, 2, 3):
        yield fixed(f"zero/powi{n}", call("powi", x, n=n))
    yield fixed("zero/clamp_at_bounds", call("clamp", x, min=-1.5, max=0.75))
    yield fixed("zero/untaken_root", call("map", given([-9, 0, 2.25]), fn="root_or_square"))
    yield fixed("zero/cast_to_bool", call("cast", given([0, -0.0, 0.25, nan, -inf]), dtype="bool"))

    a, b = given([[0.5, -1, 2], [1.5, 0.25, -1]]), given([[0.5, -1, 2], [-1, 1, 0]])
    for p in (1, 1.5, 2, 3, "inf"):
        yield fixed(f"zero/norm/{p}", reduce("norm", given([[0, 0], [3, -4]]), axes=[1], p=p))
        yield fixed(f"zero/cdist/{p}", call("cdist", a, b, p=p))
    for p in (1, 2, 3):
        yield fixed(f"zero/norm/{p}/one_element", reduce("norm", x, axes=None, p=p))
    for metric in ("euclidean", "squared_euclidean", "manhattan"):
        yield fixed(f"zero/{metric}", reduce("distance", a, b, axes=[1], metric=metric))
    level = given([[1.25, 1.25, 1.25], [0, 0, 0], [1, -2, 0.5]])
    for op in ("var", "std"):
        yield fixed(f"zero/{op}", reduce(op, level, axes=[1], correction=1))
    weight, bias = given([1, -2, 0.5]), given([0.25, 0, 1])
    yield fixed("zero/layer_norm", call("layer_norm", level, weight, bias, eps=0.25))
    yield fixed("zero/rms_norm", call("rms_norm", level, weight, eps=0.25))

    factors = given([[2, -1, 3, 0.5], [2, 0, 3, -1.5], [0, 1.5, 0, -2], [0, 0, 4, 0]])
    for axis in (0, 1):
        yield fixed(f"zero/prod/axis{axis}", reduce("prod", factors, axes=[axis]))
    yield fixed("zero/prod/all_axes", reduce("prod", given([[0, 2], [-3, 0]], "f64"), axes=None))
    yield fixed("zero/pow", call("pow", given([0, 0, 0, 0, 2]), given([0, 1, 2, 2.5, 0])), order=1)
    yield fixed("zero/div", call("div", given([1, -1, 0, 2]), given([0, 0, 0, -0.0])), order=0)
    yield fixed("zero/atan2", call("atan2", given([0, 0, 2, -2]), given([1, -1, 0, 0])))


def not_a_number() -> Iterator[Json]:
    rows = given([[1, nan, inf, nan], [nan, -inf, 2, 0], [3, -inf, inf, 1], [0, 1, 2, nan]])
    # Wider than a vector register, with the NaN in the body of one row and the tail of the other.
    wide = given([[nan if k == at else k % 7 for k in range(37)] for at in (9, 36)])
    for op in ("max", "min"):
        for label, x in (("short", rows), ("wide", wide)):
            yield fixed(f"nan/{op}/{label}", reduce(op, x, axes=[1]), order=0)
            yield fixed(f"nan/arg{op}/{label}", call(f"arg{op}", x, axis=1, keepdims=False))
        yield fixed(f"nan/{op}/columns", reduce(op, rows, axes=[0]), order=0)
        yield fixed(f"nan/{op}imum", call(f"{op}imum", rows, given([0, 1, nan, 2])), order=0)
    yield fixed("nan/relu", call("relu", rows), order=0)
    for op in ("eq", "ne", "lt", "le", "gt", "ge"):
        yield fixed(
            f"nan/{op}", call(op, given([nan, nan, 1, inf, 0]), given([nan, 1, nan, inf, -0.0]))
        )
    for label, flag in (("up", False), ("down", True)):
        for op in ("sort", "argsort"):
            yield fixed(f"nan/{op}/{label}", call(op, rows, axis=1, descending=flag), order=0)
        for op in ("topk", "argtopk"):
            yield fixed(f"nan/{op}/{label}", call(op, rows, k=3, axis=1, largest=flag), order=0)
    yield fixed(
        "nan/where",
        call("where", given([True, False], "bool"), given([1, nan]), given([inf, 2])),
        order=1,
    )
    yield fixed("nan/matmul", call("matmul", given([[0, 1], [2, 1]]), given([inf, 1])), order=0)
    yield fixed("nan/tril", call("tril", given([[1, nan], [2, 3]]), diagonal=0), order=1)
    for label, a, b, rtol in (
        ("nan", nan, nan, 0.5),
        ("same_infinity", inf, inf, 0.5),
        ("opposite_infinities", inf, -inf, 0.5),
        ("finite_and_infinite", 1, inf, 0.5),
        ("scaled_by_the_second", 1, 2, 0.5),
        ("not_by_the_first", 2, 1, 0.5),
    ):
        yield fixed(
            f"allclose/{label}", call("allclose", given([a]), given([b]), rtol=rtol, atol=0.0)
        )


def extremes() -> Iterator[Json]:
    for dtype, far in (("f32", 120), ("f64", 900)):
        x = given([-far, -25, 25, far], dtype)
        for op in ("sigmoid", "tanh", "erf", "softplus", "silu", "gelu", "gelu_tanh"):
            yield fixed(f"far/{op}/{dtype}", call(op, x))
        yield fixed(f"far/elu/{dtype}", call("elu", x, alpha=1.0))
        logits = given([[far, far - 1, -far], [-far, -far - 2, -far - 1]], dtype)
        yield fixed(f"far/softmax/{dtype}", call("softmax", logits, axis=1))
        yield fixed(f"far/log_softmax/{dtype}", call("log_softmax", logits, axis=1))
        yield fixed(f"far/logsumexp/{dtype}", reduce("logsumexp", logits, axes=[1]))
        yield fixed(
            f"far/cross_entropy/{dtype}", call("cross_entropy", logits, given([2, 0], "i64"))
        )
    for op in ("sin", "cos"):
        yield fixed(f"far/{op}", call(op, given([-710, 355, 12_345.5])))
    for op in ("expm1", "log1p", "tanh", "sin", "erf"):
        yield fixed(f"tiny/{op}", call(op, given([-3e-7, 2e-8, 5e-7])), order=0, floor=0)

    for op in ("exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "reciprocal", "tanh", "sigmoid"):
        yield fixed(f"infinite/{op}", call(op, given([-inf, -1, 0, inf, nan])), order=0)
    bases, exponents = given([-3, -3, -0.5, -2, 0]), given([3, 2, -1, 0.5, -1])
    yield fixed("infinite/pow", call("pow", bases, exponents), order=0)
    masked = given([[0.5, -inf, -1], [-inf, -inf, 2]])
    yield fixed("infinite/softmax", call("softmax", masked, axis=1))
    yield fixed("infinite/log_softmax", call("log_softmax", masked, axis=1), order=0)
    yield fixed("infinite/logsumexp/some", reduce("logsumexp", masked, axes=[1]), order=1)
    yield fixed("infinite/logsumexp/only", reduce("logsumexp", masked, axes=[0]), order=0)
    yield fixed(
        "infinite/logsumexp/positive", reduce("logsumexp", given([1, inf]), axes=None), order=0
    )
    yield fixed("infinite/max", reduce("max", masked, axes=[0]), order=0)
    yield fixed("infinite/argmax", call("argmax", masked, axis=0, keepdims=False))
    line = given([[[-inf, -inf, -3]]])
    pooled = call("max_pool1d", line, window=[2], stride=[2], padding=[1])
    yield fixed("infinite/padding_never_wins", pooled, order=1)

    # Rounding the mean to f32 costs about 1e-4 here; E[x²] - E[x]² is off by about 1.
    shifted = filled(27_182, [5, 6], "f32", 2048)
    for axis in (0, 1):
        for op in ("var", "std"):
            spread = reduce(op, shifted, axes=[axis], correction=1)
            yield fixed(f"large_mean/{op}/axis{axis}", spread, order=1, floor=100)
    normalised = call("layer_norm", shifted, filled(1, [6], "f32"), filled(7, [6], "f32"), eps=1e-5)
    yield fixed("large_mean/layer_norm", normalised, order=0, floor=100)


def integers() -> Iterator[Json]:
    for dtype, bits in (("i8", 8), ("i32", 32), ("i64", 64)):
        low = -(2 ** (bits - 1))
        quotients = call("div", given([low, -7, 7, -7], dtype), given([-1, 2, -2, -2], dtype))
        yield fixed(f"wrap/div/{dtype}", quotients)
        yield fixed(f"wrap/abs/{dtype}", call("abs", given([low, low + 1], dtype)))
        yield fixed(
            f"truncate/{dtype}", call("cast", given([-127.9, -0.9, 0.9, 127.9]), dtype=dtype)
        )
    yield fixed("wrap/div/u8", call("div", given([255, 200, 7], "u8"), given([255, 255, 2], "u8")))
    yield fixed("truncate/u8", call("cast", given([0.9, 128.5, 255.9], "f64"), dtype="u8"))
    # A detour through f64 cannot tell these apart.
    close = given([2**60 + 1, 2**60 + 2, 2**60], "i64")
    yield fixed("exact/sum", reduce("sum", close, axes=None))
    yield fixed("exact/argmax", call("argmax", close, axis=0, keepdims=False))
    yield fixed("exact/lt", call("lt", close, given(2**60 + 1, "i64")))
    yield fixed("exact/div", call("div", close, given(3, "i64")))
    flags = given([[True, False, False], [True, True, False]], "bool")
    for dtype in ("f32", "i32", "u8"):
        yield fixed(f"bool/cast/{dtype}", call("cast", flags, dtype=dtype))
    yield fixed("bool/eq", call("eq", flags, call("flip", flags, axes=[1])))
    yield fixed("bool/concat", call("concat", flags, flags, axis=1))
    yield fixed("bool/take", call("take", flags, given([2, 0], "u8"), axis=1))


def graphs() -> Iterator[Json]:
    x = given([0.5, -1.25, 2])
    yield fixed("graph/unused_input", call("sin", x), unused=[given([[1, 2]]), given([3], "i64")])
    yield fixed("graph/only_detached", call("exp", call("detach", x)))
    yield fixed("graph/times_its_detached_self", call("mul", x, call("detach", x)))
    rounded = call("add", x, call("detach", call("sub", call("round", x), x)))
    yield fixed("graph/straight_through", call("square", rounded))
    yield fixed("graph/through_bool", call("cast", call("gt", x, given(0)), dtype="f32"))
    yield fixed("graph/widened", call("square", call("cast", x, dtype="f64")))
    yield fixed(
        "graph/narrowed", call("square", call("cast", given([0.1, -3], "f64"), dtype="f32"))
    )
    # A backward pass that follows every path, not every node, takes 2^40 steps.
    doubled = x
    for _ in range(40):
        doubled = call("add", doubled, doubled)
    yield fixed("graph/diamonds", doubled)
    same = given([1, 1, 1, 1], "i64")
    yield fixed("graph/take_one_element_often", call("square", call("take", x, same, axis=0)))
    yield fixed(
        "graph/scatter_into_one_element", call("scatter_add", x, same, given([1, 2, 4, 8]), axis=0)
    )


def cases() -> Iterator[Json]:
    for group in (ties, zeros, not_a_number, extremes, integers, graphs, edges_shapes.cases):
        yield from group()
