"""Tensor programs, built as graphs and flattened into numbered inputs and steps."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from . import encoding
from .encoding import COMPUTED_IN, FLOATS, Json, Shape
from .meaning import OPS

MAX_INPUTS = 8


@dataclass(frozen=True, eq=False)
class Value:
    """An input, which has no `op` and whose `fields` are its array, or the result of a step."""

    dtype: str
    tensor: Tensor
    fields: Json = field(default_factory=dict)
    op: str = ""
    args: tuple["Value", ...] = ()

    @property
    def shape(self) -> list[int]:
        return list(self.tensor.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)


def filled(seed: int, shape: Shape, dtype: str, offset: float = 0.0) -> Value:
    """A `fill` input. `offset` must be a multiple of 1/64, so that `f32` holds it exactly."""
    if not float(offset * 64).is_integer():
        raise ValueError(f"offset {offset} is not a multiple of 1/64")
    fields = {"dtype": dtype, "shape": list(shape), "fill": seed}
    tensor = encoding.fill(seed, shape, offset)
    return Value(dtype, tensor, (fields | {"offset": offset}) if offset else fields)


def given(data: Any, dtype: str = "f32", shape: Shape | None = None) -> Value:
    """An input with these elements: nested lists, or a flat list and a `shape`."""
    tensor = torch.tensor(data, dtype=COMPUTED_IN[dtype])
    if dtype == "f32":
        tensor = tensor.float().double()
    if shape is not None:
        tensor = tensor.reshape(tuple(shape))
    return Value(dtype, tensor, encoding.literal(dtype, tensor))


def call(op: str, *args: Value, **attributes: Any) -> Value:
    """One step. It is computed at once, so that its shape can steer the next."""
    tensor = OPS[op](*(arg.tensor for arg in args), **attributes)
    if tensor.is_floating_point():
        dtype = attributes.get("dtype") or next(a.dtype for a in args if a.dtype in FLOATS)
    else:
        dtype = next(name for name, kind in COMPUTED_IN.items() if kind == tensor.dtype)
    return Value(dtype, tensor, attributes, op, args)


def reduce(op: str, *args: Value, axes: Shape | None, **attributes: Any) -> Value:
    """A reduction; unless `keepdims` is given, it drops the axes."""
    return call(op, *args, **({"axes": axes, "keepdims": False} | attributes))


class Program:
    """Everything that `output` depends on, in an order that can be run."""

    def __init__(self, output: Value, unused: Sequence[Value] = ()) -> None:
        seen: dict[Value, None] = {}

        def visit(value: Value) -> None:
            if value not in seen:
                for arg in value.args:
                    visit(arg)
                seen[value] = None

        for root in (*unused, output):
            visit(root)
        self.output = output
        self.inputs = [value for value in seen if not value.op]
        self.steps = [value for value in seen if value.op]
        if len(self.inputs) > MAX_INPUTS:
            raise ValueError(f"{len(self.inputs)} inputs, but a case may have {MAX_INPUTS}")

    @property
    def precision(self) -> str:
        """The narrowest float dtype in the program, which bounds the accuracy of all of it."""
        return "f32" if any(v.dtype == "f32" for v in self.inputs + self.steps) else "f64"

    def encode(self, name: str) -> Json:
        """The part of a case that asks the question."""
        number = {value: n for n, value in enumerate(self.inputs + self.steps)}
        steps = [{"op": s.op, "args": [number[a] for a in s.args]} | s.fields for s in self.steps]
        return {"name": name, "inputs": [value.fields for value in self.inputs], "steps": steps}
