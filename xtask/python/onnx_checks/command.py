"""Runs a model through `keepdim run`."""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, Any]


class Refused(Exception):
    """The command gave an error message and the status 1."""


def run(program: Path, model: Path | bytes, inputs: Arrays) -> Arrays:
    with tempfile.TemporaryDirectory() as name:
        source, result = Path(name, "in.npz"), Path(name, "out.npz")
        np.savez(source, **inputs)
        path = model if isinstance(model, Path) else Path(name, "model.onnx")
        if isinstance(model, bytes):
            path.write_bytes(model)
        words = [program, "run", path, "--input", source, "--output", result]
        done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=120)
        if done.returncode == 1 and done.stderr.startswith("error: "):
            raise Refused(done.stderr)
        if done.returncode:
            raise RuntimeError(f"the command crashed: {done.stderr}")
        return dict(np.load(result))
