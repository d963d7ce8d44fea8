"""Ops that combine or order the elements along some axes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..encoding import Shape


def over_axes(
    rows: Callable[..., Tensor], *args: Tensor, axes: Shape | None, keepdims: bool, **extra: Any
) -> Tensor:
    """Merges `axes` of the broadcast `args` into one last axis, which `rows` reduces.

    PyTorch reads an empty list of axes as all of them, and `prod` takes only one.
    """
    shape = np.broadcast_shapes(*(x.shape for x in args))
    every = range(len(shape))
    gone = sorted(every if axes is None else (every[axis] for axis in axes))
    kept = [axis for axis in every if axis not in gone]
    merged = [x.expand(shape).permute(kept + gone).unsqueeze(-1).flatten(len(kept)) for x in args]
    result = rows(*merged, **extra)
    return result.reshape([1 if a in gone else shape[a] for a in every]) if keepdims else result


def zero_where(flat: Tensor, rows: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`rows(x)`, but a constant 0, to every order, in the rows that `flat` marks."""
    harmless = torch.arange(1, x.shape[-1] + 1, dtype=x.dtype)
    return rows(torch.where(flat.unsqueeze(-1), harmless, x)).masked_fill(flat, 0.0)


def norm(x: Tensor, p: float | str) -> Tensor:
    return zero_where((x == 0).all(-1), lambda y: torch.linalg.vector_norm(y, float(p), -1), x)


def std(x: Tensor, correction: int) -> Tensor:
    if x.shape[-1] == 1:
        return x.var(-1, correction=correction)
    return zero_where((x == x[..., :1]).all(-1), lambda y: y.std(-1, correction=correction), x)


def cdist(a: Tensor, b: Tensor, p: float | str) -> Tensor:
    # torch.cdist has no second derivative.
    return norm(a.unsqueeze(-2) - b.unsqueeze(-3), p)


def ranked(x: Tensor, k: int, axis: int, largest: bool) -> Tensor:
    # torch.topk does not say which of two equal elements it picks.
    return x.argsort(dim=axis, descending=largest, stable=True).narrow(axis, 0, k)


METRICS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "euclidean": lambda a, b: norm(a - b, 2),
    "squared_euclidean": lambda a, b: (a - b).square().sum(-1),
    "manhattan": lambda a, b: (a - b).abs().sum(-1),
    "cosine": lambda a, b: 1 - torch.cosine_similarity(a, b, -1),
    "cosine_similarity": lambda a, b: torch.cosine_similarity(a, b, -1),
    "dot": lambda a, b: (a * b).sum(-1),
    "hamming": lambda a, b: (a != b).sum(-1).to(a.dtype),
    "jaccard": lambda a, b: 1 - a.minimum(b).sum(-1) / a.maximum(b).sum(-1),
}

ROWS: dict[str, Callable[..., Tensor]] = {
    "sum": lambda x: x.sum(-1).to(x.dtype),
    "prod": lambda x: x.prod(-1).to(x.dtype),
    "mean": lambda x: x.mean(-1),
    "max": lambda x: x.amax(-1),
    "min": lambda x: x.amin(-1),
    "logsumexp": lambda x: x.logsumexp(-1),
    "any": lambda x: x.any(-1),
    "all": lambda x: x.all(-1),
    "var": lambda x, correction: x.var(-1, correction=correction),
    "std": std,
    "norm": norm,
    "distance": lambda a, b, metric: METRICS[metric](a, b),
}

OPS: dict[str, Callable[..., Tensor]] = {
    **{name: partial(over_axes, rows) for name, rows in ROWS.items()},
    "cdist": cdist,
    "allclose": lambda a, b, rtol, atol: torch.isclose(a, b, rtol, atol).all(),
    "argmax": lambda x, axis, keepdims: x.argmax(axis, keepdims),
    "argmin": lambda x, axis, keepdims: x.argmin(axis, keepdims),
    "argtopk": ranked,
    "topk": lambda x, k, axis, largest: x.gather(axis, ranked(x, k, axis, largest)),
    "sort": lambda x, axis, descending: x.sort(dim=axis, descending=descending, stable=True)[0],
    "argsort": lambda x, axis, descending: x.argsort(dim=axis, descending=descending, stable=True),
    "cumsum": lambda x, axis: x.cumsum(axis).to(x.dtype),
    "softmax": lambda x, axis: x.softmax(axis),
    "log_softmax": lambda x, axis: x.log_softmax(axis),
    "layer_norm": lambda x, w, b, eps: functional.layer_norm(x, x.shape[-1:], eps=eps) * w + b,
    "rms_norm": lambda x, w, eps: functional.rms_norm(x, x.shape[-1:], w, eps),
    "cross_entropy": lambda logits, classes: functional.cross_entropy(logits, classes.long()),
}
