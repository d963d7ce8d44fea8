"""`python -m onnx_checks.nodes PROGRAM LIST [--update]` runs ONNX's operator tests.

Each must be right, or else be refused and be on the list. Tests are left out if they draw random
numbers, or if an input or an output has a type that no tensor has.
"""

import argparse
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from onnx.backend.test.case.node import collect_testcases

from .command import Refused, run

DTYPES = {"bool", "int8", "uint8", "int32", "int64", "float32", "float64"}


def applies(case: Any) -> bool:
    values = [value for data in case.data_sets for side in data for value in side]
    has_dtypes = all(str(getattr(value, "dtype", "")) in DTYPES for value in values)
    return has_dtypes and not any(it in case.name for it in ("bernoulli", "random", "training_dr"))


def compare(found: Any, expected: Any, case: Any) -> None:
    if expected.dtype.kind != "f":
        return np.testing.assert_array_equal(found, expected, strict=True)
    # A sum that cancels is only as exact as its largest terms.
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    floor = max(case.atol, 1e-5 * largest)
    np.testing.assert_allclose(found, expected, case.rtol, floor, strict=True)


def fault(program: Path, case: Any) -> Exception | None:
    graph = case.model.graph
    try:
        for inputs, outputs in case.data_sets:
            named = {info.name: it for info, it in zip(graph.input, inputs, strict=False)}
            found = run(program, case.model.SerializeToString(), named)
            for info, expected in zip(graph.output, outputs, strict=True):
                compare(found[info.name], np.asarray(expected), case)
    except (AssertionError, Refused, RuntimeError) as error:
        return error
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("list", type=Path)
    parser.add_argument("--update", action="store_true")
    arguments = parser.parse_args()
    with warnings.catch_warnings(action="ignore"):
        cases = list(filter(applies, collect_testcases()))
    with ThreadPoolExecutor() as pool:
        outcomes = pool.map(lambda case: (case.name, fault(arguments.program, case)), cases)
        faults = {name: error for name, error in outcomes if error}

    listed = set(arguments.list.read_text().split())
    refused = {name for name in listed if isinstance(faults.get(name), Refused)}
    problems = [f"{name}: {error}" for name, error in faults.items() if name not in refused]
    if arguments.update and not problems:
        arguments.list.write_text("".join(f"{name}\n" for name in sorted(refused)))
    else:
        problems += [f"{name} is no longer refused: use --update" for name in listed - refused]
    print(f"ONNX's operator tests: {len(cases) - len(faults)} right, {len(refused)} refused")
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
