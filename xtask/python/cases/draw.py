"""Seeded random choices of sizes, elements and memory layouts."""

import math
import random
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from . import answers
from .encoding import COMPUTED_IN, Json, Shape
from .graph import Program, Value, call, filled, given

T = TypeVar("T")

LAYOUTS = ("plain", "permuted", "reversed", "stepped", "stretched")
ATTEMPTS = 500


class Unsuitable(Exception):
    """Raised by a recipe that wants other random choices."""


class Draw:
    """The choices for one case. `turn` counts the cases that its recipe has already made."""

    def __init__(
        self,
        seed: str,
        dtype: str = "f32",
        layout: str = "plain",
        equal_sizes: bool = False,
        turn: int = 0,
    ) -> None:
        self.random = random.Random(seed)
        self.dtype = dtype
        self.layout = layout
        self.equal_sizes = equal_sizes
        self.turn = turn
        self.ties_intended = False

    def pick(self, *options: T) -> T:
        return self.random.choice(options)

    def cycle(self, *options: T) -> T:
        """Each option in turn, so that a recipe's cases are sure to cover them all."""
        return options[self.turn % len(options)]

    def sizes(self, rank: int) -> list[int]:
        """Sizes that are all equal, which hides nothing behind a shape error, or all different."""
        if self.equal_sizes:
            return [3 if rank < 3 else 2] * rank
        return self.random.sample((2, 3, 4, 1, 5)[: max(rank, 3)], rank)

    def shape(self) -> list[int]:
        """A small shape; rank 3 for a permuted input, so that its permutation is a 3-cycle."""
        return self.sizes(3 if self.layout == "permuted" else 2)

    def axis(self, rank: int) -> int:
        return self.random.randrange(-rank, rank)

    def axes(self, rank: int, count: int) -> list[int]:
        """Distinct axes in any order, some counted from the end."""
        return [a - self.pick(0, rank) for a in self.random.sample(range(rank), count)]

    def floats(self, shape: Shape, offset: float = 0.0) -> Value:
        """Elements in [-2, 2) plus `offset`."""
        return self.lay_out(
            shape, lambda s: filled(self.random.randrange(10_000, 99_999), s, self.dtype, offset)
        )

    def among(self, shape: Shape, options: Sequence[float], dtype: str) -> Value:
        """Elements picked from `options`."""
        return self.lay_out(
            shape, lambda s: given([self.pick(*options) for _ in range(math.prod(s))], dtype, s)
        )

    def coarse(self, shape: Shape) -> Value:
        """Floats with so few distinct values that many are equal."""
        self.ties_intended = True
        return self.among(shape, (-1.0, 0.0, 0.5), self.dtype)

    def bools(self, shape: Shape) -> Value:
        return self.among(shape, (False, True), "bool")

    def indices(self, shape: Shape, size: int) -> Value:
        return self.among(shape, range(size), self.cycle("i64", "i32", "u8", "i64", "i8"))

    def integers(self, shape: Shape, zero: bool = True) -> Value:
        """Small integers mixed with some so near the ends of the dtype that arithmetic wraps."""
        info = torch.iinfo(COMPUTED_IN[self.dtype])
        options = (info.min, info.min + 1, -7, -3, -1, 0, 1, 2, 3, 5, info.max - 2, info.max)
        return self.among(shape, [n for n in options if n >= info.min and (n or zero)], self.dtype)

    def lay_out(self, shape: Shape, make: Callable[[Shape], Value]) -> Value:
        """A view of this `shape` in the case's layout, over an input from `make`."""
        rank = len(shape)
        wide = [axis for axis in range(rank) if shape[axis] > 1]
        if self.layout == "plain" or not wide or (self.layout == "permuted" and rank == 1):
            return make(shape)
        stored = list(shape)
        if self.layout == "permuted":
            axes = list(range(rank))
            moved = self.random.sample(axes, min(rank, 3))
            for to, source in zip(moved, moved[1:] + moved[:1], strict=True):
                axes[to] = source
                stored[source] = shape[to]
            return call("permute", make(stored), axes=axes)
        if self.layout == "reversed":
            flipped = self.random.sample(wide, self.random.randint(1, len(wide)))
            return call("flip", make(stored), axes=flipped)
        axis = self.pick(*wide)
        if self.layout == "stepped":
            start = self.pick(0, 1)
            stored[axis] = start + 2 * shape[axis] - 1
            return call("slice", make(stored), axis=axis, start=start, stop=None, step=2)
        stored[axis] = 1
        return call("broadcast_to", make(stored), shape=list(shape))


Recipe = Callable[[Draw], Value]


def drawn(
    name: str,
    recipe: Recipe,
    dtype: str = "f32",
    layout: str = "plain",
    equal_sizes: bool = False,
    turn: int = 0,
) -> Json:
    """The first stable case that `recipe` makes. The seed is the name: no case affects another."""
    for attempt in range(ATTEMPTS):
        draw = Draw(f"{name}#{attempt}", dtype, layout, equal_sizes, turn)
        try:
            program = Program(recipe(draw))
        except Unsuitable:
            continue
        exact = answers.run(program, 2)
        if draw.ties_intended or answers.is_stable(program, 2, exact):
            return answers.encode(name, program, exact)
    raise ValueError(f"{name}: no stable case in {ATTEMPTS} attempts")
