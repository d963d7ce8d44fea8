"""The case files: each suite yields the cases of the file that bears its name."""

from collections.abc import Callable, Iterator

from ..encoding import Json
from . import chains, core, edges, large, numerics, ops, refusals

SUITES: dict[str, Callable[[], Iterator[Json]]] = {
    "core": core.cases,
    "ops": ops.cases,
    "chains": chains.cases,
    "edges": edges.cases,
    "large": large.cases,
    "numerics": numerics.cases,
    "refusals": refusals.cases,
}
