"""The work of each row of `xtask/bench/workloads.txt`, on the same data as the Rust workers."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from bench import layers, models, numerics
from bench.systems import SYSTEMS, Function, System, on_gpu
from bench.table import Shape, Work, Workload, draw, positions


def functions(system: System) -> dict[str, Function | None]:
    def norm(x: Any, weight: Any, bias: Any) -> Any:
        centred = x - x.mean(-1, keepdims=True)
        variance = (centred * centred).mean(-1, keepdims=True)
        return centred / system.sqrt(variance + 1e-5) * weight + bias

    def cell(c: Any, f: Any, i: Any, g: Any, b: Any) -> Any:
        return system.sigmoid(f + b) * c + system.sigmoid(i) * system.tanh(g)

    def chain(x: Any, a: Any, b: Any) -> Any:
        for _ in range(500):
            x = x * a + b
        return x

    def gauss(x: Any, y: Any, b: Any) -> Any:
        return (system.exp(-((x[:, None] - y) ** 2).sum(-1)) * b).sum(1)

    def laplace(x: Any, y: Any, b: Any) -> Any:
        return (system.exp(-system.sqrt(((x[:, None] - y) ** 2).sum(-1))) * b).sum(1)

    return {
        "add": operator.add,
        "sub": operator.sub,
        "add_t": lambda a, b: a.T + b,
        **{f"sum_{axis}": partial(lambda axis, x: x.sum(axis), axis) for axis in range(3)},
        **{f"var_{axis}": partial(system.var, axis=axis) for axis in range(3)},
        "norm": norm,
        "layer_norm": system.layer_norm,
        "softmax": system.softmax,
        "cell": cell,
        "nearest": lambda x, codes: ((x - codes) ** 2).sum(-1).argmin(-1),
        "gauss": gauss,
        "laplace": laplace,
        "matmul": operator.matmul,
        "matmul_t": lambda a, b: a.T @ b.T,
        "chain": chain,
        "conv": system.conv,
        "attend": system.attend,
    }


def mlp(system: System, arguments: Sequence[Any]) -> Work | None:
    """One step of SGD, always from the same weights."""
    grad, loss = system.grad, system.mlp_loss
    if grad is None or loss is None:
        return None

    def step(x: Any, classes: Any, *model: Any) -> Sequence[Any]:
        gradients = grad(lambda *model: loss(x, classes, *model), model)
        return [system.descend(p, g) for p, g in zip(model, gradients, strict=True)]

    *model, x = arguments
    return partial(system.compile(step), x, system.array(np.arange(64) % 10), *model)


def lstm(system: System, arguments: Sequence[Any]) -> Work | None:
    """The gradients of an embedding and an LSTM cell. The last argument gives the sizes."""
    grad, loss = system.grad, system.lstm_loss
    if grad is None or loss is None:
        return None
    *weights, last = arguments
    return partial(
        grad, partial(loss, system.array(positions(last.shape, len(weights[0])))), weights
    )


def minilm(system: System) -> Work | None:
    embed = system.minilm
    if embed is None:
        return None
    square: list[Shape] = [(384, 384), (384,)]
    norm: list[Shape] = [(384,), (384,)]
    layer = [*square * 4, *norm, (1536, 384), (1536,), (384, 1536), (384,), *norm]
    drawn = draw([(30522, 384), (512, 384), (2, 384), *norm, *layer * 6])
    weights = [system.array(x * np.float32(0.08) if x.ndim == 2 else x) for x in drawn]
    tokens = system.array(positions((8, 128), 30522))
    mask = system.array(np.ones((8, 1, 1, 128), bool))
    return lambda: [embed(weights, tokens, mask)]


def prepare(peer: str, workload: Workload) -> Work | None:
    name, kind, work = workload.name, workload.kind, workload.work
    if kind == "models":
        return (models.with_torch if peer == "torch" else models.with_onnx_runtime)(workload)
    system = on_gpu(SYSTEMS[peer]()) if kind == "gpu" else SYSTEMS[peer]()
    if system.special and work not in system.special:
        return None
    if work == "minilm":
        return minilm(system)
    arguments = [system.array(x) for x in draw(workload.shapes)]
    if kind in ("layers", "large"):
        return layers.prepare(workload, arguments)
    if kind == "numerics":
        return numerics.prepare(work, arguments)
    if work == "mlp":
        return mlp(system, arguments)
    if work == "lstm":
        return lstm(system, arguments)
    f, grad = (system.special or functions(system))[work], system.grad
    if f is None:
        return None
    if not name.endswith(".fb") and name != "chain":
        return partial(system.compile(lambda *arguments: [f(*arguments)]), *arguments)
    if grad is None:
        return None

    def gradients(w: Any, *arguments: Any) -> Sequence[Any]:
        return grad(lambda *variables: (f(*variables) * w).sum(), arguments)

    return partial(system.compile(gradients), arguments[-1], *arguments[:-1])
