"""Programs whose last step must return an error."""

from collections.abc import Iterator
from typing import Any

from ..answers import refusal
from ..encoding import Json, Shape
from ..graph import Value, filled, given

INTS = given([[4, -2, 0], [1, 3, 5]], "i32")
FLAGS = given([[True, False, True], [False, False, True]], "bool")
ALL: dict[str, Any] = {"axes": None, "keepdims": False}


def refuse(name: str, *args: Shape | Value, says: Any = (), **attributes: Any) -> Json:
    """`name` begins with the op, a shape stands for an `f32` input, and `says` is a list."""
    values = [arg if isinstance(arg, Value) else filled(1, arg, "f32") for arg in args]
    return refusal(name, [str(x) for x in says], name.partition("/")[0], *values, **attributes)


def mismatch(name: str, a: Shape, b: Shape, **attributes: Any) -> Json:
    """A refusal that must print both shapes."""
    return refuse(name, a, b, says=[a, b], **attributes)


def shapes() -> Iterator[Json]:
    yield mismatch("sub/reduced_axis_not_kept", [2, 4, 8], [2, 8])
    yield mismatch("mul/size_0_does_not_stretch", [3, 0], [3, 2])
    yield mismatch("lt/shapes", [2, 3], [2])
    yield mismatch("map/shapes", [4], [3], fn="huber")
    yield mismatch("allclose/shapes", [4], [3], rtol=0.1, atol=0.1)
    yield mismatch("distance/shapes", [2, 3], [3, 2], metric="euclidean", **ALL)
    yield mismatch("concat/other_axis", [3, 2], [4, 3], axis=0)
    yield mismatch("stack/shapes", [2, 3], [1, 3], axis=0)
    yield mismatch("matmul/inner", [4, 3], [2, 5])
    yield mismatch("matmul/inner_1_does_not_stretch", [4, 3], [1, 5])
    yield mismatch("matmul/vectors", [3], [4])
    yield refuse("concat/ranks", [2, 3], [3], axis=0)
    yield refuse("where/shapes", FLAGS, [2], [3])
    yield refuse("matmul/batches", [3, 2, 2], [4, 2, 2])
    yield refuse("matmul/rank_0", [2], [])
    yield refuse("cdist/widths", [2, 3], [2, 4], p=2)
    yield refuse("cdist/rank_1", [3], [2, 3], p=2)
    yield refuse("cdist/batches", [2, 2, 3], [3, 2, 3], p=2)
    yield refuse("layer_norm/weight", [2, 3], [2], [3], eps=1e-5)
    yield refuse("layer_norm/bias", [2, 3], [3], [4], eps=1e-5)
    yield refuse("rms_norm/weight", [2, 3], [4], eps=1e-5)
    yield refuse("cross_entropy/rows", [2, 3], given([0, 1, 2], "i64"))
    yield refuse("tril/rank_1", [3], diagonal=0)
    yield refuse("triu/rank_0", [], diagonal=0)


def axes() -> Iterator[Json]:
    one_axis: dict[str, dict[str, Any]] = {
        **{op: {} for op in ("softmax", "log_softmax", "cumsum", "squeeze", "concat")},
        "argmax": {"keepdims": False},
        "sort": {"descending": False},
        "topk": {"k": 1, "largest": True},
        "slice": {"start": None, "stop": None, "step": 1},
        "split": {"sizes": [1, 1], "part": 0},
        "chunk": {"parts": 1, "part": 0},
        "roll": {"shift": 1},
    }
    for n, (op, attributes) in enumerate(one_axis.items()):
        axis = (7, -4)[n % 2]
        yield refuse(f"{op}/no_such_axis", [2, 1, 3], says=[axis], axis=axis, **attributes)
    yield refuse("sum/axis_equals_rank", [4, 5], says=[2], axes=[2], keepdims=False)
    yield refuse("var/no_such_axis", [4, 5], says=[-3], axes=[0, -3], keepdims=True, correction=0)
    yield refuse("sum/axis_of_rank_0", [], axes=[0], keepdims=False)
    yield refuse("mean/axis_twice", [2, 3], axes=[0, 0], keepdims=False)
    yield refuse("max/axis_twice_by_sign", [2, 3], axes=[-2, 0], keepdims=False)
    yield refuse("unsqueeze/no_such_axis", [2, 5], says=[3], axis=3)
    yield refuse("stack/no_such_axis", [2], [2], says=[-3], axis=-3)
    yield refuse("take/no_such_axis", [2], given([0], "i64"), says=[4], axis=4)
    yield refuse("flip/no_such_axis", [2, 3], says=[-5], axes=[-5])
    yield refuse("flip/axis_twice", [2, 3], axes=[1, -1])
    yield refuse("transpose/no_such_axis", [2, 3], says=[6], axes=[0, 6])
    yield refuse("flatten/no_such_axis", [2, 3], says=[4], start=0, end=4)
    yield refuse("flatten/end_before_start", [2, 3, 4], start=2, end=1)
    yield refuse("permute/axis_twice", [2, 2, 2], axes=[0, 2, -1])
    yield refuse("permute/too_few", [2, 3, 4], axes=[1, 0])
    yield refuse("permute/too_many", [2, 3], axes=[0, 1, 2])
    yield refuse("squeeze/size_is_not_1", [1, 3], axis=1)
    yield refuse("squeeze/size_is_0", [0, 3], axis=0)
    for op in ("max", "min"):
        yield refuse(f"{op}/of_nothing", [0, 3], axes=[0], keepdims=False)
        yield refuse(f"arg{op}/of_nothing", [3, 0], axis=-1, keepdims=True)
    yield refuse("max/of_nothing_at_all", [2, 0], **ALL)


def views() -> Iterator[Json]:
    yield refuse("reshape/count", [3, 4], says=[[3, 4]], shape=[5, 2])
    yield refuse("reshape/unknown_does_not_divide", [3, 4], says=[[3, 4]], shape=[5, -1])
    yield refuse("reshape/two_unknowns", [3, 4], shape=[-1, 2, -1])
    yield refuse("reshape/unknown_times_0", [2, 0], shape=[-1, 0])
    yield refuse("reshape/negative_size", [3, 4], shape=[-2, -6])
    yield refuse("reshape/count_wraps_to_0", [0], shape=[65_536] * 4)
    yield refuse("broadcast_to/shrinks", [2, 4], says=[[2, 4], [1, 4]], shape=[1, 4])
    yield refuse("broadcast_to/drops_an_axis", [1, 4], shape=[4])
    yield refuse("broadcast_to/count_overflows", [1], shape=[65_536] * 5)
    yield refuse("broadcast_in_dim/size", [3], shape=[3, 2], dims=[1])
    yield refuse("broadcast_in_dim/too_few_dims", [2, 1], shape=[2, 2], dims=[0])
    yield refuse("broadcast_in_dim/dim_twice", [2, 2], shape=[2, 2], dims=[1, 1])
    yield refuse("broadcast_in_dim/no_such_dim", [2], shape=[2, 2], dims=[2])
    yield refuse("slice/step_0", [4], axis=0, start=0, stop=2, step=0)
    yield refuse("index/step_0", [4], items=[[None, None, 0]])
    yield refuse("index/past_the_end", [2, 4], items=[0, 4])
    yield refuse("index/before_the_start", [2, 4], says=[-3], items=[-3])
    yield refuse("index/too_many_items", [2, 4], items=[0, "new", 0, 0])
    yield refuse("index/two_ellipses", [2, 4], items=["...", 0, "..."])
    yield refuse("split/sizes_fall_short", [5], axis=0, sizes=[2, 2], part=0)
    yield refuse("split/sizes_run_over", [5], axis=0, sizes=[2, 4], part=0)
    yield refuse("chunk/does_not_divide", [5], axis=0, parts=2, part=0)
    yield refuse("chunk/no_parts", [4], axis=0, parts=0, part=0)
    yield refuse("pad/too_few_pairs", [2, 3], pads=[[1, 1]], value=0.0)
    yield refuse("pad/too_many_pairs", [2], pads=[[1, 1], [0, 0]], value=0.0)
    yield refuse("space_to_depth/height", [1, 2, 3, 2], block=2, format="nchw")
    yield refuse("space_to_depth/width", [1, 2, 3, 2], block=2, format="nhwc")
    yield refuse("space_to_depth/block_0", [1, 1, 2, 2], block=0, format="nchw")
    yield refuse("space_to_depth/rank_3", [2, 2, 2], block=2, format="nchw")
    yield refuse("depth_to_space/channels", [1, 6, 2, 2], block=2, format="nchw")
    yield refuse("depth_to_space/block_0", [1, 2, 2, 4], block=0, format="nhwc")


def indices() -> Iterator[Json]:
    for label, bad in (("past_the_end", 3), ("negative", -1), ("beyond_32_bits", 2**32)):
        index = given([0, bad], "i64")
        yield refuse(f"take/{label}", [3], index, says=[bad], axis=0)
        yield refuse(f"gather/{label}", [3], index, says=[bad], axis=0)
        yield refuse(f"scatter_add/{label}", [3], index, [2], says=[bad], axis=0)
        yield refuse(f"one_hot/{label}", index, classes=3, dtype="f32")
        yield refuse(f"cross_entropy/{label}", [2, 3], index)
    yield refuse("take/negative_i8", [300], given([-1], "i8"), axis=0)
    yield refuse("take/from_nothing", [0], given([0], "i64"), axis=0)
    yield refuse("gather/ranks", [2, 3], given([0, 1], "i64"), axis=0)
    yield refuse("gather/other_axis", [2, 3], given([[0, 1]], "i64"), axis=0)
    yield refuse("scatter_add/values", [3], given([0, 1], "i64"), [3], axis=0)
    for op in ("topk", "argtopk"):
        yield refuse(f"{op}/k_past_the_axis", [5, 2], k=3, axis=1, largest=True)


def contractions() -> Iterator[Json]:
    yield refuse("tensordot/sizes", [2, 3], [2, 4], axes=[[1], [1]])
    yield refuse("tensordot/list_lengths", [2, 2], [2, 2], axes=[[0, 1], [0]])
    yield refuse("tensordot/axis_twice", [2, 2], [2, 2], axes=[[0, -2], [0, 1]])
    yield refuse("tensordot/no_such_axis", [2, 2], [2, 2], says=[5], axes=[[0], [5]])
    yield refuse("einsum/sizes", [2, 3], [2, 4], spec="ab,bc->ac")
    yield refuse("einsum/diagonal_sizes", [2, 3], spec="aa->a")
    yield refuse("einsum/label_only_in_output", [2, 3], says=["Z"], spec="ab->aZ")
    yield refuse("einsum/output_label_twice", [2, 3], spec="ab->aa")
    yield refuse("einsum/too_few_labels", [2, 3], spec="a->a")
    yield refuse("einsum/too_many_labels", [2, 3], spec="abc->a")
    yield refuse("einsum/too_few_operands", [2, 3], spec="ab,bc->ac")
    yield refuse("einsum/too_many_operands", [2], [2], spec="a->a")
    yield refuse("einsum/not_a_letter", [2, 3], spec="a$->a")
    yield refuse("einsum/two_ellipses", [2, 3], spec="...a...->a")
    yield refuse("einsum/two_arrows", [2], spec="a->a->a")
    yield refuse("einsum/ellipsis_sizes", [2, 3], [4, 3], spec="...a,...a->...")


def windows() -> Iterator[Json]:
    conv: dict[str, Any] = {"stride": [1], "padding": [0], "dilation": [1], "groups": 1}
    x, w = [1, 2, 4], [2, 2, 3]
    yield refuse("conv1d/channels", [1, 3, 4], w, **conv)
    yield refuse("conv1d/rank", [1, 1, 2, 4], w, **conv)
    yield refuse("conv1d/window_too_large", [1, 2, 2], w, **conv)
    yield refuse("conv1d/dilated_window_too_large", x, w, **dict(conv, dilation=[2]))
    yield refuse("conv1d/stride_0", x, w, **dict(conv, stride=[0]))
    yield refuse("conv1d/dilation_0", x, w, **dict(conv, dilation=[0]))
    yield refuse("conv1d/groups_0", x, w, **dict(conv, groups=0))
    yield refuse("conv1d/groups_and_outputs", x, [3, 1, 3], **dict(conv, groups=2))
    back: dict[str, Any] = conv | {"output_padding": [0]}
    yield refuse("conv_transpose1d/channels", x, [3, 2, 3], **back)
    yield refuse("conv_transpose1d/stride_0", x, w, **dict(back, stride=[0]))
    yield refuse("conv_transpose1d/output_padding", x, w, **dict(back, output_padding=[1]))
    yield refuse("conv_transpose1d/padding_exceeds_output", x, w, **dict(back, padding=[4]))
    conv = {"stride": [1, 1], "padding": [1, 0], "dilation": [1, 1], "groups": 1}
    yield refuse("conv2d/window_too_wide", [1, 1, 2, 2], [1, 1, 3, 3], **conv)
    yield refuse("conv2d/groups_and_channels", [1, 3, 2, 2], [2, 1, 1, 1], **dict(conv, groups=2))
    yield refuse("conv2d/weight_rank", [1, 1, 2, 2], [1, 1, 1], **conv)
    back = conv | {"output_padding": [0, 0], "groups": 2}
    yield refuse("conv_transpose2d/groups", [1, 3, 3, 3], [3, 1, 2, 2], **back)
    for kind in ("max", "avg"):
        yield refuse(f"{kind}_pool1d/window_too_large", x, window=[7], stride=[1], padding=[1])
        yield refuse(f"{kind}_pool1d/window_0", x, window=[0], stride=[1], padding=[0])
        pool: dict[str, Any] = {"window": [2, 2], "stride": [1, 1], "padding": [0, 0]}
        yield refuse(f"{kind}_pool2d/stride_0", [1, 1, 3, 3], **dict(pool, stride=[1, 0]))
        yield refuse(f"{kind}_pool2d/window_too_tall", [1, 1, 1, 3], **pool)
        yield refuse(f"{kind}_pool2d/rank", [3, 3], **pool)


def dtypes() -> Iterator[Json]:
    doubles = filled(1, [2, 3], "f64")
    for op in ("add", "lt", "maximum"):
        yield refuse(f"{op}/f32_and_f64", [2, 3], doubles)
    yield refuse("mul/float_and_integer", [2, 3], INTS)
    yield refuse("sub/i32_and_i64", INTS, given([1], "i64"))
    yield refuse("matmul/f32_and_f64", [2, 2], doubles)
    yield refuse("concat/f32_and_f64", [2, 3], doubles, axis=0)
    yield refuse("where/f32_and_f64", FLAGS, [2, 3], doubles)
    yield refuse("where/float_condition", [3], [3], [3])
    yield refuse("scatter_add/f32_and_f64", [3], given([0], "i64"), given([1], "f64"), axis=0)
    yield refuse("logical_and/floats", [3], [3])
    yield refuse("logical_not/integers", INTS)
    yield refuse("take/float_indices", [3], given([1]), axis=0)
    yield refuse("gather/bool_indices", [2, 3], FLAGS, axis=0)
    yield refuse("one_hot/floats", given([1]), classes=2, dtype="f32")
    for op in ("exp", "sqrt", "tanh", "reciprocal"):
        yield refuse(f"{op}/integers", INTS)
    for op in ("pow", "atan2"):
        yield refuse(f"{op}/integers", INTS, INTS)
    for op in ("mean", "logsumexp"):
        yield refuse(f"{op}/integers", INTS, **ALL)
    yield refuse("var/integers", INTS, correction=0, **ALL)
    yield refuse("softmax/integers", INTS, axis=1)
    yield refuse("powi/negative_on_integers", given([1, 2], "i64"), n=-1)
    for dtype in ("i64", "i32", "i8", "u8"):
        yield refuse(f"div/by_zero/{dtype}", given([6, 0], dtype), given([3, 0], dtype))
    for op in ("add", "mul"):
        yield refuse(f"{op}/bools", FLAGS, FLAGS)
    yield refuse("neg/bools", FLAGS)
    yield refuse("sum/bools", FLAGS, **ALL)


def cases() -> Iterator[Json]:
    for group in (shapes, axes, views, indices, contractions, windows, dtypes):
        yield from group()
