"""Runs a graph in TFLite Micro, or where that refuses it, in TFLite's reference kernels."""

import multiprocessing
import os
from collections.abc import Callable
from multiprocessing.connection import Connection

import numpy as np
import tensorflow as tf
from tflite_micro.python.tflite_micro import runtime

from .graph import Array, Graph, serialize

#: Gives a model's outputs for each of its samples in turn, with no reset between them.
Runner = Callable[[bytes, list[list[Array]], int], list[list[Array]]]


def micro(data: bytes, samples: list[list[Array]], outputs: int) -> list[list[Array]]:
    interpreter, results = runtime.Interpreter.from_bytes(data, arena_size=1 << 22), []
    for sample in samples:
        for index, array in enumerate(sample):
            interpreter.set_input(array, index)
        interpreter.invoke()
        results.append([interpreter.get_output(k).copy() for k in range(outputs)])
    return results


def reference(data: bytes, samples: list[list[Array]], outputs: int) -> list[list[Array]]:
    kernels, results = tf.lite.experimental.OpResolverType.BUILTIN_REF, []
    interpreter = tf.lite.Interpreter(model_content=data, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    for sample in samples:
        for details, array in zip(interpreter.get_input_details(), sample, strict=True):
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        ends = interpreter.get_output_details()[:outputs]
        results.append([interpreter.get_tensor(it["index"]) for it in ends])
    return results


def attempt(runner: Runner, graph: Graph) -> list[Array] | None:
    """The samples of each output. It runs in another process, since a runtime may abort."""

    def work(sender: Connection) -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        samples = [list(map(np.array, it)) for it in zip(*graph.inputs.values(), strict=True)]
        sender.send(runner(serialize(graph), samples, len(graph.outputs)))

    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=work, args=[sender])
    process.start()
    sender.close()
    try:
        return [np.stack(arrays) for arrays in zip(*receiver.recv(), strict=True)]
    except EOFError:
        return None
    finally:
        process.join()


def results(graph: Graph) -> tuple[Runner, list[Array]] | None:
    for runner in [reference] if graph.needs_reference else [micro, reference]:
        if (outputs := attempt(runner, graph)) is not None:
            return runner, outputs
    return None
