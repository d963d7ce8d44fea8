"""Sizes beyond vector widths, cache tiles and the point where threads start, mostly odd ones."""

from collections.abc import Iterator
from typing import Any

from ..answers import fixed
from ..draw import Draw
from ..encoding import Json, Shape
from ..graph import call, given, reduce
from .core import nearest_code


def case(
    name: str, op: str, *shapes: Shape, dtype: str = "f32", floor: float = 1.0, **attributes: Any
) -> Json:
    """One step and its gradients. `name` ends with the layout of the inputs."""
    d = Draw(name, dtype, layout=name.rpartition("/")[2])
    return fixed(name, call(op, *map(d.floats, shapes), **attributes), order=1, floor=floor)


def pointwise() -> Iterator[Json]:
    yield case("exp/plain", "exp", [300_007])
    yield case("tanh/stepped", "tanh", [3, 70_001])
    yield case("gelu/permuted", "gelu", [37, 53, 131])
    yield case("sigmoid/reversed", "sigmoid", [419, 331], dtype="f64")
    yield case("add/plain", "add", [521, 1], [389])
    yield case("mul/permuted", "mul", [11, 97, 257], [11, 1, 257])
    yield case("sub/stretched", "sub", [307, 401], [307, 401], dtype="f64")
    yield case("map/plain", "map", [263, 509], [509], fn="huber")


def reductions() -> Iterator[Json]:
    def over(*axes: int) -> dict[str, Any]:
        return {"axes": list(axes), "keepdims": False}

    yield case("sum/columns/plain", "sum", [70_001, 3], **over(0))
    yield case("sum/outer_axes/permuted", "sum", [67, 19, 211], dtype="f64", **over(0, 2))
    # These gradients are far below 1, so their tolerances follow their own size.
    yield case("mean/reversed", "mean", [601, 433], floor=0, **over(0))
    yield case("var/rows/plain", "var", [7, 40_009], floor=0, correction=1, **over(1))
    yield case("logsumexp/stepped", "logsumexp", [1_031, 23], floor=0, **over(0))
    yield case("softmax/plain", "softmax", [131, 1_027], floor=0, axis=-1)
    yield case("max/plain", "max", [9_001, 29], **over(1))
    yield case("norm/permuted", "norm", [409, 283], dtype="f64", p=2, **over(1))
    yield case("argmin/reversed", "argmin", [773, 419], axis=0, keepdims=False)
    yield case("log_softmax/permuted", "log_softmax", [30_011, 5], axis=1)
    yield case("cumsum/plain", "cumsum", [4_099, 31], axis=0)
    yield case("layer_norm/plain", "layer_norm", [5, 43, 771], [771], [771], eps=1e-5)
    yield case("sort/plain", "sort", [3, 20_011], axis=1, descending=True)
    yield case("argtopk/plain", "argtopk", [5, 30_013], k=17, axis=1, largest=True)


def products() -> Iterator[Json]:
    yield case("matmul/square/plain", "matmul", [257, 257], [257, 257])
    yield case("matmul/deep/permuted", "matmul", [67, 1_031], [1_031, 45])
    yield case("matmul/wide/reversed", "matmul", [131, 70], [70, 1_100], dtype="f64")
    yield case("matmul/batches/stepped", "matmul", [3, 1, 49, 83], [2, 83, 37])
    yield case("matmul/matrix_vector/plain", "matmul", [523, 601], [601])
    yield case("matmul/vector_matrix/stretched", "matmul", [1, 487], [487, 613], dtype="f64")
    yield case("einsum/plain", "einsum", [5, 61, 33], [5, 47, 33], [47, 19], spec="bqd,bkd,ke->qbe")
    yield case("cdist/plain", "cdist", [211, 17], [157, 17], p=2)
    conv: dict[str, Any] = {"stride": [1, 1], "padding": "same", "dilation": [1, 1], "groups": 1}
    yield case("conv2d/plain", "conv2d", [2, 13, 29, 35], [19, 13, 3, 3], **conv)
    conv |= {"stride": [2, 1], "padding": [2, 1], "groups": 23}
    yield case("conv2d/depthwise/permuted", "conv2d", [3, 23, 31, 27], [23, 1, 5, 5], **conv)
    conv |= {"stride": [2, 2], "output_padding": [1, 0], "groups": 1}
    yield case("conv_transpose2d/plain", "conv_transpose2d", [2, 9, 17, 21], [9, 7, 4, 3], **conv)
    pool: dict[str, Any] = {"window": [3, 3], "stride": [2, 2], "padding": "same"}
    yield case("max_pool2d/plain", "max_pool2d", [2, 11, 64, 57], **pool)


def programs() -> Iterator[Json]:
    d = Draw("programs")
    # Squared distances between fills are exact in f32, so ties go to the first code.
    yield fixed("nearest_code", nearest_code(64, 32, 256, d))
    gaps = reduce(
        "sum", call("square", call("sub", d.floats([307, 1, 3]), d.floats([433, 3]))), axes=[-1]
    )
    yield fixed("soft_nearest_code", reduce("logsumexp", call("neg", gaps), axes=[1]), order=1)
    # One running f32 total misses these by a hundred tolerances or more.
    tenths = call("broadcast_to", given(0.1), shape=[3_000_001])
    yield fixed("long_sum/stretched", reduce("sum", tenths, axes=None), order=0)
    for axis, shape in enumerate(([500_009, 3], [3, 500_009])):
        level = call("maximum", d.floats(shape, -2), given(0.1))
        yield fixed(f"long_sum/axis{axis}", reduce("sum", level, axes=[axis]), order=0)
        yield fixed(f"long_mean/axis{axis}", reduce("mean", level, axes=[axis]), order=0, floor=0)
        spread = reduce("var", d.floats(shape, 2048), axes=[axis], correction=1)
        yield fixed(f"large_mean/axis{axis}", spread, order=0)
    rows = call("cast", call("mul", d.floats([5_003], 2), given(64)), dtype="i32")
    yield fixed("embedding", call("take", d.floats([256, 41]), rows, axis=0), order=1)
    a, b = (
        call("cast", call("mul", d.floats(s), given(64)), dtype="i8")
        for s in ([71, 301], [301, 53])
    )
    yield fixed("matmul/i8", call("matmul", a, b))


def cases() -> Iterator[Json]:
    for group in (pointwise, reductions, products, programs):
        yield from group()
