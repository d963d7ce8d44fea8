"""What each op means, as a PyTorch function called with the step's arguments and attributes.

PyTorch's own op is used wherever there is one. Where its rule at an edge is not keepdim's, a mask
around the op changes that point alone.
"""

from collections.abc import Callable

from torch import Tensor

from . import movement, numerics, pointwise, products, reductions, windows

OPS: dict[str, Callable[..., Tensor]] = (
    pointwise.OPS | reductions.OPS | movement.OPS | products.OPS | windows.OPS | numerics.OPS
)
