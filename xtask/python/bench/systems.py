"""What differs between the peers."""

import importlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

Function = Callable[..., Any]


@dataclass(frozen=True)
class System:
    """A peer's operations. A workload that needs one that is `None` is absent."""

    array: Function
    exp: Function
    tanh: Function
    sqrt: Function
    sigmoid: Function
    var: Function
    layer_norm: Function | None = None
    softmax: Function | None = None
    conv: Function | None = None
    attend: Function | None = None
    minilm: Function | None = None
    mlp_loss: Function | None = None
    lstm_loss: Function | None = None
    descend: Function = lambda parameter, gradient: parameter - 0.1 * gradient
    # The gradient of a function for each of its arguments.
    grad: Callable[[Function, Sequence[Any]], Sequence[Any]] | None = None
    # Compiles a function that gives a list, and makes it wait for its results.
    compile: Callable[[Function], Function] = lambda f: f
    # Workloads in the peer's own terms. A peer that has these has no others.
    special: dict[str, Function] | None = None


def numpy_system() -> System:
    return System(
        array=lambda x: x,
        exp=np.exp,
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

    def lstm_loss(tokens: Any, table: Any, w_ih: Any, w_hh: Any, b_ih: Any, b_hh: Any) -> Any:
        weights, outputs = (w_ih * 0.1, w_hh * 0.1, b_ih, b_hh), []
        state = (torch.zeros(tokens.shape[1], w_hh.shape[1]),) * 2
        # Iterating unbinds, whose gradient takes linear time. Indexing would take quadratic.
        for x in functional.embedding(tokens, table):
            state = torch.lstm_cell(x, state, *weights)
            outputs.append(state[0])
        return torch.stack(outputs).square().mean() * 1000

    def minilm(weights: list[Any], tokens: Any, mask: Any) -> Any:
        def norm(x: Any, p: list[Any]) -> Any:
            return functional.layer_norm(x, (384,), p[0], p[1], 1e-12)

        x = functional.embedding(tokens, weights[0]) + weights[2][0] + weights[1][:128]
        x = norm(x, weights[3:])
        for start in range(5, len(weights), 16):
            p = weights[start:]
            projected = (functional.linear(x, p[k], p[k + 1]) for k in (0, 2, 4))
            heads = (y.view(8, 128, 12, 32).transpose(1, 2) for y in projected)
            context = functional.scaled_dot_product_attention(*heads, mask)
            x = norm(functional.linear(context.transpose(1, 2).flatten(2), p[6], p[7]) + x, p[8:])
            hidden = functional.gelu(functional.linear(x, p[10], p[11]))
            x = norm(functional.linear(hidden, p[12], p[13]) + x, p[14:])
        return functional.normalize(x.sum(1))

    return System(
        array=lambda x: torch.from_numpy(x).clone(),
        exp=torch.exp,
        tanh=torch.tanh,
        sqrt=torch.sqrt,
        sigmoid=torch.sigmoid,
        var=lambda x, axis: x.var(axis, correction=0),
        layer_norm=lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
        softmax=lambda x: x.softmax(-1),
        minilm=torch.inference_mode()(minilm),
        conv=lambda x, weight: functional.conv2d(x, weight, padding=1),
        attend=functional.scaled_dot_product_attention,
        mlp_loss=mlp_loss,
        lstm_loss=lstm_loss,
        descend=lambda parameter, gradient: parameter.sub(gradient, alpha=0.1),
        grad=grad,
    )


def torch_compile_system() -> System:
    torch = importlib.import_module("torch")
    return replace(
        torch_system(),
        # This form of the gradient compiles into one graph with the forward pass.
        grad=lambda f, arguments: torch.func.grad(f, tuple(range(len(arguments))))(*arguments),
        compile=lambda f: torch.compile(f, fullgraph=True, dynamic=False),
    )


def jax_system() -> System:
    # XLA sizes its pools by the cores that it may use.
    if hasattr(os, "sched_setaffinity"):
        threads = int(os.environ["OMP_NUM_THREADS"])
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    jax = importlib.import_module("jax")

    def mlp_loss(x: Any, classes: Any, w1: Any, b1: Any, w2: Any, b2: Any) -> Any:
        scores = jax.nn.log_softmax(jax.nn.relu(x @ w1.T + b1) @ w2.T + b2)
        return -jax.numpy.take_along_axis(scores, classes[:, None], 1).mean()

    def compiled(f: Function) -> Function:
        fast = jax.jit(f)
        return lambda *arguments: jax.block_until_ready(fast(*arguments))

    return System(
        array=jax.numpy.asarray,
        exp=jax.numpy.exp,
        tanh=jax.numpy.tanh,
        sqrt=jax.numpy.sqrt,
        sigmoid=jax.nn.sigmoid,
        var=jax.numpy.var,
        layer_norm=lambda x, weight, bias: jax.nn.standardize(x, epsilon=1e-5) * weight + bias,
        softmax=jax.nn.softmax,
        mlp_loss=mlp_loss,
        grad=lambda f, arguments: jax.grad(f, tuple(range(len(arguments))))(*arguments),
        compile=compiled,
    )


def keops_system() -> System:
    lazy = importlib.import_module("pykeops.torch").LazyTensor

    def distances(x: Any, y: Any) -> Any:
        return lazy(x[:, None]).sqdist(lazy(y[None]))

    def weighted(kernel: Any, b: Any) -> Any:
        return (kernel * lazy(b[None, :, None])).sum(1)[:, 0]

    return replace(
        torch_system(),
        special={
            "nearest": lambda x, codes: lazy(x).sqdist(lazy(codes)).argmin(2)[..., 0],
            "gauss": lambda x, y, b: weighted((-distances(x, y)).exp(), b),
            "laplace": lambda x, y, b: weighted((-distances(x, y).sqrt()).exp(), b),
        },
    )


def on_gpu(system: System) -> System:
    """One of PyTorch's systems on its accelerator, with no TF32. It fails if there is none."""
    torch = importlib.import_module("torch")
    device = torch.accelerator.current_accelerator(check_available=True)
    if device is None:
        raise SystemExit("PyTorch finds no GPU")
    torch.backends.fp32_precision = "ieee"
    torch.backends.cudnn.conv.fp32_precision = "ieee"

    def compiled(f: Function) -> Function:
        fast = system.compile(f)

        def waiting(*arguments: Any) -> Any:
            results = fast(*arguments)
            torch.accelerator.synchronize()
            return results

        return waiting

    return replace(system, array=lambda x: torch.from_numpy(x).to(device), compile=compiled)


SYSTEMS: dict[str, Callable[[], System]] = {
    "numpy": numpy_system,
    "torch": torch_system,
    "torch-compile": torch_compile_system,
    "jax": jax_system,
    "keops": keops_system,
}
