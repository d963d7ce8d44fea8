"""Each op alone, on inputs in each layout."""

from collections.abc import Iterator

from ..draw import LAYOUTS, Recipe, drawn
from ..encoding import INTEGERS, Json
from . import ops_integers, ops_math, ops_movement, ops_products


def in_every_layout(name: str, recipe: Recipe, position: int) -> Iterator[Json]:
    """Five cases, of which two have equal sizes and one or two are `f64`."""
    for turn in range(len(LAYOUTS)):
        layout = LAYOUTS[(position + turn) % len(LAYOUTS)]
        # With equal sizes, a permutation applied backwards still gives the right shape.
        equal_sizes = layout in ("permuted", ("plain", "reversed", "stepped")[position % 3])
        dtype = "f64" if (position + turn) % 4 == 3 else "f32"
        yield drawn(f"{name}/{layout}", recipe, dtype, layout, equal_sizes, turn)


def cases() -> Iterator[Json]:
    recipes = ops_math.RECIPES | ops_movement.RECIPES | ops_products.RECIPES
    for position, (name, recipe) in enumerate(recipes.items()):
        yield from in_every_layout(name, recipe, position)
    for position, (name, recipe) in enumerate(ops_integers.ARITHMETIC.items()):
        for turn, dtype in enumerate(INTEGERS):
            layout = LAYOUTS[(position + turn) % len(LAYOUTS)]
            yield drawn(f"{name}/{dtype}", recipe, dtype, layout, turn=turn)
    for position, (name, recipe) in enumerate(ops_integers.SELECTION.items()):
        dtype, layout = INTEGERS[position % len(INTEGERS)], LAYOUTS[position % len(LAYOUTS)]
        yield drawn(f"{name}/{dtype}", recipe, dtype, layout, turn=position)
