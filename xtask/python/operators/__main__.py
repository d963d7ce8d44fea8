"""`python -m operators OUT_FOLDER` writes a model for each family of operators and each type.

It holds one case of each operator, side by side. With `--each N`, each case is a model of its own,
and there are N of each, half of them with round scales.
Beside `MODEL.tflite` is `MODEL.npz`, with `input0`, `output0` and so on.
Their samples lie along a new first axis, and are consecutive runs. `wake_word` is a whole streaming
model, for the manual.
"""

import argparse
import zlib
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from . import elementwise, layers, movement, oracle, signal, state
from .graph import Array, Case, Graph, serialize, side_by_side

FAMILIES = [elementwise, layers, movement, signal, state]
ATTEMPTS = 8


def draw(name: str, case: Case, dtype: str, number: int) -> tuple[Graph, str, list[Array]]:
    """A graph that a runtime takes and whose outputs vary, that runtime's name, and the outputs."""
    for attempt in range(ATTEMPTS):
        graph = Graph(np.random.default_rng([zlib.crc32(name.encode()), number, attempt]), dtype)
        graph.unit = graph.pick(1, *graph.random.uniform(1, 10, 3)) if number % 2 else None
        case(graph)
        found = oracle.results(graph)
        if found and all(np.ptp(it.astype(float), axis=0).any() for it in found[1][:1]):
            return graph, found[0].__name__, found[1]
    raise LookupError(f"no runtime gives varying results for {name}")


def save(path: Path, graph: Graph, outputs: list[Array]) -> None:
    path.with_suffix(".tflite").write_bytes(serialize(graph))
    arrays: dict[str, Any] = {f"input{k}": it for k, it in enumerate(graph.inputs.values())}
    arrays |= {f"output{k}": it for k, it in enumerate(outputs)}
    np.savez_compressed(path.with_suffix(".npz"), **arrays)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--each", type=int, default=0, metavar="N")
    parser.add_argument("--only", default="", help="the cases whose names contain this")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)

    groups: dict[str, list[tuple[Graph, list[Array]]]] = defaultdict(list)
    runtimes: dict[str, Counter[str]] = defaultdict(Counter)
    for family in FAMILIES:
        for operator, (case, dtypes) in family.CASES.items():
            for dtype in dtypes.split():
                name, stem = f"{operator}_{dtype}", family.__name__.rpartition(".")[2]
                for number in range(arguments.each or 1) if arguments.only in name else []:
                    graph, runtime, outputs = draw(name, case, dtype, number)
                    runtimes[runtime][name] += 1
                    group = f"{name}_{number}" if arguments.each else f"{stem}_{dtype}"
                    groups[group].append((graph, outputs))
    if not arguments.each:
        graph, _, outputs = draw("wake_word", state.wake_word, "int8", 0)
        groups["wake_word"].append((graph, outputs))
    for group, members in groups.items():
        outputs = [array for _, arrays in members for array in arrays]
        save(arguments.folder / group, side_by_side([graph for graph, _ in members]), outputs)
    print(f"{runtimes['micro'].total()} cases have TFLite Micro's results")
    print(f"{runtimes['reference'].total()} have the reference kernels':", *runtimes["reference"])


if __name__ == "__main__":
    main()
