"""Reads `xtask/bench/workloads.txt`, and draws the same data as the Rust workers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Shape = tuple[int, ...]
# One timed run, which gives its results.
Work = Callable[[], Sequence[Any]]

TABLE = Path(__file__).parents[2] / "bench" / "workloads.txt"


@dataclass(frozen=True)
class Workload:
    name: str
    kind: str
    shapes: list[Shape]
    # The name of the function.
    work: str
    # The function's settings, such as a stride.
    numbers: list[int]


def find(name: str) -> Workload:
    rows = (line.split() for line in TABLE.read_text().splitlines())
    _, kind, arguments, *rest = next(row for row in rows if row[:1] == [name])
    shapes = list[Shape]()
    for argument in arguments.split(",") if arguments != "-" else []:
        sizes, _, copies = argument.partition("*")
        shapes += [tuple(map(int, sizes.split("x")))] * int(copies or 1)
    numbers = list(map(int, rest[1].split(","))) if rest[1:] else []
    return Workload(name, kind, shapes, rest[0] if rest else name.partition(".")[0], numbers)


def draw(shapes: Sequence[Shape]) -> list[Any]:
    """Arrays that are uniform in [-1, 1)."""
    arrays = []
    for number, shape in enumerate(shapes, start=1):
        start = number * 0x04000001 % 2**32
        bits: Any = (np.arange(math.prod(shape), dtype=np.uint32) + start) * 2654435761
        bits = ((bits ^ (bits >> 15)) * 2246822519) >> 8
        arrays.append((bits.astype(np.float32) / 8388608 - 1).reshape(shape))
    return arrays


def positions(shape: Shape, limit: int) -> Any:
    """Integers that are scattered below `limit`."""
    return np.arange(math.prod(shape), dtype=np.int64).reshape(shape) * 7919 % limit


def model_inputs(shapes: Sequence[Shape]) -> list[Any]:
    """An input of rank 2 holds tokens if it is the first, and ones if not. The rest are drawn."""
    drawn = iter(draw([shape for shape in shapes if len(shape) != 2]))

    def integers(number: int, shape: Shape) -> Any:
        return np.ones(shape, np.int64) if number else positions(shape, 30522)

    return [integers(k, s) if len(s) == 2 else next(drawn) for k, s in enumerate(shapes)]
