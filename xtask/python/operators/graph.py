"""Builds TFLite graphs from random tensors, and writes them as files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import flatbuffers
import numpy as np
from flatbuffers import flexbuffers
from numpy.typing import NDArray
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

Array = NDArray[Any]
Shape = Sequence[int]
T = TypeVar("T")

SAMPLES = 6

#: The types whose integers stand for real numbers.
QUANTIZED = ("int8", "uint8", "int16")


@dataclass(eq=False)
class Tensor:
    dtype: str
    shape: Shape
    #: One scale, or one for each position along `axis`.
    scale: Any = None
    zero: int = 0
    axis: int = 0
    data: Array | None = None
    is_variable: bool = False

    def like(self, shape: Shape) -> "Tensor":
        """A new tensor whose elements mean the same."""
        return Tensor(self.dtype, shape, self.scale, self.zero)

    def encode(self, real: Array) -> Array:
        if self.dtype == "bool":
            return real > 0
        if self.dtype.startswith("float"):
            return real.astype(self.dtype)
        limits = np.iinfo(self.dtype)
        steps = np.round(real / (self.scale or 1)) + self.zero
        return np.asarray(np.clip(steps, limits.min, limits.max).astype(self.dtype))


@dataclass
class Operator:
    name: str
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]
    #: The name of its table of options, less `Options`.
    options: str
    settings: dict[str, Any]


@dataclass(eq=False)
class Graph:
    random: np.random.Generator
    #: The type that the case is to work on.
    dtype: str = "float32"
    #: Each with its samples.
    inputs: dict[Tensor, Array] = field(default_factory=dict)
    outputs: list[Tensor] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)
    #: Whether TFLite Micro is known to run it wrongly.
    needs_reference: bool = False
    #: If set, each activation's scale is this times one digit and a power of ten. Many results then
    #: lie almost halfway between two integers, and show the last bits of a multiplier.
    unit: float | None = None

    def scale(self, about: Any, unit: float | None) -> Any:
        if unit is None:
            return np.float32(about)
        step = unit * 10 ** np.floor(np.log10(about / unit))
        return np.float32(np.ceil(about / step) * step)

    def pick(self, *choices: T) -> T:
        return choices[self.random.integers(len(choices))]

    def flip(self) -> bool:
        return self.pick(False, True)

    def size(self, least: int = 1, most: int = 5) -> int:
        return int(self.random.integers(least, most + 1))

    def sizes(self, least_rank: int = 1, most_rank: int = 4, least: int = 1) -> list[int]:
        """A shape of at least 6 elements."""
        while True:
            shape = [self.size(least, 7 if k == 0 else 4) for k in range(most_rank)]
            shape = shape[: self.size(least_rank, most_rank)][::-1]
            if np.prod(shape) >= 6:
                return shape

    def tensor(self, shape: Shape, low: float = -3, high: float = 3, dtype: str = "") -> Tensor:
        """If it is quantised, its integers span about `low` to `high`."""
        dtype, stretch = dtype or self.dtype, self.random.uniform(0.9, 1.3, 2)
        if dtype not in QUANTIZED:
            return Tensor(dtype, shape)
        low, high = min(low, 0) * stretch[0], max(high, 0) * stretch[1]
        if dtype == "int16":
            return Tensor(dtype, shape, float(self.scale(max(-low, high) / 32767, self.unit)))
        scale = float(self.scale((high - low) / 255, self.unit))
        return Tensor(dtype, shape, scale, np.iinfo(dtype).min + round(-low / scale))

    def feed(self, tensor: Tensor, low: float = -3, high: float = 3) -> Tensor:
        """Makes `tensor` an input, whose samples stand for `low` to `high`."""
        self.inputs[tensor] = tensor.encode(
            self.random.uniform(low, high, [SAMPLES, *tensor.shape])
        )
        return tensor

    def input(self, shape: Shape, low: float = -3, high: float = 3, dtype: str = "") -> Tensor:
        return self.feed(self.tensor(shape, low, high, dtype), low, high)

    def fill(self, tensor: Tensor, low: float = -3, high: float = 3) -> Tensor:
        """Makes `tensor` a random constant."""
        tensor.data = tensor.encode(np.asarray(self.random.uniform(low, high, tensor.shape)))
        return tensor

    def weights(self, shape: Shape, depth: int, axis: int | None = None) -> Tensor:
        """Weights that keep the size of `depth` inputs. With `axis`, scales go by channel."""
        most = 2 / depth**0.5
        if self.dtype == "float32":
            return self.fill(Tensor("float32", shape), -most, most)
        count = 1 if axis is None else shape[axis]
        scales = self.scale(self.random.uniform(0.5, 1, count) * most / 127, self.unit and 1)
        data = self.random.integers(-127, 128, shape, np.int8)
        return Tensor("int8", shape, scales, 0, axis or 0, data)

    def bias(self, x: Tensor, weights: Tensor, count: int, dtype: str = "") -> Tensor:
        real = self.random.uniform(-1, 1, count)
        if x.scale is None:
            return constant(real, "float32")
        dtype, scales = (
            dtype or ("int32" if x.dtype == "int8" else "int64"),
            weights.scale * x.scale,
        )
        return Tensor(dtype, [count], scales, data=np.round(real / scales).astype(dtype))

    def add(
        self,
        name: str,
        inputs: Sequence[Tensor | None],
        outputs: Sequence[Tensor],
        options: str = "",
        /,
        **settings: Any,
    ) -> None:
        """A setting that is a `Graph` becomes its number. A custom operator has no `options`."""
        self.operators.append(Operator(name, inputs, outputs, options, settings))

    def end(
        self,
        name: str,
        inputs: Sequence[Tensor | None],
        outputs: Sequence[Tensor],
        options: str = "",
        /,
        **settings: Any,
    ) -> None:
        """Adds an operator whose outputs are the graph's."""
        self.add(name, inputs, outputs, options, **settings)
        self.outputs += outputs


#: Adds inputs and an operator to a graph.
Case = Callable[[Graph], None]
#: Each case by its name, with the types that it is tried on.
Family = dict[str, tuple[Case, str]]


def constant(values: Any, dtype: str = "int32") -> Tensor:
    data = np.asarray(values, dtype)
    return Tensor(dtype, data.shape, data=data)


def side_by_side(graphs: Sequence[Graph]) -> Graph:
    inputs = {tensor: samples for graph in graphs for tensor, samples in graph.inputs.items()}
    outputs = [tensor for graph in graphs for tensor in graph.outputs]
    operators = [operator for graph in graphs for operator in graph.operators]
    return Graph(graphs[0].random, "", inputs, outputs, operators)


class Writer:
    def __init__(self) -> None:
        self.model = schema.ModelT()
        self.model.version, self.model.buffers = 3, [schema.BufferT()]
        self.model.subgraphs, self.model.operatorCodes = [], []
        self.names: list[str] = []

    def graph(self, graph: Graph) -> int:
        written, number = schema.SubGraphT(), len(self.model.subgraphs)
        self.model.subgraphs.append(written)
        numbers: dict[Tensor, int] = {}

        def place(tensors: Any) -> list[int]:
            return [-1 if it is None else numbers.setdefault(it, len(numbers)) for it in tensors]

        written.inputs, written.outputs = place(graph.inputs), place(graph.outputs)
        written.operators = [self.operator(operator) for operator in graph.operators]
        for node, operator in zip(written.operators, graph.operators, strict=True):
            node.inputs, node.outputs = place(operator.inputs), place(operator.outputs)
        written.tensors = [self.tensor(tensor) for tensor in numbers]
        return number

    def operator(self, operator: Operator) -> Any:
        node, number = schema.OperatorT(), getattr(schema.BuiltinOperator, operator.name, None)
        if operator.name not in self.names:
            code = schema.OperatorCodeT()
            code.builtinCode = schema.BuiltinOperator.CUSTOM if number is None else number
            code.deprecatedBuiltinCode = min(code.builtinCode, 127)
            code.customCode = operator.name if number is None else None
            self.names.append(operator.name)
            self.model.operatorCodes.append(code)
        node.opcodeIndex, settings = self.names.index(operator.name), operator.settings
        if number is None:
            node.customOptions = list(flexbuffers.Dumps(settings))
        elif operator.options:
            node.builtinOptionsType = getattr(schema.BuiltinOptions, f"{operator.options}Options")
            node.builtinOptions = getattr(schema, f"{operator.options}OptionsT")()
            for key, value in settings.items():
                assert hasattr(node.builtinOptions, key), f"{operator.name} has no {key}"
                is_graph = isinstance(value, Graph)
                setattr(node.builtinOptions, key, self.graph(value) if is_graph else value)
        return node

    def tensor(self, tensor: Tensor) -> Any:
        entry = schema.TensorT()
        entry.shape, entry.isVariable = [int(size) for size in tensor.shape], tensor.is_variable
        entry.type = getattr(schema.TensorType, tensor.dtype.upper())
        if tensor.scale is not None:
            scales = np.atleast_1d(tensor.scale).tolist()
            entry.quantization = schema.QuantizationParametersT()
            entry.quantization.scale = scales
            entry.quantization.zeroPoint = [tensor.zero] * len(scales)
            entry.quantization.quantizedDimension = tensor.axis
        if tensor.data is not None:
            entry.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT())
            self.model.buffers[-1].data = np.frombuffer(tensor.data.tobytes(), np.uint8)
        return entry


def serialize(graph: Graph) -> bytes:
    writer, builder = Writer(), flatbuffers.Builder(0)
    writer.graph(graph)
    builder.Finish(writer.model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
