"""Linear algebra, Fourier transforms, updates, resizing and layers, in each layout."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch

from ..answers import fixed
from ..draw import Draw, Recipe, drawn
from ..encoding import Json
from ..graph import Value, call, filled, given
from .ops import in_every_layout
from .ops_products import CONV, POOL, Row, windowed
from .refusals import FLAGS, INTS, mismatch, refuse


def square(d: Draw, batch: Sequence[int] | None = None) -> Value:
    """Matrices that are far from singular, with their large elements off the diagonal."""
    n = d.cycle(3, 2, 4, 1, 3)
    large = given((4 * torch.eye(n).roll(1, 0)).tolist(), d.dtype)
    batch = d.cycle([2], [], [], [3], [2, 1]) if batch is None else batch
    return call("add", d.floats([*batch, n, n]), large)


def positive_definite(d: Draw) -> Value:
    a = square(d)
    return call("matmul", a, call("transpose", a, axes=[-1, -2]))


def symmetric(d: Draw) -> Value:
    a = square(d)
    return call("add", a, call("transpose", a, axes=[-1, -2]))


def oblong(d: Draw) -> Value:
    """Matrices of full rank, even if the drawn part is stretched."""
    shape = d.cycle([2, 3, 2], [2, 4], [3, 3], [4, 1], [2, 1, 2, 3])
    return call("add", d.floats(shape), given((2 * torch.eye(*shape[-2:])).tolist(), d.dtype))


def triangular(d: Draw) -> Value:
    return call("roll", square(d), shift=-1, axis=-2)


def system(op: str, matrix: Recipe, d: Draw, **attributes: Any) -> Value:
    a = matrix(d)
    batch = d.cycle([], [2], [], [3], [2])
    return call(op, a, d.floats([*batch, a.shape[-2], d.cycle(2, 1, 3)]), **attributes)


def of(op: str, argument: Recipe) -> Recipe:
    return lambda d: call(op, argument(d))


def scaled(factor: float) -> Recipe:
    return lambda d: call("mul", d.floats(d.shape()), given(factor, d.dtype))


def set_slice(d: Draw) -> Value:
    start, stop, step = d.cycle((1, 3, 1), (None, None, -1), (3, 0, -2), (2, 2, 1), (-1, None, 1))
    size = len(range(4)[start:stop:step])
    values = d.floats(d.cycle([2, size, 3], [size, 1], [3], [], [2, 1, 3]))
    return call(
        "set_slice", d.floats([2, 4, 3]), values, axis=-2, start=start, stop=stop, step=step
    )


def set_items(d: Draw) -> Value:
    every, back = [None, None, 1], [None, None, -1]
    forms: list[list[Any]] = [
        [1, -1, 2],
        [every, 2, [1, None, 1]],
        ["...", 0],
        [back, [0, 3, 2], [None, 0, -1]],
        [0, "new", back],
    ]
    x, items = d.floats([2, 4, 3]), d.cycle(*forms)
    return call("set", x, d.floats(call("index", x, items=items).shape), items=items)


def scatter(op: str, d: Draw) -> Value:
    shape = d.shape()
    axis = d.axis(len(shape))
    picks = list(shape)
    picks[axis] = d.cycle(4, 1, 3)
    make = d.coarse if d.turn == 2 else d.floats
    return call(op, make(shape), d.indices(picks, shape[axis]), make(picks), axis=axis)


def searchsorted(d: Draw) -> Value:
    rows = call("sort", d.coarse(d.cycle([7], [2, 4], [1], [2, 8], [5])), axis=-1, descending=False)
    return call("searchsorted", rows, d.coarse([2, 3]), right=d.cycle(False, True))


def attention(d: Draw) -> Value:
    heads, keys = d.cycle((2, 2), (4, 2), (2, 1), (1, 1), (3, 3))
    length = d.cycle(3, 2, 4)
    arrays = [
        d.floats([1, heads, 3, 2]),
        d.floats([1, keys, length, 2]),
        d.floats([1, keys, length, 3]),
    ]
    mask = [d.floats([3, length])] if d.turn >= 3 else []
    return call("attention", *arrays, *mask, causal=d.cycle(True, False))


def recurrent(op: str, gates: int, d: Draw) -> Value:
    weights = [
        d.floats(shape) for shape in ([gates * 2, 3], [gates * 2, 2], [gates * 2], [gates * 2])
    ]
    return call(op, d.floats([d.cycle(3, 1, 3, 2), d.cycle(2, 1), 3]), *weights)


def cross_entropy(op: str, d: Draw) -> Value:
    # PyTorch has no gradient for the weights.
    weights = call("detach", d.floats([3], 2.5))
    is_soft, ignore = d.turn == 3, d.cycle(-100, 1, None, None, 7)
    classes = given([0, 2, 1 if ignore is None else ignore, 2], "i64")
    targets = call("softmax", d.floats([4, 3]), axis=1) if is_soft else classes
    return call(
        op, d.floats([4, 3]), targets, weights, ignore=ignore, smoothing=d.cycle(0.1, 0.0, 0.3)
    )


def image(op: str, attributes: Callable[[Draw], Json]) -> Recipe:
    return lambda d: call(
        op, d.floats(d.cycle([1, 2, 3, 4], [2, 1, 5, 3], [1, 1, 4, 6])), **attributes(d)
    )


def sizes(d: Draw) -> Json:
    return {"size": d.cycle([2, 3], [7, 1], [2, 2], [1, 1], [3, 7])}


CONV3D: list[Row] = [
    ([1, 2, 3, 2, 3], [2, 2, 2, 1, 2], [1, 1, 1], [0, 0, 0], [1, 1, 1], 1),
    ([2, 2, 4, 2, 2], [2, 1, 2, 2, 1], [2, 1, 2], [1, 0, 1], [2, 1, 1], 2),
    ([1, 4, 2, 3, 2], [2, 2, 3, 2, 2], [1, 2, 1], [1, 1, 0], [1, 2, 1], 2),
]
# In the second, a last window would start in the padding, and so is dropped.
CEIL_POOL: list[Row] = [
    ([1, 1, 5, 4], [2, 3], [2, 2], [0, 0]),
    ([1, 2, 3, 5], [2, 2], [2, 3], [1, 1]),
    ([1, 1, 6, 2], [3, 3], [2, 2], [1, 0]),
]
# Powers of 2, each odd radix, both sides of the vector loops' threshold, and primes.
LENGTHS = ((8, 15, 64, 11, 1), (2, 14, 13, 60, 70), (6, 9, 32, 22, 35))

RECIPES: dict[str, Recipe] = {
    **{op: of(op, scaled(0.45)) for op in ("tan", "asin", "acos")},
    **{op: of(op, scaled(1.5)) for op in ("atan", "sinh", "cosh")},
    **{
        op: of(op, lambda d: d.floats(d.shape(), 2.5))
        for op in ("log2", "log10", "lgamma", "digamma")
    },
    "remainder": lambda d: call("remainder", scaled(3)(d), d.floats([1], d.cycle(3, -3))),
    "logical_xor": lambda d: call("logical_xor", d.bools([2, 3]), d.bools([3])),
    **{op: of(op, square) for op in ("inv", "det", "logabsdet", "det_sign")},
    **{op: of(op, oblong) for op in ("qr_q", "qr_r", "svdvals", "polar")},
    **{op: of(op, symmetric) for op in ("eigvalsh", "eigvecsh_squared")},
    "cholesky": of("cholesky", positive_definite),
    "solve": partial(system, "solve", square),
    "lstsq": partial(system, "lstsq", oblong),
    "cholesky_solve": partial(system, "cholesky_solve", triangular),
    "solve_triangular": lambda d: system(
        "solve_triangular", triangular, d, lower=d.cycle(True, False)
    ),
    "diagonal": lambda d: call("diagonal", oblong(d), offset=d.cycle(0, 1, -2, -1, 5)),
    "fft": lambda d: call(
        "fft", d.floats([2, d.cycle(*LENGTHS[0]), 2]), inverse=d.cycle(False, True)
    ),
    "rfft": lambda d: call("rfft", d.floats([2, d.cycle(*LENGTHS[1])])),
    "irfft": lambda d: call(
        "irfft", d.floats([2, d.cycle(4, 7, 17, 9, 18), 2]), n=d.cycle(*LENGTHS[2])
    ),
    "stft": lambda d: call(
        "stft", d.floats([2, 11]), d.floats([d.cycle(4, 5, 11)]), hop=d.cycle(2, 2, 3, 5, 1)
    ),
    "set_slice": set_slice,
    "set": set_items,
    **{op: partial(scatter, op) for op in ("scatter", "scatter_max")},
    "cumprod": lambda d: call(
        "cumprod", d.floats([2, d.cycle(5, 1, 8, 2, 7)]), axis=d.cycle(1, -1, 1, 0)
    ),
    "unbind": lambda d: call("unbind", d.floats([2, 3, 2]), axis=d.axis(3), part=1),
    "searchsorted": searchsorted,
    "nearest": image(
        "interpolate", lambda d: sizes(d) | {"mode": "nearest", "align_corners": False}
    ),
    "bilinear": image(
        "interpolate",
        lambda d: sizes(d) | {"mode": "bilinear", "align_corners": d.cycle(False, True)},
    ),
    **{op: image(op, sizes) for op in ("adaptive_avg_pool2d", "adaptive_max_pool2d")},
    "pad_edges": image(
        "pad_edges",
        lambda d: {
            "pads": d.cycle([[2, 1], [0, 2]], [[0, 0], [1, 2]]),
            "mode": d.cycle("reflect", "replicate", "circular"),
        },
    ),
    "conv3d": partial(windowed, "conv3d", CONV, CONV3D),
    **{op: partial(windowed, op, POOL, CEIL_POOL) for op in ("ceil_max_pool2d", "ceil_avg_pool2d")},
    "group_norm": lambda d: call(
        "group_norm",
        d.floats([2, 4, 3]),
        d.floats([4]),
        d.floats([4]),
        groups=d.cycle(2, 1, 4),
        eps=1e-3,
    ),
    "attention": attention,
    "lstm": partial(recurrent, "lstm", 4),
    "gru": partial(recurrent, "gru", 3),
    "nested_scan": lambda d: call(
        "nested_scan", d.floats([d.cycle(3, 2, 1), d.cycle(2, 3), 2]), d.floats([2]), d.floats([])
    ),
    **{op: partial(cross_entropy, op) for op in ("cross_entropy_with", "cross_entropy_each")},
}


def edges() -> Iterator[Json]:
    yield fixed("cumprod/zeros", call("cumprod", given([[2, 0, 3, 0, 1], [1, 2, 3, 0, 2]]), axis=1))
    yield fixed("lgamma/negative", call("lgamma", given([-0.5, -1.25, -3.5, 0.125, 30])))
    yield fixed("sinh/far", call("sinh", given([1e-20, -89, 89, math.inf])), 0)
    yield fixed("cosh/far", call("cosh", given([0, -89, 89, -math.inf])), 0)
    yield fixed("asin/ends", call("asin", given([-1, 1, 0, 2])), 0)
    yield fixed("acos/ends", call("acos", given([-1, 1, 0, 2])), 0)
    yield fixed("remainder/whole", call("remainder", given([6, -6, 5, 0]), given([[3], [-3]])), 0)
    yield fixed("logabsdet/singular", call("logabsdet", given([[1, 2], [2, 4]])), 0)
    yield fixed("solve/vector", call("solve", given([[0, 2], [4, 1]]), given([6, 7])))
    yield fixed("eigvalsh/equal", call("eigvalsh", given([[2, 0], [0, 2]])), 0)
    yield fixed("svdvals/dependent_columns", call("svdvals", given([[1, 2], [2, 4], [0, 0]])), 0)
    for op in ("cholesky", "inv", "det", "eigvalsh", "svdvals", "qr_q"):
        for label, shape in (("no_matrices", [0, 2, 2]), ("no_rows", [2, 0, 0])):
            yield fixed(f"{op}/{label}", call(op, filled(1, shape, "f32")), 0)
    rows, values = given([1, 2, math.inf]), given([math.nan, math.inf, -math.inf])
    yield fixed("searchsorted/not_finite", call("searchsorted", rows, values, right=False))
    for dtype in ("i32", "i8"):
        numbers, divisors = given([7, -7, 6, 0], dtype), given([[3], [-3]], dtype)
        yield fixed(f"remainder/{dtype}", call("remainder", numbers, divisors))
        yield drawn(f"cumprod/{dtype}", lambda d: call("cumprod", d.integers([6]), axis=0), dtype)


def refusals() -> Iterator[Json]:
    second_is_bad = given([[[2, 0], [0, 2]], [[1, 2], [2, 4]]])
    yield refuse("cholesky/indefinite", second_is_bad, says=["matrix 1", "positive definite"])
    yield refuse("inv/singular", second_is_bad, says=["matrix 1", "singular"])
    yield refuse("solve/singular", second_is_bad, [2, 1], says=["matrix 1", "singular"])
    yield refuse("lstsq/dependent_columns", second_is_bad, [2, 1], says=["matrix 1"])
    yield refuse(
        "solve_triangular/zero", given([[1, 2], [2, 0]]), [2, 1], says=["singular"], lower=True
    )
    for op in ("cholesky", "eigvalsh", "svdvals"):
        yield refuse(f"{op}/nan", given([[1, 0], [math.nan, 1]]), says=["matrix 0"])
    for op in ("cholesky", "inv", "det", "eigvalsh"):
        yield refuse(f"{op}/not_square", [2, 3], says=[[2, 3]])
    for op in ("qr_r", "svdvals", "logabsdet"):
        yield refuse(f"{op}/rank_1", [3], says=[[3]])
        yield refuse(f"{op}/integers", INTS)
    yield mismatch("solve/rows", [3, 3], [2, 3])
    yield refuse("solve/batches", [2, 2, 2], [3, 2, 1])
    yield refuse("fft/not_complex", [4, 3], says=[[4, 3]], inverse=False)
    yield refuse("rfft/of_nothing", [2, 0])
    yield refuse("irfft/length_0", [3, 2], n=0)
    yield refuse("stft/short_signal", [3], [4], hop=1)
    yield refuse("stft/hop_0", [8], [4], hop=0)
    yield refuse("set_slice/values", [4], [3], axis=0, start=0, stop=2, step=1)
    yield refuse("set/dtypes", [2, 3], INTS, items=["..."])
    yield refuse("set/past_the_end", [2, 3], [3], says=[2], items=[2])
    for op in ("scatter", "scatter_max"):
        yield refuse(f"{op}/past_the_end", [3], given([0, 5], "i64"), [2], says=[5], axis=0)
    yield refuse("remainder/by_zero", INTS, INTS)
    yield refuse("cumprod/bools", FLAGS, axis=0)
    yield refuse("pad_edges/too_wide", [1, 1, 2, 2], pads=[[2, 0], [0, 0]], mode="reflect")
    yield refuse("adaptive_avg_pool2d/size_0", [1, 1, 2, 2], size=[0, 1])
    yield refuse("group_norm/groups", [1, 3, 2], [3], [3], groups=2, eps=1e-5)
    yield refuse("attention/heads", [1, 3, 2, 2], [1, 2, 2, 2], [1, 2, 2, 2], causal=False)
    yield refuse("lstm/inputs", [2, 1, 4], [8, 3], [8, 2], [8], [8])


def cases() -> Iterator[Json]:
    for position, (name, recipe) in enumerate(RECIPES.items()):
        yield from in_every_layout(name, recipe, position)
    yield from edges()
    yield from refusals()
