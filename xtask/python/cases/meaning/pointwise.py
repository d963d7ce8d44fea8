"""Ops that work on one element at a time."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from ..encoding import COMPUTED_IN


def div(a: Tensor, b: Tensor) -> Tensor:
    if a.is_floating_point():
        return a / b
    # MIN / -1 traps in the processor; negation wraps.
    minus_one = b.long() == -1
    return torch.where(minus_one, -a, a.div(b.masked_fill(minus_one, 1), rounding_mode="trunc"))


def clamp(x: Tensor, min: float | None, max: float | None) -> Tensor:
    clamped = x.clamp(min, max)
    for bound in (min, max):
        if bound is not None:
            clamped = torch.where(x == bound, x.detach(), clamped)
    return clamped


def root_or_square(x: Tensor) -> Tensor:
    # The root never sees the other branch's elements, whose NaN would leak into the gradient.
    return torch.where(x > 0, x.masked_fill(x <= 0, 1.0).sqrt(), x.square())


def newton_sqrt(a: Tensor) -> Tensor:
    root = torch.ones_like(a)
    for _ in range(8):
        root = (root + a / root) / 2
    return root


def cell(c: Tensor, f: Tensor, i: Tensor, g: Tensor, flush: Tensor, update: Tensor) -> Tensor:
    fresh = i.sigmoid() * g.tanh()
    return torch.where(flush > 0, fresh, torch.where(update > 0, f.sigmoid() * c + fresh, c))


USER_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "logistic": torch.sigmoid,
    "huber": lambda a, b: functional.huber_loss(a - b, torch.zeros_like(a - b), reduction="none"),
    "root_or_square": root_or_square,
    "newton_sqrt": newton_sqrt,
    "cell": cell,
}

SAME_IN_PYTORCH = (
    *("neg", "abs", "sign", "sqrt", "rsqrt", "square", "reciprocal", "exp", "expm1", "log"),
    *("log1p", "sin", "cos", "tanh", "erf", "sigmoid", "relu", "floor", "ceil", "round"),
    *("add", "sub", "mul", "pow", "maximum", "minimum", "atan2", "isnan", "isfinite", "where"),
    *("eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or", "logical_not", "detach"),
)

OPS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in SAME_IN_PYTORCH},
    "div": div,
    "clamp": clamp,
    "silu": functional.silu,
    # At its default threshold of 20, PyTorch's shortcut is off by more than the f64 tolerance.
    "softplus": lambda x: functional.softplus(x, threshold=50),
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "leaky_relu": lambda x, slope: functional.leaky_relu(x, slope),
    "elu": functional.elu,
    "powi": lambda x, n: torch.pow(x, n),
    "cast": lambda x, dtype: x.to(COMPUTED_IN[dtype]),
    "map": lambda *args, fn: USER_FUNCTIONS[fn](*args),
}
