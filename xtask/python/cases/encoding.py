"""How arrays are spelt in a case file."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

Json = dict[str, Any]
Shape = Sequence[int]

FLOATS = ("f32", "f64")
INTEGERS = ("i64", "i32", "i8", "u8")
# Both float dtypes are computed in float64; the name only sets tolerances and digits.
COMPUTED_IN = {
    "f32": torch.float64,
    "f64": torch.float64,
    "i64": torch.int64,
    "i32": torch.int32,
    "i8": torch.int8,
    "u8": torch.uint8,
    "bool": torch.bool,
}
RELATIVE_TOLERANCE = {"f32": 2e-5, "f64": 2e-11}
DIGITS = {"f32": 8, "f64": 13}

LISTED_IN_FULL = 400
SAMPLES = 50
TAIL = 64


def fill(seed: int, shape: Shape, offset: float = 0.0) -> Tensor:
    """The array that `"fill": seed` stands for: multiples of 1/64 in [-2, 2), plus `offset`."""
    h = (np.arange(math.prod(shape), dtype=np.uint32) + np.uint32(seed)) * np.uint32(2654435761)
    h = (h ^ (h >> np.uint32(15))) * np.uint32(2246822519)
    return torch.from_numpy((h >> np.uint32(24)) / 64.0 - 2.0 + offset).reshape(tuple(shape))


def literal(dtype: str, values: Tensor) -> Json:
    """An input array, with the fewest digits that give back each element exactly."""
    data = values.flatten().tolist()
    if dtype == "f32":
        data = [float(str(np.float32(x))) for x in data]
    if dtype in FLOATS:
        data = [x if math.isfinite(x) else str(x) for x in data]
    return {"dtype": dtype, "shape": list(values.shape), "data": data}


def magnitude(values: Tensor) -> float:
    """The largest finite absolute value, or 0 if there is none."""
    finite = values[values.isfinite()]
    return float(finite.double().abs().max()) if finite.numel() else 0.0


def expected(dtype: str, values: Tensor, precision: str, floor: float) -> Json:
    """An expected array, whose tolerance scales with its magnitude but not below `floor`."""
    tol: float = 0
    if dtype in FLOATS:
        tol = float(f"{RELATIVE_TOLERANCE[precision] * max(floor, magnitude(values)):.2g}")

    def spell(part: Tensor) -> list[Any]:
        elements = part.tolist()
        return [_round(x, DIGITS[precision], tol) for x in elements] if tol else elements

    flat = values.flatten()
    array: Json = {"dtype": dtype, "shape": list(values.shape), "tol": tol}
    if len(flat) <= LISTED_IN_FULL:
        return array | {"data": spell(flat)}
    # A stride that shares no factor with any size does not keep to a few rows or columns.
    every = len(flat) // SAMPLES
    while math.gcd(every, len(flat)) != 1:
        every += 1
    return array | {"data": spell(flat[::every]), "every": every, "tail": spell(flat[-TAIL:])}


def _round(x: float, digits: int, tol: float) -> float | str:
    if not math.isfinite(x):
        return str(x)
    # What is left of terms that cancel differs between processors, and says nothing.
    return 0.0 if abs(x) < tol * 1e-3 else float(f"{x:.{digits}g}")
