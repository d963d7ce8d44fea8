"""A small network as ONNX Runtime quantises it, in each of its two formats."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx.numpy_helper import to_array
from onnx.reference import ReferenceEvaluator
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static
from torch import nn

FORMATS = {"qdq": QuantFormat.QDQ, "qlinear": QuantFormat.QOperator}


class Samples:
    """What ONNX Runtime reads its calibration samples from."""

    def __init__(self, x: torch.Tensor) -> None:
        self.rest = iter(x.split(1))

    def get_next(self) -> dict[str, object] | None:
        return next(({"x": sample.numpy()} for sample in self.rest), None)


def write(folder: Path) -> None:
    """Beside each model go `x`, `y`, and the `scale` of `y`."""
    torch.manual_seed(0)
    first, second = nn.Conv2d(2, 6, 3, padding=1), nn.Conv2d(6, 6, 3, groups=6)
    model = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), nn.Conv2d(6, 4, 1)).eval()
    x = torch.randn(8, 2, 5, 6)
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch) / "float.onnx"
        torch.onnx.export(model, (x[:1],), source, dynamo=False, input_names=["x"])
        for name, form in FORMATS.items():
            path = folder / f"{name}.onnx"
            activations = QuantType.QUInt8 if name == "qlinear" else QuantType.QInt8
            quantize_static(
                source, path, Samples(x), form, per_channel=True, activation_type=activations
            )
            # On some processors, the products of ONNX Runtime's own kernels saturate at 16 bits.
            runtime = ReferenceEvaluator(str(path))
            y = np.concatenate([runtime.run(None, {"x": it.numpy()})[0] for it in x.split(1)])
            graph = onnx.load(path).graph
            scale = next(it for it in graph.initializer if it.name == graph.node[-1].input[1])
            np.savez(path.with_suffix(".npz"), x=x.numpy(), y=y, scale=to_array(scale))
