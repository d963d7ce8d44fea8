"""Functions of one element or of two, and changes of type."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .graph import Case, Family, Graph, Tensor

ACTIVATIONS = "float32 int8 int16"


def unary(name: str, f: Callable[[Any], Any], low: float = -3, high: float = 3) -> Case:
    """`f` gives the range of the output."""

    def case(g: Graph) -> None:
        x, real = g.input(g.sizes(), low, high), f(np.linspace(low, high))
        g.end(name, [x], [g.tensor(x.shape, real.min(), real.max())])

    return case


def squashing(name: str, scale: float, zero: int) -> Case:
    """The output's scaling is fixed. `scale` and `zero` are those of int8."""

    def case(g: Graph) -> None:
        most = g.pick(2, 8, 20)
        x = g.input(g.sizes(), -most, most)
        if g.dtype == "int16":
            x.scale = g.pick(x.scale, x.scale, 2.0**-12, 2.0**-11)
        scalings: dict[str, Any] = {"int8": (scale, zero), "int16": (2.0**-15, 0)}
        g.end(name, [x], [Tensor(g.dtype, x.shape, *scalings.get(g.dtype, ()))])

    return case


def relu6(g: Graph) -> None:
    x = g.input(g.sizes(), -3, 9)
    g.end("RELU6", [x], [x.like(x.shape)])


def leaky_relu(g: Graph) -> None:
    x = g.input(g.sizes())
    g.end("LEAKY_RELU", [x], [g.tensor(x.shape)], "LeakyRelu", alpha=g.pick(0.01, 0.3, 1.5, -0.4))


def halfway(name: str, count: int, options: str = "", **settings: Any) -> Case:
    """Many results that lie almost halfway between two integers."""

    def case(g: Graph) -> None:
        # Their ratio is 1.5 in `float`, and just below that in `double`.
        coarse, fine = (Tensor(g.dtype, [16], scale) for scale in (0.055236667, 0.036824446))
        inputs = [g.feed(coarse.like([16]), -2, 2) for _ in range(count)]
        g.end(name, inputs, [fine], options, **settings)

    return case


def negative_slope(g: Graph) -> None:
    """Every other negative input gives exactly a half."""
    x, y = (Tensor(g.dtype, [16], 0.04) for _ in range(2))
    g.end("LEAKY_RELU", [g.feed(x, -2, 2)], [y], "LeakyRelu", alpha=-0.5)


def gelu(g: Graph) -> None:
    x = g.input(g.sizes())
    g.end("GELU", [x], [g.tensor(x.shape, -0.2)], "Gelu", approximate=g.flip())


def operands(g: Graph, low: float = -3, high: float = 3) -> tuple[Tensor, Tensor, list[int]]:
    """Two inputs that may broadcast, and the result's shape. The bounds are the second's."""
    whole, most = g.sizes(), 40 if g.dtype in ("int32", "int64") else 3
    a, b = ([size if g.size() > 1 else 1 for size in whole] for _ in range(2))
    a, b = g.pick((whole, whole), (whole, b[g.size(0, len(b) - 1) :]), (a, whole), (a, b))
    return g.input(a, -most, most), g.input(b, low, high), list(np.broadcast_shapes(a, b))


def binary(name: str, options: str, most: float, low: float = -3, high: float = 3) -> Case:
    def case(g: Graph) -> None:
        a, b, shape = operands(g, *g.pick((low, high), (-high, -low)))
        settings = {"fusedActivationFunction": g.pick(0, 0, 1, 2, 3)} if options else {}
        if options in ("Add", "Sub"):
            settings["potScaleInt16"] = False
        if (name, g.dtype) == ("DIV", "int8"):
            # Near 0, TFLite Micro shifts by more than 31 bits, which C leaves undefined.
            g.feed(a, *g.pick((0.5, 3), (-3, -0.5)))
        # TFLite Micro ignores the activation of a sum of int32.
        g.needs_reference = (name, g.dtype) == ("ADD", "int32")
        g.end(name, [a, b], [g.tensor(shape, -most, most)], options, **settings)

    return case


def extreme(name: str) -> Case:
    def case(g: Graph) -> None:
        a, b, shape = operands(g)
        b.scale, b.zero = a.scale, a.zero
        g.end(name, [a, b], [a.like(shape)])

    return case


def comparison(name: str) -> Case:
    def case(g: Graph) -> None:
        a, b, shape = operands(g)
        if g.flip():
            b.scale, b.zero = a.scale, a.zero
        # Few values, so that many are equal.
        for tensor in (a, b):
            g.inputs[tensor] = tensor.encode(
                np.round(g.random.uniform(-2, 2, g.inputs[tensor].shape))
            )
        g.end(name, [a, b], [Tensor("bool", shape)])

    return case


def power(g: Graph) -> None:
    shape = g.sizes()
    g.end("POW", [g.input(shape, 0.1, 2), g.input(shape, -1, 2)], [g.tensor(shape)])


def prelu(g: Graph) -> None:
    x = g.input(g.sizes(2))
    shape = [g.pick(1, size) for size in x.shape[1:]]
    slope = g.fill(g.tensor(shape, -1, 1, "int8" if x.scale else ""), -1, 1)
    g.end("PRELU", [x, slope], [g.tensor(x.shape)])


def add_n(g: Graph) -> None:
    shape = g.sizes()
    g.end("ADD_N", [g.input(shape) for _ in range(g.size(2))], [g.tensor(shape)])


def select(name: str) -> Case:
    def case(g: Graph) -> None:
        a = g.input(g.sizes())
        shape = a.shape if name == "SELECT" else [g.pick(1, size) for size in a.shape]
        condition = g.input(g.pick(shape, a.shape[:1]) if name == "SELECT" else shape, dtype="bool")
        g.end(name, [condition, a, g.feed(a.like(a.shape))], [a.like(a.shape)])

    return case


def quantize(target: str) -> Case:
    def case(g: Graph) -> None:
        x = g.input(g.sizes())
        if g.dtype == "int32":
            x.scale = 1e-4
            g.feed(x)
        y = Tensor(target, x.shape, 1e-4) if target == "int32" else g.tensor(x.shape, -2, 3, target)
        g.end("DEQUANTIZE" if target == "float32" else "QUANTIZE", [x], [y])

    return case


def cast(target: str) -> Case:
    def case(g: Graph) -> None:
        low = 0 if "uint" in g.dtype + target else -100
        x = g.feed(Tensor(g.dtype, g.sizes()), -1 if g.dtype == "bool" else low, 100)
        g.end("CAST", [x], [Tensor(target, x.shape)])

    return case


CASES: Family = {
    "abs": (unary("ABS", np.abs), ACTIVATIONS),
    "neg": (unary("NEG", np.negative), "float32 int32"),
    "square": (unary("SQUARE", np.square), "float32"),
    "exp": (unary("EXP", np.exp, -3, 2), ACTIVATIONS),
    "log": (unary("LOG", np.log, 0.1), ACTIVATIONS),
    "sqrt": (unary("SQRT", np.sqrt, 0), ACTIVATIONS),
    "rsqrt": (unary("RSQRT", lambda x: x**-0.5, 0.1), ACTIVATIONS),
    "elu": (unary("ELU", lambda x: np.maximum(x, -1)), "float32 int8"),
    "relu": (unary("RELU", np.abs), ACTIVATIONS),
    "relu_halfway": (halfway("RELU", 1), "int8 int16"),
    "leaky_relu_halfway": (halfway("LEAKY_RELU", 1, "LeakyRelu", alpha=-1.0), "int8 int16"),
    "negative_slope": (negative_slope, "int8 int16"),
    "sub_halfway": (halfway("SUB", 2, "Sub", potScaleInt16=False), "int8 int16"),
    "relu_n1_to_1": (unary("RELU_N1_TO_1", np.tanh), "float32 int8"),
    "hard_swish": (unary("HARD_SWISH", lambda x: np.maximum(x, -0.4)), "float32 int8"),
    **{
        name.lower(): (unary(name, np.abs), "float32")
        for name in ["SIN", "COS", "FLOOR", "CEIL", "ROUND"]
    },
    "logical_not": (unary("LOGICAL_NOT", np.abs), "bool"),
    "logistic": (squashing("LOGISTIC", 1 / 256, -128), ACTIVATIONS),
    "tanh": (squashing("TANH", 1 / 128, 0), ACTIVATIONS),
    "relu6": (relu6, ACTIVATIONS),
    "leaky_relu": (leaky_relu, ACTIVATIONS),
    "gelu": (gelu, "float32 int8"),
    "add": (binary("ADD", "Add", 5), f"{ACTIVATIONS} int32"),
    "sub": (binary("SUB", "Sub", 5), f"{ACTIVATIONS} int32"),
    "mul": (binary("MUL", "Mul", 7), f"{ACTIVATIONS} int32"),
    "div": (binary("DIV", "Div", 3, 1, 4), "float32 int8 int32"),
    "floor_div": (binary("FLOOR_DIV", "", 3, 1, 4), "float32 int32"),
    "floor_mod": (binary("FLOOR_MOD", "", 3, 1, 4), "float32 int32"),
    "squared_difference": (binary("SQUARED_DIFFERENCE", "", 20), f"{ACTIVATIONS} int32"),
    "logical_and": (binary("LOGICAL_AND", "", 1), "bool"),
    "logical_or": (binary("LOGICAL_OR", "", 1), "bool"),
    "maximum": (extreme("MAXIMUM"), f"{ACTIVATIONS} int32 int64"),
    "minimum": (extreme("MINIMUM"), f"{ACTIVATIONS} int32 int64"),
    **{
        name.lower(): (comparison(name), "float32 int8 int32 int64")
        for name in ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]
    },
    "pow": (power, "float32"),
    "prelu": (prelu, ACTIVATIONS),
    "add_n": (add_n, "float32"),
    "select": (select("SELECT"), "float32 int8"),
    "select_v2": (select("SELECT_V2"), ACTIVATIONS),
    "quantize_to_int8": (quantize("int8"), f"{ACTIVATIONS} uint8 int32"),
    "quantize_to_uint8": (quantize("uint8"), "float32 int8"),
    "quantize_to_int16": (quantize("int16"), f"{ACTIVATIONS} int32"),
    "quantize_to_int32": (quantize("int32"), "int8 int16"),
    "dequantize": (quantize("float32"), "int8 uint8 int16"),
    **{
        f"cast_to_{target}": (cast(target), "float32 int8 int16 int32 uint32 bool")
        for target in ["float32", "int8", "int16", "int32", "uint32"]
    },
}
