"""Small PyTorch models, as its two exporters write them, with its results and gradients."""

from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional


class Net(nn.Module):  # type: ignore[misc, unused-ignore]
    """Some named layers, and a function of them and the input."""

    def __init__(self, function: Callable[[Any, Tensor], Tensor], **layers: nn.Module) -> None:
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x: Tensor) -> Tensor:
        return self.function(self, x)


def classifier() -> nn.Module:
    first = [nn.Conv2d(1, 6, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    second = [nn.Conv2d(6, 8, 3, stride=2, padding=1), nn.Hardswish(), nn.Flatten()]
    return nn.Sequential(
        OrderedDict(features=nn.Sequential(*first, *second), head=nn.Linear(32, 4))
    )


def transformer() -> nn.Module:
    def forward(net: Any, x: Tensor) -> Tensor:
        q, k, v = net.qkv(net.norm(x)).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        seen = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        y: Tensor = x + functional.gelu(net.out(seen.transpose(1, 2).flatten(2)))
        return y

    return Net(forward, norm=nn.LayerNorm(8), qkv=nn.Linear(8, 24), out=nn.Linear(8, 8))


def recurrent() -> nn.Module:
    lstm = nn.LSTM(3, 4, bidirectional=True, batch_first=True)
    gru = nn.GRU(8, 3, batch_first=True)
    return Net(lambda net, x: net.gru(net.lstm(x)[0])[0], lstm=lstm, gru=gru)


def decoder() -> nn.Module:
    def forward(net: Any, x: Tensor) -> Tensor:
        small = functional.avg_pool2d(net.norm(net.down(x)), 3, 2, 1, ceil_mode=True)
        wide = functional.interpolate(net.up(net.prelu(small)), (7, 6), mode="bilinear")
        return wide * functional.interpolate(x, scale_factor=1.2)[..., :7, :6].sigmoid()

    down, up = (
        nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect"),
        nn.ConvTranspose2d(4, 2, 3, 2, 1, 1, 2),
    )
    return Net(forward, down=down, norm=nn.GroupNorm(2, 4), prelu=nn.PReLU(4), up=up)


def save(path: Path, model: nn.Module, shape: list[int], **options: Any) -> None:
    """Beside the model go `x`, `y`, `w`, and the gradients of `sum(y * w)`: `dx`, and `d.NAME`."""
    example = torch.randn(shape)
    names: dict[str, Any] = {"input_names": ["x"], "output_names": ["y"], "verbose": False}
    torch.onnx.export(model.eval(), (example,), path, **names, **options)
    # The notes on each node hold the paths of the Python sources.
    written = onnx.load(path, load_external_data=False)
    for node in written.graph.node:
        del node.metadata_props[:]
    onnx.save(written, path)

    sizes = written.graph.input[0].type.tensor_type.shape.dim
    x = torch.randn([size.dim_value or 5 + axis for axis, size in enumerate(sizes)])
    y = model(x.requires_grad_())
    w = torch.randn(y.shape)
    y.backward(w)
    kept = {it.name for it in written.graph.initializer}
    arrays = {"x": x, "y": y, "w": w, "dx": x.grad}
    arrays |= {f"d.{name}": it.grad for name, it in model.named_parameters() if name in kept}
    plain: dict[str, Any] = {name: it.detach().numpy() for name, it in arrays.items()}
    np.savez(path.with_suffix(".npz"), **plain)


def write(folder: Path) -> None:
    torch.manual_seed(0)
    old: dict[str, Any] = {"dynamo": False, "opset_version": 17}
    batch = {"x": {0: "batch"}, "y": {0: "batch"}}
    save(folder / "classifier.onnx", classifier(), [2, 1, 8, 8], dynamic_axes=batch, **old)
    save(
        folder / "transformer.onnx",
        transformer(),
        [2, 3, 8],
        dynamic_shapes=[{0: "batch", 1: "length"}],
    )
    save(folder / "boards/recurrent.onnx", recurrent(), [1, 12, 3], **old)
    save(folder / "boards/decoder.onnx", decoder(), [1, 2, 6, 6], external_data=False)
