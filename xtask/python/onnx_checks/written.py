"""Models in ONNX's text form, for what PyTorch does not export, with ONNX Runtime's results."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

# A vector `x` of 4 gives `y`, unless a model says otherwise.
VECTORS = "(float[4] x) => (float[4] y)"

GOOD = {
    "boards/functions": (18, f"""{VECTORS} <float[4] gain = {{1, -2, 3, 0.5}}> {{
        a = own.Twice <slope = 0.3> (x, gain)
        y = own.Twice (a)
    }}
    <domain: "own", opset_import: ["": 18, "own": 1]>
    Twice <slope: float = 0.1> (x, gain) => (y) {{
        a = own.Once <alpha: float = @slope> (x, gain)
        y = own.Once (a)
    }}
    <domain: "own", opset_import: ["": 18]>
    Once <alpha> (x, gain) => (y) {{
        a = LeakyRelu <alpha: float = @alpha> (x)
        row = Constant <value_ints = [1, 4]> ()
        b = Reshape (a, row)
        mixer = Constant <
            value = float[4, 4] {{1, 2, 0, 0, 0, 1, -1, 0, 3, 0, 1, 0, 0, 0, 1, -1}}
        > ()
        c = Gemm (b, mixer, gain)
        y = Squeeze (c)
    }}"""),
    "boards/control": (18, """(float[4, 3] x) => (float[3, 4] y) <
        float[3] decay = {0.5, -0.25, 0.9}, int64 turns = {3}
    > {
        zero = Constant <value = float[3] {0, 0, 0}> ()
        last, levels = Scan <
            num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
            body = step (float[3] level, float[3] row) => (float[3] next, float[3] shown) {
                kept = Mul (level, decay)
                next = Add (kept, row)
                shown = Tanh (next)
            }> (zero, x)
        y = Loop <body = turn (int64 k, bool on, float[3, 4] a) => (bool still, float[3, 4] b) {
            still = Identity (on)
            total = ReduceSum <keepdims = 0> (a)
            none = Constant <value_float = 0.0> ()
            is_positive = Greater (total, none)
            b = If <
                then_branch = yes () => (float[3, 4] c) { root = Sqrt (total) c = Sub (a, root) },
                else_branch = no () => (float[3, 4] d) { d = Exp (a) }
            > (is_positive)
        }> (turns, "", levels)
    }"""),
    "old_opset": (11, """(float[2, 3, 4] x) => (float[2, 3, 8] y) <
        float[0] roi = {}, float[3] scales = {1, 1, 2}
    > {
        spread = Softmax (x)
        a, b = Split <axis = 2, split = [1, 3]> (spread)
        sums = ReduceSum <axes = [2], keepdims = 0> (b)
        column = Unsqueeze <axes = [-1]> (sums)
        c = Mul (x, column)
        d = Sub (c, a)
        y = Resize <mode = "linear"> (d, roi, scales)
    }"""),
    "sequences": (18, """(float[3, 2] x) => (float[4, 2] y) <int64 last = {-1}> {
        rows = SplitToSequence <keepdims = 0> (x)
        row = SequenceAt (rows, last)
        square = Mul (row, row)
        longer = SequenceInsert (rows, square, last)
        y = ConcatFromSequence <axis = 0, new_axis = 1> (longer)
    }"""),
    "ragged": (18, """(float[4, 2, 1] x) => (float[4, 2, 2, 1] y) <
        float[2, 4, 1] w = {1, -2, 0.5, 3, -1, 0.7, 2, 1},
        float[2, 4, 1] r = {0.3, 1, -1, 2, 1, -0.5, 0.2, 1},
        float[2, 3] p = {0.5, -1, 0.25, 1, 2, -0.5}, int32[2] lengths = {2, 4}
    > {
        y = LSTM <hidden_size = 1, direction = "bidirectional", clip = 1.5,
            activation_alpha = [0.3, 0.1], activation_beta = [0.4],
            activations = ["HardSigmoid", "Tanh", "Softsign", "Sigmoid", "LeakyRelu", "Tanh"]
        > (x, w, r, "", lengths, "", "", p)
    }"""),
    # 15360 is 1 in float16, and 16256 in bfloat16.
    "halves": (18, f"""{VECTORS} <
        float16[4] a = {{15360, 49152, 13653, 1}}, bfloat16[4] b = {{16256, 49024, 16043, 0}}
    > {{
        c = Cast <to = 1> (a)
        d = Cast <to = 1> (b)
        e = Mul (x, c)
        y = Add (e, d)
    }}"""),
    "edges": (18, f"""{VECTORS} <uint64[1] unused = {{1}}, float far = {{3e38}}> {{
        a = Celu <alpha = -1.0> (x)
        b = Acosh (far)
        y = Add (a, b)
    }}"""),
    "counter": (18, """(float[3, 2] x) => (float[2, 1, 2] y) <int64 turns = {2}> {
        y = Loop <body = turn (int64[1] k, bool on) => (bool still, float[1, 2] row) {
            still = Identity (on)
            row = Gather (x, k)
        }> (turns, "")
    }"""),
    "unsorted": (18, f"{VECTORS} {{ y = Sub (a, b) b = Exp (a) a = Neg (x) }}"),
    # The first three run in tiles. The others only look as if they could.
    "attention": (18, """(float[2, 3, 4] x) => (float[6, 2, 3, 4] y) <
        float two = {2}, float low = {-1e4}, float zero = {0},
        float[3] bias = {0.5, -1, 2}, bool[3, 3] seen = {0, 0, 0, 1, 1, 0, 1, 0, 1}
    > {
        keys = Transpose <perm = [0, 2, 1]> (x)
        a1 = MatMul (x, keys) a2 = Div (a1, two) a3 = Add (bias, a2) a4 = Softmax (a3)
        a5 = IsNaN (a4) a6 = Where (a5, zero, a4) a = MatMul (a6, x)
        b1 = MatMul (a, keys) b2 = Mul (two, b1) b3 = Where (seen, b2, low) b4 = Add (b3, bias)
        b5 = Softmax <axis = 2> (b4) b = MatMul (b5, a)
        c1 = MatMul (b, keys) c2 = Where (seen, low, c1) c3 = Softmax (c2) c = MatMul (c3, x)
        d1 = MatMul (x, keys) d2 = Softmax <axis = 1> (d1) d = MatMul (d2, x)
        e1 = MatMul (x, keys) e2 = Add (e1, bias) e3 = Mul (e2, two) e4 = Softmax (e3)
        e5 = IsNaN (e4) e6 = Where (e5, zero, e4) e = MatMul (e6, x)
        f1 = MatMul (x, keys) f2 = Div (two, f1) f3 = Softmax (f2) f = MatMul (f3, x)
        joined = Concat <axis = 0> (a, b, c, d, e, f)
        shape = Constant <value_ints = [6, 2, 3, 4]> ()
        y = Reshape (joined, shape)
    }"""),
}  # fmt: skip

ENDLESS = "turn (int64 k, bool on, float[4] a) => (bool on, float[4] b) { b = Neg (a) }"


def doubling(body: str) -> str:
    """A model that runs `body`, from `x` to `y`, 4,096 times."""
    head = '<domain: "own", opset_import: ["": 18, "own": 1]>'
    calls = [
        f"{head} F{k + 1} (x) => (y) {{ a = own.F{k} (x) y = own.F{k} (a) }}" for k in range(12)
    ]
    return f"{VECTORS} {{ y = own.F12 (x) }} {head} F0 (x) => (y) {{ {body} }} {' '.join(calls)}"


# Each is refused as it loads or as it runs, or else cannot be traced.
BAD = {
    "unsupported": (18, """(float[4] x, string[1] word) => (float[4] y) {
        a = Frobnicate (x)
        b = Frobnicate (a)
        c = Relu <slope = 2> (b)
        d = Cast <to = 14> (c)
        e = Pad <mode = "mirror", extra = 1> (d, x)
        y = own.Secret (e)
    }"""),
    "cycle": (18, f"{VECTORS} {{ a = Add (x, y) y = Neg (a) }}"),
    "future": (99, f"{VECTORS} {{ y = Neg (x) }}"),
    "recursive": (18, f"""{VECTORS} {{ y = own.Again (x) }}
        <domain: "own", opset_import: ["own": 1]> Again (x) => (y) {{ y = own.Again (x) }}"""),
    "hollow": (18, f"{VECTORS} <float[1000000, 1000000] w = {{1}}> {{ y = Add (x, w) }}"),
    "huge": (18, f"""{VECTORS} <int64[2] sizes = {{1000000000, 4}}> {{
        a = Expand (x, sizes) y = ReduceSum (a)
    }}"""),
    "outer": (18, f"""{VECTORS} <
        int64[3] rows = {{30000, 1, 4}}, int64[2] columns = {{30000, 4}}
    > {{
        a = Expand (x, rows) b = Expand (x, columns) y = Mul (a, b)
    }}"""),
    "endless": (18, f'{VECTORS} {{ y = Loop <body = {ENDLESS}> ("", "", x) }}'),
    "wordy": (18, doubling(f'y = Einsum <equation = "i{" " * 8000}"> (x)')),
    "long_trace": (18, doubling("a = Cast <to=7> (x) b = BitwiseAnd (a, a) y = Cast <to=1> (b)")),
    "product": (18, f"""{VECTORS} <int64[2] sizes = {{8000, 8000}}> {{
        a = ConstantOfShape (sizes) y = MatMul (a, a)
    }}"""),
    "nonzero": (18, "(float[4] x) => (int64[1, n] y) { y = NonZero (x) }"),
}  # fmt: skip


def save(path: Path, opset: int, text: str) -> None:
    header = f'<ir_version: 9, opset_import: ["": {opset}, "own": 1]>'
    onnx.save(onnx.parser.parse_model(f"{header} model {text}"), path)


def write(folder: Path) -> None:
    random = np.random.default_rng(0)
    for name, (opset, text) in GOOD.items():
        save(path := folder / f"{name}.onnx", opset, text)
        session = onnxruntime.InferenceSession(path)
        arrays: dict[str, Any] = {"x": random.standard_normal(session.get_inputs()[0].shape, "f4")}
        np.savez(path.with_suffix(".npz"), y=session.run(["y"], arrays)[0], **arrays)
    for name, (opset, text) in BAD.items():
        save(folder / f"bad/{name}.onnx", opset, text)
