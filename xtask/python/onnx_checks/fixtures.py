"""`python -m onnx_checks.fixtures OUT_FOLDER` writes the ONNX models of the Rust tests.

Beside `MODEL.onnx` is `MODEL.npz`, with its input `x` and its output `y`. Those in `boards` also
run on the emulated boards, and those in `bad` have no results.
"""

import sys
from pathlib import Path

from . import exported, quantized, written

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for name in ("bad", "boards"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    written.write(folder)
    exported.write(folder)
    quantized.write(folder)
