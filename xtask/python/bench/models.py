"""The whole models. `python -m bench.models NAME FILE` exports one to ONNX."""

import importlib
import os
import sys
from pathlib import Path
from typing import Any

from bench.table import Work, Workload, find, model_inputs

CACHE = [f"{layer}.{part}" for layer in range(12) for part in ("key", "value")]
# The names of each architecture's inputs and outputs, unless it is one of torchvision's.
NAMES = {
    "minilm": (["input_ids", "attention_mask", "token_type_ids"], ["last_hidden_state"]),
    "whisper_encoder": (["input_features"], ["last_hidden_state"]),
    "gpt2_step": (
        ["input_ids", *(f"past.{name}" for name in CACHE)],
        ["logits", *(f"present.{name}" for name in CACHE)],
    ),
}


def module_and_inputs(workload: Workload) -> tuple[Any, tuple[Any, ...]]:
    """The PyTorch module, with the same weights at every call."""
    torch, networks = map(importlib.import_module, ("torch", "networks"))
    torch.manual_seed(0)
    work = workload.work
    module = getattr(networks, work)() if work in NAMES else networks.vision(work)
    return module, tuple(torch.from_numpy(x).clone() for x in model_inputs(workload.shapes))


def export(workload: Workload, path: Path) -> None:
    inputs, outputs = NAMES.get(workload.work, (["x"], ["logits"]))
    # An export that is interrupted must not leave a file that later runs would trust.
    unfinished = path.with_suffix(".unfinished.onnx")
    importlib.import_module("torch").onnx.export(
        *module_and_inputs(workload),
        unfinished,
        input_names=inputs,
        output_names=outputs,
        external_data=False,
        verbose=False,
    )
    unfinished.replace(path)


def with_torch(workload: Workload) -> Work:
    module, inputs = module_and_inputs(workload)

    def run() -> Any:
        results = module(*inputs)
        return results if isinstance(results, tuple) else [results]

    work: Work = importlib.import_module("torch").inference_mode()(run)
    return work


def with_onnx_runtime(workload: Workload) -> Work:
    onnxruntime = importlib.import_module("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    # Threads that went on spinning after a run would take the cores of the next system in turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    path = Path(os.environ["KEEPDIM_BENCH_MODELS"], f"{workload.name}.onnx")
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = (given.name for given in session.get_inputs())
    inputs = dict(zip(names, model_inputs(workload.shapes), strict=True))
    return lambda: session.run(None, inputs)


if __name__ == "__main__":
    export(find(sys.argv[1]), Path(sys.argv[2]))
