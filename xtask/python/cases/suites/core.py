"""The five problems that keepdim exists to get right."""

from collections.abc import Iterator
from functools import partial

from ..answers import fixed
from ..draw import Draw, Recipe, drawn
from ..encoding import Json, Shape
from ..graph import Value, call, filled, given, reduce


def variance(shape: Shape, axis: int, correction: int, keepdims: bool, d: Draw) -> Value:
    return reduce("var", d.floats(shape), axes=[axis], keepdims=keepdims, correction=correction)


def standardise(d: Draw) -> Value:
    x = d.floats([4, 4, 4])
    spread = reduce("var", x, axes=[1], keepdims=True, correction=0)
    centred = call("sub", x, reduce("mean", x, axes=[1], keepdims=True))
    return call("mul", centred, call("rsqrt", call("add", spread, given(0.125))))


def gated_cell(d: Draw) -> Value:
    d.ties_intended = True  # A closed gate is exactly 0.
    state_and_gates = [d.floats(shape) for shape in ([3, 4], [3, 4], [4], [3, 4])]
    flush, update = given([[1], [0], [0]]), given([[0], [1], [0]])
    return call("map", *state_and_gates, flush, update, fn="cell")


def nearest_code(groups: int, points: int, codes: int, d: Draw) -> Value:
    x = call("unsqueeze", d.floats([groups, points, 2]), axis=2)
    book = call("unsqueeze", d.floats([groups, codes, 2]), axis=1)
    gaps = reduce("sum", call("square", call("sub", x, book)), axes=[-1])
    return call("argmin", gaps, axis=-1, keepdims=False)


def euclidean(axes: Shape | None, d: Draw) -> Value:
    return reduce(
        "distance", d.floats([4, 2, 3]), d.floats([4, 2, 3]), axes=axes, metric="euclidean"
    )


def space_to_depth(shape: Shape, format: str, d: Draw) -> Value:
    return call("space_to_depth", d.floats(shape), block=2, format=format)


def column_plus_placed_vector(dim: int, d: Draw) -> Value:
    column = call("broadcast_in_dim", d.floats([3, 1]), shape=[3, 3], dims=[0, 1])
    return call("add", column, call("broadcast_in_dim", d.floats([3]), shape=[3, 3], dims=[dim]))


RECIPES: dict[str, Recipe] = {
    "variance/standardise": standardise,
    "user_function/logistic": lambda d: call("map", d.floats([2, 7]), fn="logistic"),
    "user_function/huber": lambda d: call("map", d.floats([4, 1]), d.floats([3]), fn="huber"),
    "user_function/branch": lambda d: call("map", d.floats([9]), fn="root_or_square"),
    "user_function/loop": lambda d: call("map", d.floats([6], 2.5), fn="newton_sqrt"),
    "user_function/cell": gated_cell,
    "tensordot/paired_out_of_order": lambda d: call(
        "tensordot", d.floats([3, 2, 4]), d.floats([2, 4, 3]), axes=[[0, 2], [2, 1]]
    ),
    "tensordot/equal_sizes": lambda d: call(
        "tensordot", d.floats([3, 3, 3]), d.floats([3, 3, 3]), axes=[[2, 1], [0, 2]]
    ),
    "euclidean/every_axis": partial(euclidean, None),
    "euclidean/last_axis": partial(euclidean, [-1]),
    "euclidean/outer_axes": partial(euclidean, [2, 0]),
    "space_to_depth/nchw": partial(space_to_depth, [1, 3, 2, 4], "nchw"),
    "space_to_depth/nhwc": partial(space_to_depth, [1, 2, 4, 3], "nhwc"),
    "nearest_code/few": partial(nearest_code, 2, 5, 7),
    "nearest_code/equal_sizes": partial(nearest_code, 4, 4, 4),
    "column_plus_row/implicit": lambda d: call("add", d.floats([3, 1]), d.floats([3])),
    "column_plus_row/as_row": partial(column_plus_placed_vector, 1),
    "column_plus_row/as_column": partial(column_plus_placed_vector, 0),
}


def cases() -> Iterator[Json]:
    # On [4, 4, 4] a gradient broadcast along the wrong axis has the right shape and wrong values.
    for label, shape in (("2x4x8", [2, 4, 8]), ("4x4x4", [4, 4, 4])):
        for axis, correction, keepdims in (
            (0, 0, False),
            (1, 1, False),
            (-1, 0, False),
            (-2, 0, True),
        ):
            recipe = partial(variance, shape, axis, correction, keepdims)
            yield drawn(f"variance/{label}/axis{axis}", recipe)
    for name, other in RECIPES.items():
        yield drawn(name, other)
    # A point that is also a code is at distance 0, where the root has no derivative.
    book = filled(31_415, [5, 2], "f32")
    points = call("take", book, given([3, 0, 3], "i64"), axis=0)
    gaps = reduce("min", call("cdist", points, book, p=2), axes=[-1])
    yield fixed("nearest_code/exact_hits", gaps)
