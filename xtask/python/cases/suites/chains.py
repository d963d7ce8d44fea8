"""Random programs that use values more than once, so that gradients must be accumulated."""

import math
from collections import Counter
from collections.abc import Callable, Iterator

import torch

from .. import answers
from ..draw import LAYOUTS, Draw, Unsuitable, drawn
from ..encoding import Json, magnitude
from ..graph import Program, Value, call, reduce

COUNT = 100
MAX_ELEMENTS = 24
MAX_MAGNITUDE = 20.0
MIN_MAGNITUDE = 0.2


def broadcasts(a: Value, b: Value) -> bool:
    return all(m == n or 1 in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False))


def partner(d: Draw, x: Value, earlier: list[Value]) -> Value:
    """A value that broadcasts with `x`: usually an earlier one, sometimes a new input."""
    fitting = [value for value in earlier if value is not x and broadcasts(x, value)]
    if fitting and d.random.random() < 0.8:
        return d.pick(*fitting)
    return d.floats([d.pick(1, size) for size in x.shape[d.pick(0, 1) :]])


def pointwise(d: Draw, x: Value, earlier: list[Value]) -> Value:
    smooth = ("neg", "square", "exp", "expm1", "sin", "cos", "tanh", "erf", "sigmoid", "silu")
    return call(d.pick(*smooth, "softplus", "gelu", "gelu_tanh", "abs", "relu"), x)


def on_positives(d: Draw, x: Value, earlier: list[Value]) -> Value:
    positive = call(d.pick("softplus", "exp", "sigmoid"), x)
    if d.pick(False, True):
        return call(d.pick("sqrt", "rsqrt", "log", "log1p", "reciprocal"), positive)
    other = partner(d, x, earlier)
    return d.pick(call("div", other, positive), call("pow", positive, other))


def combine(d: Draw, x: Value, earlier: list[Value]) -> Value:
    op = d.pick("add", "sub", "mul", "mul", "maximum", "minimum", "atan2")
    return call(op, *d.random.sample([x, partner(d, x, earlier)], 2))


def special(d: Draw, x: Value, earlier: list[Value]) -> Value:
    other = partner(d, x, earlier)
    return d.pick(
        call("where", call(d.pick("lt", "ge"), x, other), call("sin", x), other),
        call("map", x, other, fn="huber"),
        call("map", x, fn=d.pick("logistic", "root_or_square")),
        call("mul", x, call("detach", other)),
        call("clamp", x, min=-0.9, max=1.2),
        call("elu", x, alpha=0.8),
        call("leaky_relu", x, slope=0.1),
        call("powi", x, n=3),
    )


def fold(d: Draw, x: Value, earlier: list[Value]) -> Value:
    axes, keepdims = [d.axis(x.rank)], d.pick(False, True, True)
    op = d.pick("sum", "mean", "prod", "max", "min", "logsumexp", "var", "std", "norm")
    extra = {"var": {"correction": 0}, "std": {"correction": 0}, "norm": {"p": 2}}.get(op, {})
    if x.shape[axes[0]] == 1:
        op, extra = "sum", {}
    return reduce(op, x, axes=axes, keepdims=keepdims, **extra)


def scan(d: Draw, x: Value, earlier: list[Value]) -> Value:
    axis = d.axis(x.rank)
    return d.pick(
        call("cumsum", x, axis=axis),
        call("softmax", x, axis=axis),
        call("log_softmax", x, axis=axis),
        call("sort", x, axis=axis, descending=True),
        call("rms_norm", x, d.floats(x.shape[-1:]), eps=0.1),
        call("layer_norm", x, d.floats(x.shape[-1:]), d.floats(x.shape[-1:]), eps=0.1),
    )


def move(d: Draw, x: Value, earlier: list[Value]) -> Value:
    axis = d.axis(x.rank)
    return d.pick(
        call("permute", x, axes=[*range(1, x.rank), 0]),
        call("reshape", x, shape=x.shape[::-1]),
        call("flip", x, axes=[axis]),
        call("roll", x, shift=1, axis=axis),
        call("unsqueeze", x, axis=axis),
        call("slice", x, axis=axis, start=None, stop=None, step=d.pick(2, -2)),
        call("concat", x, call("cos", x), axis=axis),
        call("take", x, d.indices([x.shape[axis]], x.shape[axis]), axis=axis),
    )


def contract(d: Draw, x: Value, earlier: list[Value]) -> Value:
    matrices = [v for v in earlier if v.rank == 2 and v.shape[1] == x.shape[-1]]
    if matrices:
        return call("matmul", x, call("transpose", d.pick(*matrices), axes=[0, 1]))
    return call("matmul", x, d.floats([x.shape[-1], d.pick(2, 3)]))


Move = Callable[[Draw, Value, list[Value]], Value]
ANY_RANK: tuple[Move, ...] = (
    pointwise,
    pointwise,
    on_positives,
    combine,
    combine,
    combine,
    special,
)
WITH_AN_AXIS: tuple[Move, ...] = (fold, fold, scan, move, move, contract)


def chain(d: Draw) -> Value:
    values = [d.floats(d.shape())]
    for _ in range(d.random.randint(3, 8)):
        x = values[-1]
        values.append(d.pick(*ANY_RANK, *(WITH_AN_AXIS if x.rank else ()))(d, x, values))
    output = combine(d, values[-1], values)
    try:
        program = Program(output)
    except ValueError as too_many_inputs:
        raise Unsuitable from too_many_inputs

    uses = Counter(arg for step in program.steps for arg in step.args)
    tame = all(
        math.prod(v.shape) <= MAX_ELEMENTS and magnitude(v.tensor) <= MAX_MAGNITUDE
        for v in program.steps
    )
    if not tame or max(uses.values()) < 2:
        raise Unsuitable
    # A derivative that has died away would pass whatever the library computed.
    for arrays in answers.run(program, 2).values():
        if magnitude(torch.cat([x.flatten() for x in arrays])) < MIN_MAGNITUDE:
            raise Unsuitable
    return output


def cases() -> Iterator[Json]:
    for n in range(COUNT):
        dtype = "f64" if n % 4 == 3 else "f32"
        yield drawn(f"chain/{n:03}", chain, dtype, LAYOUTS[n % len(LAYOUTS)], n % 3 == 0, n)
