"""`python -m models OUT_FOLDER` writes small TFLite models, and what TFLite Micro gives for them.

Most networks are converted twice, as `NAME_int8` and `NAME_f32`. Beside `MODEL.tflite` are
`MODEL.in.npy` and `MODEL.out.npy`, which hold samples along their first axis. A model with several
inputs or outputs has `in0`, `in1` and so on, in the order of its graph. `unsupported` has none.

The converter decides which operators a network becomes, so this reads each model back, and fails
unless they cover everything in `NEEDED`.

TFLite Micro ignores the scale of a RELU6's output. So each RELU6 that changes the scale is run by
TFLite's reference kernels, and the operators before and after it by TFLite Micro. It also
cannot run what Keras makes of an open batch or a recurrent layer, so those kernels run all of that.
"""

import argparse
import copy
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flatbuffers
import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops
from numpy.typing import NDArray
from tensorflow.lite.python import schema_py_generated as schema

from operators.oracle import micro, reference

SAMPLES = 4
CALIBRATION_SAMPLES = 32

Array = NDArray[Any]

OPERATORS = """
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE EXPAND_DIMS
    FULLY_CONNECTED HARD_SWISH LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN MUL PAD RELU RELU6 RESHAPE
    SOFTMAX SPACE_TO_DEPTH SQUEEZE STRIDED_SLICE SUB TANH TRANSPOSE
"""
SHAPE_OPERATORS = {"SHAPE", "PACK", "GATHER", "REDUCE_PROD"}
OPEN_BATCH = {"SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"}
WINDOWS = ["CONV_2D", "DEPTHWISE_CONV_2D", "AVERAGE_POOL_2D", "MAX_POOL_2D"]
EITHER_TYPE = {
    *OPERATORS.split(),
    *(f"{name} {option}" for name in WINDOWS for option in ["SAME", "VALID", "uneven strides"]),
    *(f"{name} dilation" for name in WINDOWS[:2]),
    *(f"{name} broadcast" for name in ["ADD", "SUB", "MUL"]),
    *(f"fused {name}" for name in ["RELU", "RELU6", "RELU_N1_TO_1"]),
    "CONV_2D groups",
    "DEPTHWISE_CONV_2D multiplier",
    "FULLY_CONNECTED no bias",
    "FULLY_CONNECTED rank 3",
    "MEAN axes apart",
    "several inputs",
    "several outputs",
}
NEEDED = {
    "f32": EITHER_TYPE | SHAPE_OPERATORS | OPEN_BATCH | {"WHILE"},
    "int8": EITHER_TYPE
    | OPEN_BATCH
    | SHAPE_OPERATORS
    | {"FULLY_CONNECTED per-tensor", "FULLY_CONNECTED per-channel"}
    | {"QUANTIZE", "QUANTIZE from floats", "DEQUANTIZE"},
}
OPERATOR_SETS = {
    "int8": tf.lite.OpsSet.TFLITE_BUILTINS_INT8,
    "int16": tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8,
}
UNSUPPORTED = {"ATAN2", "SIGN", "TOPK_V2"}


def convolutions() -> keras.Model:
    image = keras.Input((13, 11, 3), batch_size=1)
    x = layers.Conv2D(7, (3, 2), strides=(2, 1), padding="same", activation="relu")(image)
    x = layers.Conv2D(6, (2, 3), dilation_rate=(1, 2), activation="relu6")(x)
    x = layers.Conv2D(10, 3, padding="same", groups=2)(x)
    x = layers.Conv2D(8, 1)(x)
    x = layers.Conv2D(5, 3, dilation_rate=2, padding="same")(x)
    return keras.Model(image, ops.clip(x, -1.0, 1.0))


def strided_depthwise(x: Any, multiplier: int, strides: tuple[int, int]) -> Any:
    """Keras's own layer insists on equal strides."""
    weights = np.random.uniform(-0.5, 0.5, (2, 3, x.shape[-1], multiplier)).astype(np.float32)
    return layers.Lambda(lambda x: tf.nn.depthwise_conv2d(x, weights, [1, *strides, 1], "SAME"))(x)


def depthwise() -> keras.Model:
    image = keras.Input((15, 12, 3), batch_size=1)
    x = layers.DepthwiseConv2D((4, 3), depth_multiplier=3, padding="same")(image)
    x = layers.DepthwiseConv2D(3, dilation_rate=(2, 1), activation="relu6")(x)
    x = layers.DepthwiseConv2D(3, strides=2, padding="same", activation="relu")(x)
    return keras.Model(image, strided_depthwise(x, 2, (1, 2)))


def pools() -> keras.Model:
    image = keras.Input((14, 13, 5), batch_size=1)
    x = layers.MaxPooling2D((2, 3), strides=(1, 2), padding="same")(image)
    x = layers.AveragePooling2D((3, 2), strides=(2, 1), padding="same")(x)
    y = layers.AveragePooling2D((2, 3), strides=2)(image)
    y = layers.MaxPooling2D(2, strides=1)(y)
    means = [
        ops.mean(x, axis=(1, 2), keepdims=True),
        ops.mean(y, axis=(1, 3)),
        ops.mean(y, axis=-1),
    ]
    return keras.Model(image, [x, y, *means])


def dense() -> keras.Model:
    rows = keras.Input((6, 13), batch_size=1)
    x = layers.Dense(9, activation="relu")(rows)
    x = layers.Flatten()(layers.Dense(7, use_bias=False)(x))
    return keras.Model(rows, layers.Dense(5, activation="softmax")(x))


def arithmetic() -> keras.Model:
    shapes = [(5, 3, 7), (5, 1, 7), (1, 3, 1)]
    image, rows, columns = inputs = [keras.Input(shape, batch_size=1) for shape in shapes]
    channels = np.random.uniform(-2, 2, 7).astype(np.float32)
    x = ops.relu(image + rows) * columns
    y = (rows - columns) * image + x
    return keras.Model(inputs, [ops.relu6(y - image), ops.subtract(channels, y) * 0.7])


def functions() -> keras.Model:
    row = keras.Input((3, 67), batch_size=1)
    leaky = layers.LeakyReLU(negative_slope=0.15)
    each = [ops.sigmoid, ops.tanh, ops.relu, ops.relu6, leaky, ops.hard_swish, ops.softmax]
    return keras.Model(row, [function(row) for function in each])


def movement() -> keras.Model:
    image = keras.Input((5, 7, 3), batch_size=1)
    x = layers.ZeroPadding2D(((1, 0), (2, 1)))(image)
    x = layers.Lambda(lambda x: tf.nn.space_to_depth(x, 2))(x)
    x = layers.Concatenate(axis=2)([x, ops.tanh(x)[:, :, 1:4]])
    x = layers.Lambda(lambda x: tf.nn.depth_to_space(x, 2))(x)
    x = layers.Permute((3, 1, 2))(x)
    return keras.Model(image, x[:, ::-1, 1::2, 2:-1:3])


def sequence() -> keras.Model:
    """With no fixed batch size, the converter keeps the operators that work on shapes."""
    steps = keras.Input((23, 3))
    x = layers.Conv1D(5, 4, strides=2, padding="same", activation="relu")(steps)
    x = layers.MaxPooling1D(3, strides=2)(x)
    x = layers.Dense(4, activation="tanh")(layers.Flatten()(x))
    return keras.Model(steps, x)


def squeezed() -> keras.Model:
    """A squeeze stays one only where a reshape could not say which sizes are unknown."""
    image = keras.Input((None, 1, 5))
    return keras.Model(image, ops.tanh(ops.squeeze(image, 2)))


def residual() -> keras.Model:
    """The sum reads the input too, so the RELU6 cannot be fused, and gets a scale of its own."""
    image = keras.Input((5, 4, 3), batch_size=1)
    h = layers.Conv2D(6, 1)(image)
    return keras.Model(image, h + layers.Conv2D(6, 3, padding="same")(layers.ReLU(6.0)(h)))


def padded() -> keras.Model:
    """A PAD before each kind of window, as converters from PyTorch leave them."""
    image = keras.Input((9, 8, 3), batch_size=1)
    x = layers.Conv2D(6, 3, strides=(1, 2))(layers.ZeroPadding2D(((2, 0), (1, 3)))(image))
    x = layers.DepthwiseConv2D((3, 2))(layers.ZeroPadding2D(((0, 1), (3, 0)))(x))
    x = layers.MaxPooling2D(3, strides=1)(layers.ZeroPadding2D(((2, 1), (0, 2)))(x))
    x = layers.AveragePooling2D((2, 3), strides=2)(layers.ZeroPadding2D(((3, 1), (1, 2)))(x))
    return keras.Model(image, x)


def open_batch() -> keras.Model:
    """Keras's default. A dense layer then computes its sizes, and a dilation becomes a batch."""
    steps = keras.Input((14, 3))
    x = layers.Conv1D(6, 3, dilation_rate=2, padding="causal", activation="relu")(steps)
    x = layers.Conv1D(4, 2, dilation_rate=3)(layers.Dense(5)(x))
    image = layers.Conv2D(3, 3, dilation_rate=2, padding="same")(layers.Reshape((11, 4, 1))(x))
    return keras.Model(steps, layers.DepthwiseConv2D((3, 2), dilation_rate=2)(image))


def recurrent() -> keras.Model:
    """Each layer becomes a WHILE."""
    steps = keras.Input((5, 3), batch_size=1)
    x = layers.Bidirectional(layers.LSTM(4, return_sequences=True))(steps)
    return keras.Model(steps, layers.Dense(2)(layers.GRU(3)(x)))


def attention() -> keras.Model:
    tokens = keras.Input((6, 8), batch_size=1)
    x = layers.LayerNormalization()(tokens + layers.MultiHeadAttention(2, 4)(tokens, tokens))
    return keras.Model(tokens, layers.Dense(3)(layers.GlobalMaxPooling1D()(x)))


def decoder() -> keras.Model:
    image = keras.Input((3, 4, 2), batch_size=1)
    x = layers.Conv2DTranspose(3, 3, strides=2, padding="same")(image)
    x = layers.UpSampling2D(interpolation="bilinear")(
        layers.PReLU("uniform", shared_axes=[1, 2])(x)
    )
    return keras.Model(image, layers.Conv2D(2, 3, strides=3)(x))


def unsupported() -> keras.Model:
    row = keras.Input((6,), batch_size=1)
    angles = layers.Lambda(lambda x: tf.math.top_k(tf.atan2(x, tf.sign(x)), 2)[0])
    return keras.Model(row, angles(row))


@dataclass(frozen=True)
class Recipe:
    name: str
    network: Callable[[], keras.Model]
    #: Inputs lie within this of 0, or a little off centre.
    spread: float = 2.0
    is_per_tensor: bool = False
    has_float_ends: bool = False
    #: Whether TFLite Micro runs it wrongly or not at all.
    needs_reference: bool = False
    #: `f16` has narrow weights, and `int16` has 16-bit activations.
    types: tuple[str, ...] = ("int8", "f32")


RECIPES = [
    Recipe("convolutions", convolutions),
    Recipe("depthwise", depthwise, spread=8.0),
    Recipe("pools", pools),
    Recipe("dense", dense),
    Recipe("dense_per_tensor", dense, is_per_tensor=True, has_float_ends=True, types=("int8",)),
    Recipe("arithmetic", arithmetic),
    Recipe("functions", functions, spread=7.0),
    Recipe("movement", movement),
    Recipe("sequence", sequence),
    Recipe("squeezed", squeezed),
    Recipe("padded", padded),
    Recipe("residual", residual, spread=7.0, types=("int8",)),
    Recipe("open_batch", open_batch, needs_reference=True),
    Recipe("recurrent", recurrent, needs_reference=True, types=("f32",)),
    Recipe("attention", attention),
    Recipe("decoder", decoder),
    Recipe("pools", pools, types=("int16",)),
    Recipe("convolutions", convolutions, needs_reference=True, types=("f16",)),
]


def build(recipe: Recipe) -> keras.Model:
    """The recipe's network. Biases are random too, since zeros would hide mistakes."""
    keras.backend.clear_session()
    keras.utils.set_random_seed(zlib.crc32(recipe.name.encode()))
    network = recipe.network()
    for weight in network.weights:
        if weight.name == "bias":
            weight.assign(np.random.uniform(-0.5, 0.5, weight.shape))
    return network


def draw(recipe: Recipe, shape: Any) -> Array:
    sizes = [size or 1 for size in shape]
    return (np.random.uniform(-0.8, 1.0, sizes) * recipe.spread).astype(np.float32)


def convert(recipe: Recipe, kind: str) -> bytes:
    network = build(recipe)
    converter = tf.lite.TFLiteConverter.from_keras_model(network)
    if kind == "f16":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_types = [tf.float16]
    if kind in OPERATOR_SETS:
        # By name, since the converter does not keep the order of the inputs.
        samples = [
            {tensor.name: draw(recipe, tensor.shape) for tensor in network.inputs}
            for _ in range(CALIBRATION_SAMPLES)
        ]
        converter.representative_dataset = lambda: samples
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_ops = [OPERATOR_SETS[kind]]
        converter._experimental_disable_per_channel_quantization_for_dense_layers = (
            recipe.is_per_tensor
        )
        if not recipe.has_float_ends:
            converter.inference_input_type = converter.inference_output_type = tf.as_dtype(kind)
    return bytes(converter.convert())


def name_of(enumeration: type, value: int) -> str:
    return next(name for name, known in vars(enumeration).items() if known == value)


def options_of(name: str, options: Any, tensors: list[Any]) -> Iterator[str]:
    """What is notable about one operator, whose inputs are `tensors`."""
    shapes = [[] if tensor.shape is None else list(tensor.shape) for tensor in tensors]
    if name in WINDOWS:
        yield name_of(schema.Padding, options.padding)
        if options.strideH != options.strideW:
            yield "uneven strides"
    if name in WINDOWS[:2] and options.dilationHFactor != options.dilationWFactor:
        yield "dilation"
    if name == "CONV_2D" and shapes[0][3] != shapes[1][3]:
        yield "groups"
    if name == "DEPTHWISE_CONV_2D" and options.depthMultiplier > 1:
        yield "multiplier"
    if name in ("ADD", "SUB", "MUL") and shapes[0] != shapes[1]:
        yield "broadcast"
    if name == "FULLY_CONNECTED":
        yield f"rank {len(shapes[0])}"
        yield "bias" if len(tensors) == 3 else "no bias"
        if tensors[1].type == schema.TensorType.INT8:
            yield "per-tensor" if len(tensors[1].quantization.scale) == 1 else "per-channel"


def features(data: bytes, kind: str) -> Iterator[str]:
    """The names in `NEEDED` that a model has. An operator counts only if it works on `kind`."""
    model = schema.ModelT.InitFromPackedBuf(data, 0)
    graph = model.subgraphs[0]
    wanted = schema.TensorType.INT8 if kind == "int8" else schema.TensorType.FLOAT32
    if len(graph.inputs) > 1:
        yield "several inputs"
    if len(graph.outputs) > 1:
        yield "several outputs"
    for operator in graph.operators:
        name = name_of(
            schema.BuiltinOperator, model.operatorCodes[operator.opcodeIndex].builtinCode
        )
        tensors = [graph.tensors[index] for index in operator.inputs if index >= 0]
        if name == "QUANTIZE" and tensors[0].type != wanted:
            yield "QUANTIZE from floats"
        if tensors[0].type != wanted and name not in {*SHAPE_OPERATORS, "WHILE"}:
            continue
        yield name
        yield from (f"{name} {it}" for it in options_of(name, operator.builtinOptions, tensors))
        if activation := getattr(operator.builtinOptions, "fusedActivationFunction", 0):
            yield f"fused {name_of(schema.ActivationFunctionType, activation)}"
        if name == "MEAN":
            axes = np.frombuffer(bytes(model.buffers[tensors[1].buffer].data), np.int32)
            if np.ptp(axes % len(tensors[0].shape)) >= len(axes):
                yield "MEAN axes apart"


def is_rescaling_relu6(model: Any, operator: Any) -> bool:
    (graph,) = model.subgraphs
    if model.operatorCodes[operator.opcodeIndex].builtinCode != schema.BuiltinOperator.RELU6:
        return False
    first, second = (graph.tensors[k].quantization for k in (*operator.inputs, *operator.outputs))
    return first.scale is not None and (*first.scale, *first.zeroPoint) != (
        *second.scale,
        *second.zeroPoint,
    )


def run(recipe: Recipe, data: bytes, inputs: list[Array]) -> list[Array]:
    """TFLite Micro's outputs, but for what the module's description says of RELU6."""
    model = schema.ModelT.InitFromPackedBuf(data, 0)
    graph = model.subgraphs[0]
    if recipe.needs_reference:
        return reference(data, [inputs], len(graph.outputs))[0]
    if not any(is_rescaling_relu6(model, operator) for operator in graph.operators):
        return micro(data, [inputs], len(graph.outputs))[0]
    values = dict(zip(graph.inputs, inputs, strict=True))
    for operator in graph.operators:
        alone, builder = copy.deepcopy(model), flatbuffers.Builder()
        (part,), alone.signatureDefs = alone.subgraphs, None
        part.operators, part.outputs = [operator], operator.outputs
        part.inputs = [tensor for tensor in operator.inputs if tensor in values]
        builder.Finish(alone.Pack(builder), b"TFL3")
        runner = reference if is_rescaling_relu6(model, operator) else micro
        operands = [values[tensor] for tensor in part.inputs]
        values[operator.outputs[0]] = runner(bytes(builder.Output()), [operands], 1)[0][0]
    return [values[tensor] for tensor in graph.outputs]


def vectors(recipe: Recipe, data: bytes) -> dict[str, list[Array]]:
    """Random inputs, and their outputs. Integer inputs take the whole of their range."""
    graph = schema.ModelT.InitFromPackedBuf(data, 0).subgraphs[0]
    inputs, outputs = [], []
    for _ in range(SAMPLES):
        sample = [
            np.random.randint(-128, 128, tensor.shape, np.int8)
            if tensor.type == schema.TensorType.INT8
            else np.random.randint(-32768, 32768, tensor.shape, np.int16)
            if tensor.type == schema.TensorType.INT16
            else draw(recipe, tensor.shape)
            for tensor in (graph.tensors[index] for index in graph.inputs)
        ]
        inputs.append(sample)
        outputs.append(run(recipe, data, sample))
    return {
        side: [np.concatenate(arrays) for arrays in zip(*samples, strict=True)]
        for side, samples in [("in", inputs), ("out", outputs)]
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder: Path = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)

    missing = {kind: set(names) for kind, names in NEEDED.items()}
    for recipe in RECIPES:
        for kind in recipe.types:
            name, data = f"{recipe.name}_{kind}", convert(recipe, kind)
            missing.get(kind, set()).difference_update(features(data, kind))
            (folder / f"{name}.tflite").write_bytes(data)
            for side, arrays in vectors(recipe, data).items():
                for index, array in enumerate(arrays):
                    assert np.ptp(array.astype(float)) > 0, f"{name} has a constant {side}put"
                    np.save(folder / f"{name}.{side}{index if len(arrays) > 1 else ''}.npy", array)

    data = convert(Recipe("unsupported", unsupported), "f32")
    (folder / "unsupported.tflite").write_bytes(data)
    missing["unsupported"] = UNSUPPORTED - set(features(data, "f32"))
    assert not any(missing.values()), f"no model has {missing}"


if __name__ == "__main__":
    main()
