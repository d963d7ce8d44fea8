"""`python -m micro FOLDER` has TensorFlow Lite Micro run each NAME.tflite in a folder.

NAME.npz holds samples of `input0` and so on, and NAME.out.npz gets those of `output0` and so on.
A model that the runtime refuses gets no such file.
"""

import argparse
import multiprocessing
from pathlib import Path

import numpy as np
from tflite_micro.python.tflite_micro import runtime
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema


def run(path: Path) -> None:
    data = path.read_bytes()
    count = schema.Model.GetRootAs(data).Subgraphs(0).OutputsLength()
    interpreter = runtime.Interpreter.from_bytes(data, arena_size=1 << 24)
    with np.load(path.with_suffix(".npz")) as archive:
        inputs = [archive[f"input{k}"] for k in range(len(archive))]
    results = []
    for sample in zip(*inputs, strict=True):
        for index, array in enumerate(sample):
            interpreter.set_input(array, index)
        interpreter.invoke()
        results.append([interpreter.get_output(k).copy() for k in range(count)])
    outputs = {f"output{k}": np.stack([each[k] for each in results]) for k in range(count)}
    np.savez(path.with_suffix(".out.npz"), allow_pickle=False, **outputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    for samples in sorted(parser.parse_args().folder.glob("*.npz")):
        # The runtime aborts on some faults, so each model has a process of its own.
        process = multiprocessing.Process(target=run, args=[samples.with_suffix(".tflite")])
        process.start()
        process.join()


if __name__ == "__main__":
    main()
