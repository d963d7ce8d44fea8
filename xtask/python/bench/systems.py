"""What differs between the peers."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Function = Callable[..., Any]


@dataclass(frozen=True)
class System:
    """A peer's operations. A workload that needs one that is `None` is absent."""

    array: Function
    tanh: Function
    sqrt: Function
    sigmoid: Function
    var: Function
    layer_norm: Function | None = None
    conv: Function | None = None
    mlp_loss: Function | None = None
    # The gradient of a function for each of its arguments.
    grad: Callable[[Function, Sequence[Any]], Sequence[Any]] | None = None


def numpy_system() -> System:
    return System(
        array=lambda x: x,
        tanh=np.tanh,
        sqrt=np.sqrt,
        sigmoid=lambda x: 1 / (1 + np.exp(-x)),
        var=np.var,
    )


def torch_system() -> System:
    torch = importlib.import_module("torch")
    functional = torch.nn.functional

    def grad(f: Function, arguments: Sequence[Any]) -> Any:
        variables = [argument.detach().requires_grad_() for argument in arguments]
        return torch.autograd.grad(f(*variables), variables)

    def mlp_loss(x: Any, classes: Any, w1: Any, b1: Any, w2: Any, b2: Any) -> Any:
        hidden = functional.linear(x, w1, b1).relu()
        return functional.cross_entropy(functional.linear(hidden, w2, b2), classes)

    return System(
        array=lambda x: torch.from_numpy(x).clone(),
        tanh=torch.tanh,
        sqrt=torch.sqrt,
        sigmoid=torch.sigmoid,
        var=lambda x, axis: x.var(axis, correction=0),
        layer_norm=lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
        conv=lambda x, weight: functional.conv2d(x, weight, padding=1),
        mlp_loss=mlp_loss,
        grad=grad,
    )


SYSTEMS: dict[str, Callable[[], System]] = {"numpy": numpy_system, "torch": torch_system}
