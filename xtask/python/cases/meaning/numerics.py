"""Linear algebra, Fourier transforms, updates, resizing and layers."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, linalg
from torch.nn import functional

from ..encoding import Shape
from .movement import OPS as MOVEMENT


# PyTorch's trigamma is good to only 5e-10 near 1, so these two first move their argument up by 20.
def lgamma(x: Tensor) -> Tensor:
    return (x + 20).lgamma() - (x.unsqueeze(-1) + torch.arange(20)).abs().log().sum(-1)


def digamma(x: Tensor) -> Tensor:
    return (x + 20).digamma() - (x.unsqueeze(-1) + torch.arange(20)).reciprocal().sum(-1)


def qr(a: Tensor) -> tuple[Tensor, Tensor]:
    """The factors, with a positive diagonal in the second."""
    q, r = linalg.qr(a)
    signs = r.diagonal(0, -2, -1).sign()
    return q * signs.unsqueeze(-2), r * signs.unsqueeze(-1)


def polar(a: Tensor) -> Any:
    u, _, vt = linalg.svd(a, full_matrices=False)
    return u @ vt


def solve(a: Tensor, b: Tensor) -> Any:
    # PyTorch would take some matrices for stacks of vectors, unless the ranks are equal.
    return linalg.solve(a, b if b.ndim == 1 else b.reshape((1,) * (a.ndim - b.ndim) + b.shape))


def fft(x: Tensor, inverse: bool) -> Tensor:
    transform = torch.fft.ifft if inverse else torch.fft.fft
    return torch.view_as_real(transform(torch.complex(x[..., 0], x[..., 1])))


def rfft(x: Tensor) -> Tensor:
    return torch.view_as_real(torch.fft.rfft(x))


def overwritten(x: Tensor, values: Tensor, view: Callable[[Tensor], Tensor]) -> Tensor:
    """`x`, with `values` in place of what `view` picks."""
    places = view(torch.arange(x.numel()).reshape(x.shape))
    flat = x.flatten().index_put((places.flatten(),), values.expand(places.shape).flatten())
    return flat.reshape(x.shape)


def stretched(x: Tensor, indices: Tensor, values: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    shape = list(x.shape)
    shape[axis] = indices.shape[axis]
    return indices.long().expand(shape), values.expand(shape)


def scatter(x: Tensor, indices: Tensor, values: Tensor, axis: int) -> Tensor:
    # One position at a time, since PyTorch leaves the order of repeated indices open.
    indices, values = stretched(x, indices, values, axis)
    for index, value in zip(indices.split(1, axis), values.split(1, axis), strict=True):
        x = x.scatter(axis, index, value)
    return x


def scatter_max(x: Tensor, indices: Tensor, values: Tensor, axis: int) -> Tensor:
    return x.scatter_reduce(axis, *stretched(x, indices, values, axis), "amax")


def searchsorted(rows: Tensor, values: Tensor, right: bool) -> Tensor:
    return torch.searchsorted(rows.contiguous(), values.contiguous(), right=right)


def interpolate(x: Tensor, size: list[int], mode: str, align_corners: bool) -> Any:
    return functional.interpolate(x, size, mode=mode, align_corners=align_corners or None)


def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, *, causal: bool) -> Any:
    # PyTorch takes a mask or causality, and not both.
    hidden = torch.full((q.shape[-2], k.shape[-2]), -torch.inf if causal else 0.0).triu(1).double()
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        added = hidden if mask is None else hidden + mask
        return functional.scaled_dot_product_attention(q, k, v, added, enable_gqa=True)


def recurrent(kind: Any) -> Callable[..., Tensor]:
    def run(x: Tensor, *weights: Tensor) -> Any:
        names = ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")
        module = kind(x.shape[-1], weights[1].shape[1]).double()
        return torch.func.functional_call(module, dict(zip(names, weights, strict=True)), x)[0]

    return run


def nested_scan(xs: Tensor, first: Tensor, gain: Tensor) -> Tensor:
    a, b, levels = first, -first, []
    for rows in xs:
        for x in rows:
            levels.append(a)
            a = (a * gain + x).tanh()
        a, b = b, a
    return torch.stack(levels).reshape(xs.shape) + a * b


def cross_entropy(reduction: str) -> Callable[..., Tensor]:
    def run(x: Tensor, y: Tensor, weights: Tensor, ignore: int | None, smoothing: float) -> Tensor:
        y = y if y.is_floating_point() else y.long()
        return functional.cross_entropy(
            x, y, weights, None, -100 if ignore is None else ignore, None, reduction, smoothing
        )

    return run


def pad_edges(x: Tensor, pads: Sequence[Shape], mode: str) -> Tensor:
    return functional.pad(x, [*pads[1], *pads[0]], mode)


SAME_IN_PYTORCH = (
    *("tan", "asin", "acos", "atan", "sinh", "cosh", "log2", "log10"),
    *("remainder", "logical_xor"),
)

OPS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in SAME_IN_PYTORCH},
    **{name: getattr(linalg, name) for name in ("cholesky", "inv", "det", "eigvalsh", "svdvals")},
    "lgamma": lgamma,
    "digamma": digamma,
    "diagonal": lambda a, offset: a.diagonal(offset, -2, -1),
    "logabsdet": lambda a: linalg.slogdet(a)[1],
    "det_sign": lambda a: linalg.slogdet(a)[0].detach(),
    "qr_q": lambda a: qr(a)[0],
    "qr_r": lambda a: qr(a)[1],
    "eigvecsh_squared": lambda a: linalg.eigh(a)[1].square(),
    "polar": polar,
    "solve": solve,
    "lstsq": lambda a, b: linalg.pinv(a) @ b,
    "cholesky_solve": lambda lower, b: torch.cholesky_solve(b, lower.tril()),
    "solve_triangular": lambda a, b, lower: linalg.solve_triangular(a, b, upper=not lower),
    "fft": fft,
    "rfft": rfft,
    "irfft": lambda x, n: torch.fft.irfft(torch.complex(x[..., 0], x[..., 1]), n),
    "stft": lambda x, window, hop: rfft(x.unfold(-1, len(window), hop) * window),
    "set_slice": lambda x, values, **part: overwritten(
        x, values, lambda places: MOVEMENT["slice"](places, **part)
    ),
    "set": lambda x, values, items: overwritten(
        x, values, lambda places: MOVEMENT["index"](places, items)
    ),
    "scatter": scatter,
    "scatter_max": scatter_max,
    "cumprod": lambda x, axis: x.cumprod(axis, dtype=x.dtype),
    "unbind": lambda x, axis, part: x.unbind(axis)[part],
    "searchsorted": searchsorted,
    "interpolate": interpolate,
    "adaptive_avg_pool2d": lambda x, size: functional.adaptive_avg_pool2d(x, size),
    "adaptive_max_pool2d": lambda x, size: functional.adaptive_max_pool2d(x, size),
    "pad_edges": pad_edges,
    "conv3d": torch.conv3d,
    "ceil_max_pool2d": lambda x, window, stride, padding: functional.max_pool2d(
        x, window, stride, padding, ceil_mode=True
    ),
    "ceil_avg_pool2d": lambda x, window, stride, padding: functional.avg_pool2d(
        x, window, stride, padding, ceil_mode=True, count_include_pad=False
    ),
    "group_norm": lambda x, w, b, groups, eps: functional.group_norm(x, groups, w, b, eps),
    "attention": attention,
    "lstm": recurrent(torch.nn.LSTM),
    "gru": recurrent(torch.nn.GRU),
    "nested_scan": nested_scan,
    "cross_entropy_with": cross_entropy("mean"),
    "cross_entropy_each": cross_entropy("none"),
}
