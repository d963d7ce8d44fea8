"""`python -m onnx_checks.published PROGRAM FOLDER` compares full-size models with ONNX Runtime.

Those from torchvision have drawn weights. MiniLM is downloaded.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from huggingface_hub import hf_hub_download

from networks import vision

from .command import Arrays, run

TOLERANCE = 1e-4


def models(folder: Path) -> Iterator[tuple[Path, Arrays]]:
    torch.manual_seed(0)
    images = torch.randn(2, 3, 224, 224)
    for name in ("resnet18", "mobilenet_v3_small", "mobilenet_v3_large"):
        path = folder / f"{name}.onnx"
        torch.onnx.export(vision(name), (images,), path, input_names=["x"], verbose=False)
        yield path, {"x": images.numpy()}
    tokens = np.random.default_rng(0).integers(1000, 30000, (3, 128))
    mask = (np.arange(128) < np.array([[128], [40], [7]])).astype(np.int64)
    inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * tokens}
    yield Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")), inputs


def main() -> None:
    program, folder = map(Path, sys.argv[1:])
    folder.mkdir(parents=True, exist_ok=True)
    for path, inputs in models(folder):
        session = onnxruntime.InferenceSession(path)
        name = session.get_outputs()[0].name
        found, [expected] = run(program, path, inputs)[name], session.run([name], inputs)
        gap, largest = np.abs(found - expected).max(), np.abs(expected).max()
        print(f"{path.name}: within {gap:.1e} of ONNX Runtime, whose largest is {largest:.2f}")
        np.testing.assert_allclose(found, expected, 0, TOLERANCE * min(1, largest), strict=True)


if __name__ == "__main__":
    main()
