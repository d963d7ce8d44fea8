"""PyTorch's side of `xtask/bench/src/layers.rs`."""

import importlib
from collections.abc import Sequence
from functools import partial
from typing import Any

from bench.systems import Function
from bench.table import Work, Workload


def functions(torch: Any) -> dict[str, Function]:
    """Each takes the arguments of a row, and then its numbers."""
    f = torch.nn.functional

    def convolve(kernel: Function, x: Any, w: Any, stride: int, padding: int, groups: int) -> Any:
        return kernel(x, w, stride=stride, padding=padding, groups=groups)

    def batch_norm(x: Any, weight: Any, bias: Any) -> Any:
        mean, variance = torch.zeros(len(bias)), torch.ones(len(bias))
        return f.batch_norm(x, mean, variance, weight, bias, training=True)

    def indices(count: int, limit: int) -> Any:
        return torch.arange(count) * 7919 % limit

    def lstm(x: Any, input_weight: Any, hidden_weight: Any) -> Any:
        state = (torch.zeros(1, x.shape[1], hidden_weight.shape[1]),) * 2
        # No biases, one layer, no dropout, training, one direction, and the steps first.
        settings = (False, 1, 0.0, True, False, False)
        return torch.lstm(x, state, [input_weight * 0.1, hidden_weight * 0.1], *settings)[0][-1]

    return {
        "conv2d": partial(convolve, f.conv2d),
        "conv1d": partial(convolve, f.conv1d),
        "convt2d": lambda x, w, stride, padding: f.conv_transpose2d(x, w, None, stride, padding),
        "maxpool": f.max_pool2d,
        "avgpool": partial(f.avg_pool2d, count_include_pad=False),
        "batchnorm": batch_norm,
        "linear": f.linear,
        "ffn": lambda x, weight, bias: f.gelu(f.linear(x, weight, bias)),
        "attention": f.scaled_dot_product_attention,
        "causal": partial(f.scaled_dot_product_attention, is_causal=True),
        "embed": lambda table, count: f.embedding(indices(count, len(table)), table),
        "entropy": lambda x: f.cross_entropy(x, indices(*x.shape)),
        "rms": lambda x, weight: f.rms_norm(x, weight.shape, weight, 1e-5),
        "lstm": lstm,
        "gelu": f.gelu,
        "sincos": lambda x: (x * 20).sin() + (x * 20).cos(),
        "pow": lambda x: x.abs().pow(1.7),
        "sort": lambda x: x.sort(-1).values,
        "topk": lambda x, count: x.topk(count).values,
        "cumsum": lambda x: x.cumsum(-1),
        "concat": lambda a, b, axis: torch.cat((a, b), axis),
        "nhwc": lambda x: x.permute(0, 2, 3, 1).contiguous(),
        "cdist": torch.cdist,
        "logsumexp": lambda x: x.logsumexp(-1),
        "matmul": torch.matmul,
        "matmul64": torch.matmul,
        "normal": torch.randn,
        "dropout": lambda x: f.dropout(x, 0.1),
    }


def prepare(workload: Workload, arguments: Sequence[Any]) -> Work:
    torch = importlib.import_module("torch")
    if workload.work == "adam":
        weights, weights.grad = arguments
        adam = torch.optim.Adam([weights], 1e-6, fused=True)

        def step() -> Sequence[Any]:
            adam.step()
            return [weights]

        return step
    if workload.work == "matmul64":
        arguments = [x.double() for x in arguments]
    f, numbers = functions(torch)[workload.work], workload.numbers
    if not workload.name.endswith(".fb"):
        return lambda: [f(*arguments, *numbers)]
    variables, w = [x.requires_grad_() for x in arguments[:-1]], arguments[-1]
    return lambda: torch.autograd.grad((f(*variables, *numbers) * w).sum(), variables)
