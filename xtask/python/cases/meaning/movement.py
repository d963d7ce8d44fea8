"""Ops that move, repeat or select elements without changing them."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ..encoding import COMPUTED_IN, Shape

Item = int | str | list[int | None]


def slice_axis(
    x: Tensor, axis: int, start: int | None, stop: int | None, step: int | None
) -> Tensor:
    # PyTorch's slices cannot step backwards.
    picked = list(range(x.shape[axis])[start:stop:step])
    return x.index_select(axis, torch.tensor(picked, dtype=torch.int64))


def index(x: Tensor, items: Sequence[Item]) -> Tensor:
    unnamed = x.dim() - sum(not isinstance(item, str) for item in items)
    axis = 0
    for item in items:
        if isinstance(item, int):
            x = x.select(axis, item)
        elif isinstance(item, list):
            x = slice_axis(x, axis, *item)
            axis += 1
        elif item == "new":
            x = x.unsqueeze(axis)
            axis += 1
        else:
            axis += unnamed
    return x


def broadcast_in_dim(x: Tensor, shape: Shape, dims: Shape) -> Tensor:
    padded = x.reshape([*x.shape] + [1] * (len(shape) - x.dim()))
    return padded.movedim(tuple(range(x.dim())), tuple(dims)).expand(tuple(shape))


def pad(x: Tensor, pads: Sequence[Shape], value: float) -> Tensor:
    return functional.pad(x, [n for pair in reversed(pads) for n in pair], value=value)


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    axis %= x.dim()
    picked = x.index_select(axis, indices.long().flatten())
    return picked.reshape([*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])


def swap_channels(x: Tensor, outer: int) -> Tensor:
    """Reads the channels as `outer` runs, and interleaves the runs."""
    return (
        x.reshape(x.shape[0], outer, x.shape[1] // outer, *x.shape[2:])
        .transpose(1, 2)
        .flatten(1, 2)
    )


def space_to_depth(x: Tensor, block: int, format: str, order: str = "block_major") -> Tensor:
    if format == "nhwc":
        return space_to_depth(x.movedim(3, 1), block, "nchw", order).movedim(1, 3)
    deep = torch.pixel_unshuffle(x, block)
    return swap_channels(deep, x.shape[1]) if order == "block_major" else deep


def depth_to_space(x: Tensor, block: int, format: str, order: str = "block_major") -> Tensor:
    if format == "nhwc":
        return depth_to_space(x.movedim(3, 1), block, "nchw", order).movedim(1, 3)
    deep = swap_channels(x, block * block) if order == "block_major" else x
    return torch.pixel_shuffle(deep, block)


OPS: dict[str, Callable[..., Tensor]] = {
    "reshape": lambda x, shape: x.reshape(shape),
    "flatten": lambda x, start, end: x.flatten(start, end),
    "permute": lambda x, axes: x.permute(axes),
    "transpose": lambda x, axes: x.transpose(*axes),
    "flip": lambda x, axes: x.flip(axes),
    "squeeze": lambda x, axis: x.squeeze(axis),
    "unsqueeze": lambda x, axis: x.unsqueeze(axis),
    "broadcast_to": lambda x, shape: x.broadcast_to(shape),
    "broadcast_in_dim": broadcast_in_dim,
    "slice": slice_axis,
    "index": index,
    "split": lambda x, axis, sizes, part: x.split(sizes, axis)[part],
    "chunk": lambda x, axis, parts, part: x.chunk(parts, axis)[part],
    "pad": pad,
    "concat": lambda *args, axis: torch.cat(args, axis),
    "stack": lambda *args, axis: torch.stack(args, axis),
    "tile": lambda x, repeats: x.tile(repeats),
    "roll": lambda x, shift, axis: x.roll(shift, axis),
    "tril": torch.tril,
    "triu": torch.triu,
    "space_to_depth": space_to_depth,
    "depth_to_space": depth_to_space,
    "take": take,
    "gather": lambda x, indices, axis: x.take_along_dim(indices.long(), axis),
    "scatter_add": lambda base, indices, x, axis: base.scatter_add(axis, indices.long(), x),
    "one_hot": lambda x, classes, dtype: functional.one_hot(x.long(), classes).to(
        COMPUTED_IN[dtype]
    ),
}
