"""Operators that keep state, and those that run other graphs."""

import numpy as np

from .graph import Case, Family, Graph, Tensor, constant

TANH = 4


def variable(tensor: Tensor) -> Tensor:
    tensor.is_variable = True
    return tensor


def lstm(g: Graph) -> None:
    steps, batch, width, units = g.size(1, 4), g.size(1, 2), g.size(1, 9), g.size(1, 11)
    is_time_major = g.flip()
    outer = [steps, batch] if is_time_major else [batch, steps]
    x, hidden = g.input([*outer, width]), variable(g.tensor([batch, units], -1, 1))
    cells = (
        Tensor("int16", hidden.shape, 2.0 ** g.size(-13, -10)) if x.scale else x.like(hidden.shape)
    )
    own = [g.weights([units, width], width) for _ in range(4)]
    recurrent = [g.weights([units, units], units) for _ in range(4)]
    biases = [g.bias(x, weights, units) for weights in own]
    inputs = [x, *own, *recurrent, *[None] * 3, *biases, None, None, hidden, variable(cells)]
    settings = {"timeMajor": is_time_major, "cellClip": g.pick(0.0, 10.0, 0.8)}
    g.end(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        inputs + [None] * 4,
        [hidden.like([*outer, units])],
        "UnidirectionalSequenceLSTM",
        fusedActivationFunction=TANH,
        **settings,
    )


def svdf(g: Graph) -> None:
    batch, width, units, rank, steps = g.size(1, 2), g.size(1, 9), g.size(), g.size(1, 2), g.size(2)
    x, features = g.input([batch, width]), g.weights([units * rank, width], width)
    dtype = g.pick("int8", "int16") if x.scale else ""
    memory = variable(g.tensor([batch, steps * units * rank], -4, 4, dtype))
    weights = g.tensor([units * rank, steps], -0.5, 0.5, dtype)
    weights.zero = 0
    bias = g.bias(memory, g.fill(weights, -0.5, 0.5), units, "int32")
    inputs, activation = [x, features, weights, bias, memory], g.size(0, 1)
    y = g.tensor([batch, units], 0 if activation else -3)
    g.end("SVDF", inputs, [y], "SVDF", rank=rank, fusedActivationFunction=activation)


def svdf_halfway(stage: int) -> Case:
    """One of its two multipliers is 1.5 in `float`, and just below that in `double`."""

    def case(g: Graph) -> None:
        scales = [0.055236667] * (stage + 1) + [0.036824446] * (2 - stage)
        x = g.feed(Tensor("int8", [4, 1], scales[0]), -2, 2)
        feature = Tensor("int8", [1, 1], 1.0, data=np.ones([1, 1], np.int8))
        time = Tensor("int16", [1, 2], 1.0, data=np.array([[0, 1]], np.int16))
        bias = Tensor("int32", [1], scales[1], data=np.zeros(1, np.int32))
        state = Tensor("int16", [4, 2], scales[1], is_variable=True)
        y = Tensor("int8", [4, 1], scales[2])
        g.end(
            "SVDF", [x, feature, time, bias, state], [y], "SVDF", rank=1, fusedActivationFunction=1
        )

    return case


def handle(g: Graph, name: str) -> Tensor:
    tensor = Tensor("resource", [])
    g.add("VAR_HANDLE", [], [tensor], "VarHandle", sharedName=name, container="")
    return tensor


def remember(g: Graph, x: Tensor, kept: int, name: str) -> Tensor:
    """The last `kept` rows, which a variable holds, and then those of `x`."""
    (_, new, *rest), start = x.shape, Graph(g.random)
    old, joined, left = (x.like([1, rows, *rest]) for rows in (kept, kept + new, kept))
    start.add("ASSIGN_VARIABLE", [handle(start, name), g.fill(x.like(old.shape))], [])
    g.add("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=start)
    rows = handle(g, name)
    g.add("READ_VARIABLE", [rows], [old])
    g.add("CONCATENATION", [old, x], [joined], "Concatenation", axis=1)
    g.add("SLICE", [joined, constant([0, new, 0, 0]), constant([-1] * 4)], [left])
    g.add("ASSIGN_VARIABLE", [rows, left], [])
    return joined


def ring_buffer(g: Graph) -> None:
    x = g.input([1, g.size(1, 3), 1, g.pick(g.size(), 8, 24)])
    joined = remember(g, x, g.size(1, 6), f"rows{g.size(0, 9999)}")
    # An output that is the joined array itself keeps that from being built in place.
    if g.flip():
        g.outputs.append(joined)
    else:
        g.end("ABS", [joined], [joined.like(joined.shape)])


def wake_word(g: Graph) -> None:
    """Takes a frame of 8 features, and scores the last 5 frames from 0 to 255."""
    frames = remember(g, g.input([1, 1, 1, 8]), 4, "frames")
    taps, features = g.weights([1, 5, 1, 8], 5, 3), g.tensor([1, 1, 1, 8], 0)
    settings = {"padding": 1, "strideH": 1, "strideW": 1, "depthMultiplier": 1}
    inputs = [frames, taps, g.bias(frames, taps, 8)]
    g.add("DEPTHWISE_CONV_2D", inputs, [features], "DepthwiseConv2D", **settings)
    weights, logit = g.weights([1, 8], 8), g.tensor([1, 1])
    inputs = [features, weights, g.bias(features, weights, 1)]
    g.add("FULLY_CONNECTED", inputs, [logit], "FullyConnected")
    score = Tensor("int8", [1, 1], 1 / 256, -128)
    g.add("LOGISTIC", [logit], [score])
    g.end("QUANTIZE", [score], [Tensor("uint8", [1, 1], 1 / 256)])


def exchange(g: Graph) -> None:
    """Two variables take each other's values, so neither can be written first."""
    x, start, number = g.input(g.sizes()), Graph(g.random), g.size(0, 9999)
    names, old = [f"first{number}", f"second{number}"], [x.like(x.shape) for _ in range(2)]
    for name in names:
        start.add("ASSIGN_VARIABLE", [handle(start, name), g.fill(x.like(x.shape))], [])
    g.add("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=start)
    handles, total = [handle(g, name) for name in names], x.like(x.shape)
    g.end("READ_VARIABLE", handles[:1], old[:1])
    g.add("READ_VARIABLE", handles[1:], old[1:])
    g.add("SUB", [old[1], x], [total], "Sub", potScaleInt16=False)
    g.add("ASSIGN_VARIABLE", [handles[0], total], [])
    g.add("ASSIGN_VARIABLE", [handles[1], old[0]], [])


def subgraph(g: Graph, arguments: list[Tensor]) -> tuple[Graph, list[Tensor]]:
    inner = Graph(g.random)
    return inner, [inner.feed(it.like(it.shape)) for it in arguments]


def branch(g: Graph) -> None:
    condition, x, branches = g.input([1], dtype="bool"), g.input(g.sizes()), {}
    for key, name in [("thenSubgraphIndex", "ABS"), ("elseSubgraphIndex", "RELU")]:
        branches[key], arguments = subgraph(g, [x])
        branches[key].end(name, arguments, [x.like(x.shape)])
    g.end("IF", [condition, x], [x.like(x.shape)], "If", **branches)


def loop(g: Graph) -> None:
    x, zero = g.input(g.sizes()), constant([0])
    test, (count, _) = subgraph(g, [zero, x])
    test.end("LESS", [count, constant([g.size(1, 4)])], [Tensor("bool", [1])])
    body, (count, value) = subgraph(g, [zero, x])
    body.end("ADD", [count, constant([1])], [zero.like([1])], "Add")
    body.end("MUL", [value, g.fill(g.tensor(x.shape, -1, 1), -1, 1)], [x.like(x.shape)], "Mul")
    y = x.like(x.shape)
    graphs = {"condSubgraphIndex": test, "bodySubgraphIndex": body}
    g.add("WHILE", [zero, x], [zero.like([1]), y], "While", **graphs)
    g.outputs.append(y)


CASES: Family = {
    "lstm": (lstm, "float32 int8 int16"),
    **{f"svdf_halfway_{stage}": (svdf_halfway(stage), "int8") for stage in range(2)},
    "svdf": (svdf, "float32 int8"),
    "ring_buffer": (ring_buffer, "float32 int8 int16"),
    "exchange": (exchange, "float32 int8"),
    "if": (branch, "float32 int8"),
    "while": (loop, "float32 int8"),
}
