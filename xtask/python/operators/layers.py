"""Operators whose every result reads several elements: filters, pools, reductions and resizing."""

from typing import Any

import numpy as np

from .graph import Case, Family, Graph, Tensor, constant

ACTIVATIONS = "float32 int8 int16"
SAME, VALID = 0, 1


def slide(g: Graph, dilates: bool) -> tuple[list[int], list[int], list[int], dict[str, Any]]:
    """An image's batch and size, the taps of a window, the same of its result, and the options."""
    taps, strides, padding = (
        [g.size(1, 3), g.size(1, 3)],
        [g.size(1, 2), g.size(1, 3)],
        g.size(0, 1),
    )
    dilations = [g.size(1, 2) if dilates else 1 for _ in taps]
    reach = [(count - 1) * step + 1 for count, step in zip(taps, dilations, strict=True)]
    # A streaming layer's one window is its whole image.
    spare = g.pick(0, 4, 4)
    image, batch = [size + g.size(0, spare) for size in reach], g.pick(1, 1, 2)
    result = [
        -((size - (0 if padding == SAME else span - 1)) // -stride)
        for size, span, stride in zip(image, reach, strides, strict=True)
    ]
    settings = {"padding": padding, "strideH": strides[0], "strideW": strides[1]}
    settings["fusedActivationFunction"] = g.pick(0, 0, 1, 2, 3)
    if dilates:
        settings |= {"dilationHFactor": dilations[0], "dilationWFactor": dilations[1]}
    return [batch, *image], taps, [batch, *result], settings


def some_bias(g: Graph, x: Tensor, weights: Tensor, count: int) -> list[Tensor]:
    """None, or one of either width."""
    dtype = g.pick("", "", "int32") if g.dtype == "int16" else ""
    return [g.bias(x, weights, count, dtype)] if g.size() > 1 else []


def convolution(g: Graph) -> None:
    (image, taps, result, settings), groups, seen = slide(g, True), g.pick(1, 1, 2), g.size()
    x, count = g.input([*image, groups * seen]), groups * g.size(1, 6)
    weights = g.weights([count, *taps, seen], taps[0] * taps[1] * seen, g.pick(0, 0, None))
    inputs = [x, weights, *some_bias(g, x, weights, count)]
    g.end("CONV_2D", inputs, [g.tensor([*result, count])], "Conv2D", **settings)


def depthwise(g: Graph) -> None:
    (image, taps, result, settings), channels = slide(g, True), g.size(1, 9)
    settings["depthMultiplier"] = g.pick(1, 1, 2)
    x, count = g.input([*image, channels]), channels * settings["depthMultiplier"]
    weights = g.weights([1, *taps, count], taps[0] * taps[1], g.pick(3, 3, None))
    inputs = [x, weights, *([g.bias(x, weights, count)] if g.size() > 1 else [])]
    g.end("DEPTHWISE_CONV_2D", inputs, [g.tensor([*result, count])], "DepthwiseConv2D", **settings)


def frames(g: Graph) -> None:
    """A streaming layer, on some channels of the newest frames."""
    taps, count, start = g.size(1, 9), 4 * g.size(1, 12), [0, g.size(0, 2), 0, g.size(0, 5)]
    whole = g.input([1, start[1] + taps, 1, start[3] + count])
    x, weights = whole.like([1, taps, 1, count]), g.weights([1, taps, 1, count], taps, 3)
    g.add("SLICE", [whole, constant(start), constant([-1] * 4)], [x])
    inputs, y = [x, weights, g.bias(x, weights, count)], g.tensor([1, 1, 1, count])
    settings = {"padding": VALID, "strideH": 1, "strideW": 1, "depthMultiplier": 1}
    settings["fusedActivationFunction"] = g.size(0, 3)
    g.end("DEPTHWISE_CONV_2D", inputs, [y], "DepthwiseConv2D", **settings)


def transposed(g: Graph) -> None:
    (image, taps, result, settings), channels, count = slide(g, False), g.size(), g.size()
    x, weights = g.input([*result, channels]), g.weights([count, *taps, channels], 2 * channels, 0)
    inputs = [constant([*image, count]), weights, x]
    inputs += [g.bias(x, weights, count)] if g.flip() else []
    g.end("TRANSPOSE_CONV", inputs, [g.tensor([*image, count])], "TransposeConv", **settings)


def dense(g: Graph) -> None:
    rows, depth, count, keeps = [g.size(1, 2), g.size(1, 3)], g.size(1, 40), g.size(1, 9), g.flip()
    x, weights = g.input([*rows, depth]), g.weights([count, depth], depth, g.pick(0, None))
    y = g.tensor([*rows, count] if keeps else [rows[0] * rows[1], count])
    settings = {"keepNumDims": keeps, "fusedActivationFunction": g.pick(0, 0, 1, 3)}
    inputs = [x, weights, *some_bias(g, x, weights, count)]
    g.end("FULLY_CONNECTED", inputs, [y], "FullyConnected", **settings)


def packed_dense(g: Graph) -> None:
    """Its weights are 4 bits each."""
    x, count = g.input([1, g.size(2, 20)]), g.size(2, 9)
    weights = Tensor("int4", [count, x.shape[1]], np.array([0.05], np.float32))
    weights.data = g.random.integers(0, 256, (count * x.shape[1] + 1) // 2, np.uint8)
    inputs = [x, weights, g.bias(x, weights, count)]
    g.end("FULLY_CONNECTED", inputs, [g.tensor([1, count])], "FullyConnected")


def matmul(g: Graph) -> None:
    (rows, depth, columns), turns = (g.size(1, 6) for _ in range(3)), [g.flip(), g.flip()]
    batch = [g.size(1, 3) for _ in range(g.size(0, 2))]
    other = g.pick(batch, [], [g.pick(1, size) for size in batch])
    a = g.input([*batch, *[rows, depth][:: -1 if turns[0] else 1]])
    shape = [*other, *[depth, columns][:: -1 if turns[1] else 1]]
    is_constant = g.dtype != "int16" and g.flip()
    b = g.weights(shape, depth) if is_constant else g.input(shape, -1, 1)
    y = g.tensor([*batch, rows, columns], -5, 5)
    g.end("BATCH_MATMUL", [a, b], [y], "BatchMatMul", adjX=turns[0], adjY=turns[1])


def pool(name: str) -> Case:
    def case(g: Graph) -> None:
        (image, taps, result, settings), channels = slide(g, False), g.size()
        x, window = g.input([*image, channels]), {"filterHeight": taps[0], "filterWidth": taps[1]}
        g.end(name, [x], [x.like([*result, channels])], "Pool2D", **settings, **window)

    return case


def reduction(name: str, most: float | None = None) -> Case:
    """With no `most`, the output has the input's scaling."""

    def case(g: Graph) -> None:
        bounds = {"REDUCE_ALL": (-1, 4), "REDUCE_ANY": (-4, 1), "REDUCE_PROD": (-1.5, 1.5)}
        x, keeps = g.input(g.sizes(2), *bounds.get(name, (-3, 3))), g.flip()
        rank = len(x.shape)
        axes = [g.size(-rank, rank - 1) for _ in range(g.size(1, rank - 1))]
        shape = np.zeros(x.shape).sum(tuple({axis % rank for axis in axes}), keepdims=keeps).shape
        y = x.like(shape) if most is None or g.size() == 1 else g.tensor(shape, -most, most)
        g.end(name, [x, constant(axes)], [y], "Reducer", keepDims=keeps)

    return case


def position(name: str, options: str) -> Case:
    def case(g: Graph) -> None:
        x = g.input(g.sizes(2, least=2))
        axis = g.size(-len(x.shape), len(x.shape) - 1)
        y = Tensor("int32", np.zeros(x.shape).sum(axis).shape)
        g.end(name, [x, constant([axis])], [y], options, outputType=2)

    return case


def cumsum(g: Graph) -> None:
    x = g.input(g.sizes(least=2))
    inputs = [x, constant(g.size(-len(x.shape), len(x.shape) - 1))]
    g.end("CUMSUM", inputs, [g.tensor(x.shape)], "Cumsum", exclusive=g.flip(), reverse=g.flip())


def softmax(target: str = "") -> Case:
    def case(g: Graph) -> None:
        most, dtype = g.pick(1, 4, 12), target or g.dtype
        x = g.input(g.sizes(least=2), -most, most)
        scalings: dict[str, Any] = {
            "int8": (2.0**-16, -32768) if target else (1 / 256, -128),
            "int16": (2.0**-15, 0),
        }
        y = Tensor(dtype, x.shape, *scalings.get(g.dtype, ()))
        g.end("SOFTMAX", [x], [y], "Softmax", beta=g.pick(1.0, 1.0, 0.6))

    return case


def by_rows(name: str, options: str, scale: float, zero: int) -> Case:
    def case(g: Graph) -> None:
        most = g.pick(1, 4, 12)
        x = g.input(g.sizes(least=2), -most, most)
        g.end(name, [x], [Tensor(g.dtype, x.shape, x.scale and scale, zero)], options)

    return case


def resize(name: str, options: str) -> Case:
    def case(g: Graph) -> None:
        x = g.input([g.size(1, 2), g.size(), g.size(), g.size(1, 3)])
        sizes = [g.pick(g.size(1, 9), size * g.size(1, 3)) for size in x.shape[1:3]]
        settings = g.pick({}, {"alignCorners": True}, {"halfPixelCenters": True})
        y = x.like([x.shape[0], *sizes, x.shape[3]])
        g.end(name, [x, constant(sizes)], [y], options, **settings)

    return case


def detection(g: Graph) -> None:
    boxes, classes, most, is_regular = g.size(20, 30), g.size(1, 3), g.size(1, 4), g.flip()
    scores = g.input([1, boxes, classes + g.size(0, 1)], 0, 1)
    # Quantised scores are often equal.
    g.inputs[scores] = np.round(g.inputs[scores] * 16) / np.float32(16)
    g.end(
        "TFLite_Detection_PostProcess",
        [g.input([1, boxes, 4]), scores, g.fill(g.tensor([boxes, 4]), 0.2, 0.8)],
        [g.tensor(shape) for shape in ([1, most, 4], [1, most], [1, most], [1])],
        max_detections=most,
        max_classes_per_detection=1,
        detections_per_class=g.size(1, 3),
        use_regular_nms=is_regular,
        # Only the regular kind clears the rows that it does not use.
        nms_score_threshold=g.pick(0.1, 0.95) if is_regular else 0.1,
        nms_iou_threshold=g.pick(0.4, 0.6),
        num_classes=classes,
        **{"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0},
    )


CASES: Family = {
    "conv_2d": (convolution, ACTIVATIONS),
    "depthwise_conv_2d": (depthwise, ACTIVATIONS),
    "depthwise_frames": (frames, "int8"),
    "transpose_conv": (transposed, ACTIVATIONS),
    "fully_connected": (dense, ACTIVATIONS),
    "fully_connected_int4": (packed_dense, "int8"),
    "batch_matmul": (matmul, ACTIVATIONS),
    "average_pool_2d": (pool("AVERAGE_POOL_2D"), ACTIVATIONS),
    "max_pool_2d": (pool("MAX_POOL_2D"), ACTIVATIONS),
    "l2_pool_2d": (pool("L2_POOL_2D"), "float32"),
    "mean": (reduction("MEAN", 2), ACTIVATIONS),
    "sum": (reduction("SUM", 8), ACTIVATIONS),
    "reduce_max": (reduction("REDUCE_MAX"), ACTIVATIONS),
    "reduce_min": (reduction("REDUCE_MIN"), "float32 int8"),
    "reduce_prod": (reduction("REDUCE_PROD"), "float32"),
    "reduce_all": (reduction("REDUCE_ALL"), "bool"),
    "reduce_any": (reduction("REDUCE_ANY"), "bool"),
    "arg_max": (position("ARG_MAX", "ArgMax"), "float32 int8"),
    "arg_min": (position("ARG_MIN", "ArgMin"), "float32 int8"),
    "cumsum": (cumsum, "float32"),
    "softmax": (softmax(), ACTIVATIONS),
    "softmax_to_int16": (softmax("int16"), "int8"),
    "log_softmax": (by_rows("LOG_SOFTMAX", "LogSoftmax", 1 / 16, 127), "float32 int8"),
    "l2_normalization": (by_rows("L2_NORMALIZATION", "L2Norm", 1 / 128, 0), "float32 int8"),
    "detection": (detection, "float32"),
    "resize_nearest": (resize("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"), ACTIVATIONS),
    "resize_bilinear": (resize("RESIZE_BILINEAR", "ResizeBilinear"), ACTIVATIONS),
}
