"""PyTorch's side of `xtask/bench/src/numerics.rs`."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any


def prepare(work: str, arguments: Sequence[Any]) -> Callable[[], Sequence[Any]]:
    torch = importlib.import_module("torch")
    functional, linalg = torch.nn.functional, torch.linalg
    x, *rest = arguments
    size = x.shape[-1]
    if work in ("cholesky", "eigh"):
        x = x @ x.mT / size + torch.eye(size)
    elif work == "solve":
        x = x + torch.eye(size).roll(1, 0) * 3 * size**0.5
    classes = torch.arange(len(x)) % 10

    def residuals(p: Any) -> Any:
        return p[0] * (-p[1] * rest[0]).exp() + p[2] - rest[1]

    def loss(p: Sequence[Any], x: Any, target: Any) -> Any:
        hidden = functional.linear(x, p[0], p[1]).relu()
        return functional.cross_entropy(functional.linear(hidden, p[2], p[3]), target)

    per_sample = torch.func.vmap(torch.func.grad(loss), (None, 0, 0))
    works: dict[str, Callable[[], Sequence[Any]]] = {
        "cholesky": lambda: [linalg.cholesky(x)],
        "eigh": lambda: [linalg.eigh(x)[0]],
        "svd": lambda: [linalg.svd(x, full_matrices=False)[1]],
        "rfft": lambda: [torch.view_as_real(torch.fft.rfft(x))],
        "solve": lambda: [linalg.solve(x, rest[0])],
        "jacobian": lambda: [torch.func.jacfwd(residuals)(x)],
        "per_sample": lambda: per_sample(rest, x, classes),
    }
    return works[work]
