"""Matrix products and their generalisations."""

from collections.abc import Callable

import torch
from torch import Tensor

OPS: dict[str, Callable[..., Tensor]] = {
    "matmul": torch.matmul,
    "tensordot": lambda a, b, axes: torch.tensordot(a, b, axes),
    "einsum": lambda *args, spec: torch.einsum(spec, *args),
}
