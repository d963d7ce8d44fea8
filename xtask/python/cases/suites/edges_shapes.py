"""Unusual shapes: rank 0, size 0, sizes of 1, many axes, and attributes at their limits."""

import zlib
from collections.abc import Iterator
from typing import Any

from ..answers import fixed
from ..encoding import Json, Shape
from ..graph import Value, call, filled, given
from .ops_math import ANY_REAL, POSITIVE

UNARY = (*ANY_REAL, "sqrt", "rsqrt", "log", "log1p", "reciprocal")
BINARY = ("add", "sub", "mul", "div", "pow", "maximum", "minimum", "atan2")
REDUCTIONS: dict[str, dict[str, Any]] = {
    **{op: {} for op in ("sum", "mean", "prod", "max", "min", "logsumexp")},
    "var": {"correction": 0},
    "std": {"correction": 0},
    "norm": {"p": 2},
}


def case(name: str, op: str, *args: Shape | Value, order: int = 2, **attributes: Any) -> Json:
    """One step, in which a shape stands for a positive `f32` input."""
    seed = zlib.crc32(name.encode()) % 10_000
    values = [
        arg if isinstance(arg, Value) else filled(seed + 500 * n, arg, "f32", POSITIVE)
        for n, arg in enumerate(args)
    ]
    return fixed(name, call(op, *values, **attributes), order)


def rank_zero() -> Iterator[Json]:
    for op in UNARY[::3]:
        yield case(f"rank0/{op}", op, [])
    for op in (*BINARY, "lt"):
        yield case(f"rank0/{op}", op, [], [])
    for op, extra in REDUCTIONS.items():
        yield case(f"rank0/{op}", op, [], axes=None, keepdims=False, **extra)
    yield case("rank0/where", "where", given(False, "bool"), [], [])
    yield case("rank0/map", "map", [], [], fn="huber")
    yield case("rank0/reshape_from", "reshape", [], shape=[1, -1])
    yield case("rank0/reshape_to", "reshape", [1, 1], shape=[])
    yield case("rank0/flatten", "flatten", [], start=0, end=-1)
    yield case("rank0/permute", "permute", [], axes=[])
    yield case("rank0/squeeze", "squeeze", [1], axis=-1)
    yield case("rank0/unsqueeze", "unsqueeze", [], axis=-1)
    yield case("rank0/broadcast_to", "broadcast_to", [], shape=[2, 3])
    yield case("rank0/broadcast_in_dim", "broadcast_in_dim", [], shape=[3], dims=[])
    yield case("rank0/stack", "stack", [], [], axis=0)
    yield case("rank0/tile", "tile", [], repeats=[3])
    yield case("rank0/index_from", "index", [], items=["...", "new"])
    yield case("rank0/index_to", "index", [2, 3], items=[-2, 2])
    yield case("rank0/take", "take", [3], given(2, "i64"), axis=0)
    yield case("rank0/one_hot", "one_hot", given(1, "i32"), classes=3, dtype="f32")
    yield case("rank0/tensordot", "tensordot", [], [2], axes=[[], []])
    yield case("rank0/einsum", "einsum", [], [], spec=",->")


def size_zero() -> Iterator[Json]:
    for op in UNARY[1::3]:
        yield case(f"empty/{op}", op, [2, 0])
    for op in (*BINARY, "ge"):
        yield case(f"empty/{op}", op, [0, 1], [1, 2])
    for op in ("sum", "prod", "mean", "logsumexp"):
        order = 2 if op in ("sum", "prod") else 0
        yield case(f"empty/{op}/of_nothing", op, [0, 3], axes=[0], keepdims=False, order=order)
    yield case("empty/norm/of_nothing", "norm", [2, 0], axes=[1], keepdims=True, p=2)
    for op in ("sum", "mean", "prod", "max", "min", "logsumexp"):
        yield case(f"empty/{op}/other_axis", op, [3, 0], axes=[0], keepdims=False)
    for op in ("any", "all"):
        yield case(f"empty/{op}", op, given([[], []], "bool"), axes=[1], keepdims=False)
    for op in ("cumsum", "softmax", "log_softmax"):
        yield case(f"empty/{op}", op, [0, 2], axis=1)
    nothing = given([], "i64")
    yield case("empty/integer_div", "div", nothing, nothing)
    yield case("empty/allclose", "allclose", [0], [1], rtol=0.0, atol=0.0)
    yield case("empty/argmin", "argmin", [0, 2], axis=1, keepdims=True)
    yield case("empty/sort", "sort", [2, 0], axis=1, descending=False)
    yield case("empty/topk", "topk", [2, 3], k=0, axis=1, largest=True)
    yield case("empty/reshape", "reshape", [2, 0], shape=[-1, 5])
    yield case("empty/flatten", "flatten", [2, 0, 3], start=1, end=2)
    yield case("empty/permute", "permute", [2, 0, 3], axes=[1, 2, 0])
    yield case("empty/flip", "flip", [0, 2], axes=[0, 1])
    yield case("empty/roll", "roll", [2, 0], shift=3, axis=1)
    yield case("empty/broadcast_to", "broadcast_to", [2, 1], shape=[2, 0])
    yield case("empty/slice/crossed", "slice", [4], axis=0, start=3, stop=1, step=1)
    yield case("empty/slice/backwards", "slice", [0], axis=0, start=None, stop=None, step=-1)
    yield case("empty/slice/before_start", "slice", [4], axis=0, start=-9, stop=None, step=-1)
    yield case("empty/split", "split", [3], axis=0, sizes=[3, 0], part=1)
    yield case("empty/tile", "tile", [2, 2], repeats=[0, 2])
    yield case("empty/pad", "pad", [0, 2], pads=[[1, 1], [0, 1]], value=4.0)
    yield case("empty/concat", "concat", [2, 0], [2, 2], [2, 0], axis=1)
    yield case("empty/stack", "stack", [0], [0], axis=0)
    yield case("empty/triu", "triu", [0, 3], diagonal=0)
    yield case("empty/take", "take", [2, 3], nothing, axis=1)
    yield case("empty/gather", "gather", [3], nothing, axis=0)
    yield case("empty/scatter_add", "scatter_add", [3], nothing, [0], axis=0)
    yield case("empty/one_hot", "one_hot", nothing, classes=2, dtype="f32")
    yield case("empty/matmul/inner", "matmul", [3, 0], [0, 2])
    yield case("empty/matmul/outer", "matmul", [0, 2], [2, 3])
    yield case("empty/matmul/batch", "matmul", [0, 2, 2], [1, 2, 3])
    yield case("empty/tensordot", "tensordot", [0, 2], [3, 0], axes=[[0], [1]])
    yield case("empty/einsum", "einsum", [2, 0], [0], spec="ab,b->a")
    yield case("empty/cdist", "cdist", [0, 2], [3, 2], p=2)
    yield case("empty/rms_norm", "rms_norm", [0, 3], [3], eps=1e-5)
    yield case("empty/layer_norm", "layer_norm", [0, 3], [3], [3], eps=1e-5)
    conv: dict[str, Any] = {"stride": [1], "padding": [0], "dilation": [1], "groups": 1}
    yield case("empty/conv1d", "conv1d", [0, 2, 4], [1, 2, 2], **conv)
    for op in ("max_pool1d", "avg_pool1d"):
        yield case(f"empty/{op}", op, [0, 2, 4], window=[2], stride=[2], padding=[0])


def limits() -> Iterator[Json]:
    for op, extra in REDUCTIONS.items():
        yield case(f"no_axes/{op}", op, [1, 3], axes=[], keepdims=False, **extra)
    yield case("no_axes/flip", "flip", [3], axes=[])
    yield case("no_axes/index", "index", [3], items=[])
    yield case("size1/softmax", "softmax", [3, 1], axis=1)
    yield case("size1/transpose_with_itself", "transpose", [2, 3], axes=[1, -1])
    yield case("size1/block", "space_to_depth", [1, 2, 1, 2], block=1, format="nchw")
    yield case("size1/gather_stretches_indices", "gather", [2, 3], given([[2, 0]], "i64"), axis=1)
    yield case("size1/gather_stretches_x", "gather", [1, 3], given([[2], [0]], "i64"), axis=1)
    yield case("rank8/sub", "sub", [2, 1, 1, 1, 2, 1, 1, 1], [2, 1, 1, 1, 1, 1, 2])
    rank8 = [2, 1, 2, 1, 1, 2, 1, 2]
    yield case("rank8/permute", "permute", rank8, axes=[7, 0, 1, 2, 4, 3, 6, 5])
    yield case("rank8/var", "var", rank8, axes=[-1, 2, 4], keepdims=False, correction=1)
    for op in ("tril", "triu"):
        for diagonal in (-7, 7):
            yield case(f"beyond/{op}{diagonal}", op, [2, 3], diagonal=diagonal)
    yield case("beyond/slice_step", "slice", [4], axis=0, start=None, stop=None, step=-100)
    for op, shape in (("space_to_depth", [1, 2, 3, 3]), ("depth_to_space", [1, 18, 1, 1])):
        yield case(f"block3/{op}", op, shape, block=3, format="nchw")
    conv: dict[str, Any] = {"stride": [1], "padding": [1], "dilation": [1], "groups": 1}
    yield case("window/fills_padded_input", "conv1d", [1, 1, 2], [1, 1, 4], **conv)
    conv |= {"stride": [4], "padding": "same"}
    yield case("window/same_needs_no_padding", "conv1d", [1, 1, 7], [1, 1, 2], **conv)


def cases() -> Iterator[Json]:
    for group in (rank_zero, size_zero, limits):
        yield from group()
