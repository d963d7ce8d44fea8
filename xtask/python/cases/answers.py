"""Runs a program and its derivatives in PyTorch, and judges whether the answer is stable."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .encoding import FLOATS, Json, expected, fill, magnitude
from .graph import Program, Value
from .meaning import OPS

# "output", "grads", "jvp" and "hvp", each a list of arrays: one, or one for each float input.
Answers = dict[str, list[Tensor]]

NUDGE = 1e-5
# With this much amplification, the `f32` tolerance still leaves room for a dozen roundings.
MAX_CONDITION = 25.0


def run(program: Program, order: int, nudge: float = 0.0, nudge_seed: int = 0) -> Answers:
    """The output; from `order` 1 the gradients; from `order` 2 the `jvp` and `hvp` as well.

    With a `nudge`, every float value is moved by up to that fraction as soon as it is made.
    """
    values: dict[Value, Tensor] = {}
    for n, value in enumerate(program.inputs + program.steps):
        if value.op:
            x = OPS[value.op](*(values[arg] for arg in value.args), **value.fields)
        else:
            x = value.tensor.clone().requires_grad_(order > 0 and value.dtype in FLOATS)
        if nudge and value.dtype in FLOATS:
            direction = fill(nudge_seed + 977 * n, x.shape) / 2
            x = x + nudge * direction * x.detach().abs().clamp(min=0.25)
        values[value] = x

    output = values[program.output]
    answers = {"output": [output]}
    floats = {i: values[v] for i, v in enumerate(program.inputs) if v.dtype in FLOATS}
    if order > 0 and floats and output.is_floating_point():
        inputs = list(floats.values())
        w = fill(1000, output.shape).requires_grad_()
        answers["grads"] = _gradients((output * w).sum(), inputs)
        if order > 1:
            # The gradient is J'w. Its product with v has derivative Jv in w, and Hv in the inputs.
            along = torch.zeros((), dtype=output.dtype)
            for i, grad in zip(floats, answers["grads"], strict=True):
                along = along + (grad * fill(2000 + 1000 * i, grad.shape)).sum()
            jvp, *hvp = _gradients(along, [w, *inputs])
            answers |= {"jvp": [jvp], "hvp": hvp}
    # The copy gives storage to the symbolic zeros that some derivatives return.
    return {key: [x.detach().clone() for x in arrays] for key, arrays in answers.items()}


def _gradients(scalar: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
    if not scalar.requires_grad:
        return [torch.zeros_like(x) for x in inputs]
    return list(torch.autograd.grad(scalar, inputs, create_graph=True, materialize_grads=True))


def is_stable(program: Program, order: int, answers: Answers) -> bool:
    """Whether the answers are finite and barely move when every value is nudged.

    Nudging each way finds ties, kinks and poles as well as cancellation.
    """
    for nudge, seed in ((NUDGE, 1), (-NUDGE, 1), (NUDGE, 50_000), (-NUDGE, 50_000)):
        for key, arrays in run(program, order, nudge, seed).items():
            for moved, exact in zip(arrays, answers[key], strict=True):
                if exact.is_floating_point():
                    limit = MAX_CONDITION * NUDGE * max(1.0, magnitude(exact))
                    if not bool(((moved - exact).abs() <= limit).all()):
                        return False
                elif not torch.equal(moved, exact):
                    return False
    return True


def encode(name: str, program: Program, answers: Answers, floor: float = 1.0) -> Json:
    """A whole case. No tolerance is scaled for a magnitude below `floor`."""
    case = program.encode(name)
    for key, arrays in answers.items():
        if key in ("output", "jvp"):
            case[key] = expected(program.output.dtype, arrays[0], program.precision, floor)
        else:
            rest = iter(arrays)
            case[key] = [
                expected(v.dtype, next(rest), program.precision, floor)
                if v.dtype in FLOATS
                else None
                for v in program.inputs
            ]
    return case


def fixed(
    name: str, output: Value, order: int = 2, floor: float = 1.0, unused: Sequence[Value] = ()
) -> Json:
    """A case at a point chosen on purpose, stable or not."""
    program = Program(output, unused)
    answers = run(program, order)
    for key, arrays in answers.items():
        if key != "output" and not all(bool(x.isfinite().all()) for x in arrays):
            raise ValueError(f"{name}: {key} is not finite")
    return encode(name, program, answers, floor)


def refusal(name: str, says: Sequence[str], op: str, *args: Value, **attributes: Any) -> Json:
    """A case whose last step must fail with a message that contains each string of `says`."""
    step = Value("f32", torch.empty(0), attributes, op, args)
    return Program(step).encode(name) | {"error": list(says)}
