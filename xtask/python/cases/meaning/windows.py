"""Convolutions and pools."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ..encoding import Shape
from .movement import pad

Padding = str | Sequence[int | list[int]]


def pairs(padding: Padding, x: Tensor, spans: Shape, stride: Shape) -> list[list[int]]:
    """Any form of `padding` as `[before, after]` for each spatial axis."""
    if not isinstance(padding, str):
        return [[p, p] if isinstance(p, int) else p for p in padding]
    totals = [
        max(0, (math.ceil(size / step) - 1) * step + span - size)
        for size, span, step in zip(x.shape[2:], spans, stride, strict=True)
    ]
    return [[total // 2, total - total // 2] for total in totals]


def conv(
    x: Tensor, w: Tensor, stride: Shape, padding: Padding, dilation: Shape, groups: int
) -> Tensor:
    spans = [(size - 1) * gap + 1 for size, gap in zip(w.shape[2:], dilation, strict=True)]
    padded = pad(x, pairs(padding, x, spans, stride), 0.0)
    op = torch.conv1d if len(stride) == 1 else torch.conv2d
    return op(padded, w, stride=stride, dilation=dilation, groups=groups)


def max_pool(x: Tensor, window: list[int], stride: list[int], padding: Padding) -> Tensor:
    # PyTorch pads only evenly, and by at most half a window. The clamp lets a real -inf beat the
    # padding that is added here instead.
    pads = pairs(padding, x, window, stride)
    ranks = pad(x.detach().clamp(min=torch.finfo(x.dtype).min), pads, -math.inf)
    op = functional.max_pool1d if len(window) == 1 else functional.max_pool2d
    winners = op(ranks, window, stride, return_indices=True)[1]
    return pad(x, pads, 0.0).flatten(2).gather(2, winners.flatten(2)).reshape(winners.shape)


def avg_pool(x: Tensor, window: list[int], stride: list[int], padding: Padding) -> Tensor:
    pads = pairs(padding, x, window, stride)
    op = functional.avg_pool1d if len(window) == 1 else functional.avg_pool2d
    real_share = op(pad(torch.ones_like(x), pads, 0.0), window, stride)
    return torch.div(op(pad(x, pads, 0.0), window, stride), real_share)


OPS: dict[str, Callable[..., Tensor]] = {
    "conv1d": conv,
    "conv2d": conv,
    "conv_transpose1d": torch.conv_transpose1d,
    "conv_transpose2d": torch.conv_transpose2d,
    "max_pool1d": max_pool,
    "max_pool2d": max_pool,
    "avg_pool1d": avg_pool,
    "avg_pool2d": avg_pool,
}
