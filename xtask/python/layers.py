"""`python -m layers OUT_FILE` writes what PyTorch's layers, losses and optimisers give in float64.

The file maps the name of each case to its groups, and each group maps names to arrays. The tests in
`autodiff/tests/suite` read it, and repeat each case's settings.
"""

import argparse
import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn, optim
from torch.optim import lr_scheduler

STEPS = 5
RATE = 0.1

Group = dict[str, Any]
Case = dict[str, Group]
Recipe = Callable[[], Case]


def draw(*shape: int) -> Tensor:
    """Values between -2 and 2 that have few digits, to keep the file small."""
    return torch.randint(-200, 201, shape).double() / 100


def encode(arrays: Mapping[str, Tensor | None]) -> Group:
    return {
        name: {
            "dtype": str(array.dtype).removeprefix("torch."),
            "shape": list(array.shape),
            "values": array.flatten().tolist(),
        }
        for name, array in arrays.items()
        if array is not None
    }


def randomise(module: nn.Module) -> None:
    """Replaces every float, since the initial ones and zeros would hide mistakes."""
    for name, array in module.double().state_dict().items():
        if array.is_floating_point():
            values = draw(*array.shape) / 2
            array.copy_(values.abs() + 0.5 if name == "running_var" else values)


def call(module: nn.Module, *inputs: Tensor) -> Any:
    return module(*inputs)


def layer(module: nn.Module, *inputs: Tensor, forward: Callable[..., Any] = call) -> Case:
    """One pass, the gradients of its squared error, and the state after `STEPS` of descent."""
    randomise(module)
    named = {str(k): x.requires_grad_(x.is_floating_point()) for k, x in enumerate(inputs)}
    case = {"state": encode(module.state_dict()), "inputs": encode(named)}
    output = forward(module, *inputs)
    target = draw(*output.shape)
    torch.autograd.backward(nn.functional.mse_loss(output, target))
    case["results"] = encode({"output": output, "target": target})
    case["gradients"] = encode({name: p.grad for name, p in module.named_parameters()})
    case["input_gradients"] = encode({name: x.grad for name, x in named.items()})
    if case["gradients"]:
        optimizer = optim.SGD(module.parameters(), RATE)
        optimizer.step()
        for _ in range(STEPS - 1):
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.mse_loss(forward(module, *inputs), target))
            optimizer.step()
    case["trained"] = encode(module.state_dict())
    return case


def unroll_gru(cell: nn.Module, sequence: Tensor, hidden: Tensor) -> Tensor:
    for x in sequence:
        hidden = cell(x, hidden)
    return hidden


def unroll_lstm(cell: nn.Module, sequence: Tensor, hidden: Tensor, memory: Tensor) -> Tensor:
    for x in sequence:
        hidden, memory = cell(x, (hidden, memory))
    return torch.stack([hidden, memory])


def stacked(module: nn.Module, sequence: Tensor, *state: Tensor) -> Tensor:
    """The outputs and the last state, as one array."""
    outputs, last = module(sequence, state[0] if len(state) == 1 else state or None)
    return torch.cat([x.flatten() for x in (outputs, *last)])


class GroupedAttention(nn.Module):  # type: ignore[misc, unused-ignore]
    """Causal, with four query heads and two key heads, each of width 2."""

    def __init__(self) -> None:
        super().__init__()
        self.in_proj_weight = nn.Parameter(torch.empty(16, 8))
        self.in_proj_bias = nn.Parameter(torch.empty(16))
        self.out_proj = nn.Linear(8, 8)

    def forward(self, x: Tensor) -> Any:
        parts = (x @ self.in_proj_weight.T + self.in_proj_bias).split([8, 4, 4], -1)
        q, k, v = (part.unflatten(-1, (-1, 2)).transpose(1, 2) for part in parts)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return self.out_proj(mixed.transpose(1, 2).flatten(2))


def attend(module: nn.Module, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Any:
    # The file's bool masks are true where a query may look, and PyTorch's where it may not.
    if mask is not None and mask.dtype == torch.bool:
        mask = ~mask
    return module(q, k, v, attn_mask=mask)[0]


def attention(*mask: Tensor) -> Case:
    module = nn.MultiheadAttention(6, 2, batch_first=True)
    return layer(module, draw(2, 3, 6), draw(2, 4, 6), draw(2, 4, 6), *mask, forward=attend)


def classes_last(loss: nn.Module, logits: Tensor, classes: Tensor) -> Any:
    return loss(logits.movedim(-1, 1), classes)


LAYERS: dict[str, Recipe] = {
    "linear": lambda: layer(nn.Linear(4, 3), draw(2, 3, 4)),
    "linear_without_bias": lambda: layer(nn.Linear(4, 3, bias=False), draw(4)),
    "conv1d": lambda: layer(nn.Conv1d(2, 3, 3, bias=False), draw(2, 2, 5)),
    "conv1d_grouped": lambda: layer(
        nn.Conv1d(4, 6, 3, stride=2, padding=1, dilation=2, groups=2), draw(2, 4, 8)
    ),
    "conv2d": lambda: layer(nn.Conv2d(2, 3, (2, 3)), draw(2, 2, 3, 5)),
    "conv2d_grouped": lambda: layer(
        nn.Conv2d(4, 2, (3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 3), groups=2),
        draw(2, 4, 4, 3),
    ),
    "embedding": lambda: layer(nn.Embedding(5, 3), torch.tensor([[1, 4, 1], [0, 1, 4]])),
    "layer_norm": lambda: layer(nn.LayerNorm(4), draw(2, 3, 4)),
    "layer_norm_epsilon": lambda: layer(nn.LayerNorm(4, eps=0.1), draw(3, 4)),
    "rms_norm": lambda: layer(nn.RMSNorm(4, eps=1e-5), draw(2, 3, 4)),
    "rms_norm_epsilon": lambda: layer(nn.RMSNorm(4, eps=0.1), draw(3, 4)),
    # The input is small, so that the epsilon shows.
    "rms_norm_machine_epsilon": lambda: layer(nn.RMSNorm(4), draw(3, 4) * 1e-8),
    "batch_norm_training_rank2": lambda: layer(nn.BatchNorm1d(3), draw(5, 3)),
    "batch_norm_inference_rank2": lambda: layer(nn.BatchNorm1d(3).eval(), draw(5, 3)),
    "batch_norm_training_rank4": lambda: layer(
        nn.BatchNorm2d(3, eps=0.01, momentum=0.3), draw(2, 3, 2, 3)
    ),
    "batch_norm_inference_rank4": lambda: layer(
        nn.BatchNorm2d(3, eps=0.01).eval(), draw(2, 3, 2, 3)
    ),
    "gru": lambda: layer(nn.GRUCell(2, 3), draw(4, 2, 2), draw(2, 3), forward=unroll_gru),
    "lstm": lambda: layer(
        nn.LSTMCell(2, 3), draw(4, 2, 2), draw(2, 3), draw(2, 3), forward=unroll_lstm
    ),
    "gru_layers": lambda: layer(nn.GRU(2, 3, 2), draw(4, 2, 2), draw(2, 2, 3), forward=stacked),
    "gru_unbatched": lambda: layer(
        nn.GRU(2, 2, bias=False, bidirectional=True), draw(3, 2), forward=stacked
    ),
    "lstm_layers": lambda: layer(
        nn.LSTM(3, 2, 2, bidirectional=True),
        draw(3, 1, 3),
        draw(4, 1, 2),
        draw(4, 1, 2),
        forward=stacked,
    ),
    "conv3d": lambda: layer(nn.Conv3d(2, 2, (2, 1, 2), padding=(1, 0, 0)), draw(1, 2, 2, 2, 3)),
    "group_norm": lambda: layer(nn.GroupNorm(2, 4), draw(2, 4, 3)),
    "attention_grouped": lambda: layer(GroupedAttention(), draw(1, 3, 8)),
    "attention": attention,
    "attention_bool_mask": lambda: attention(torch.ones(3, 4, dtype=torch.bool).tril(1)),
    "attention_float_mask": lambda: attention(draw(3, 4)),
}

LOSSES: dict[str, Recipe] = {
    "mse": lambda: layer(nn.MSELoss(), draw(3, 4), draw(3, 4)),
    # Errors inside, outside and exactly at delta, and none at all.
    "huber": lambda: layer(
        nn.HuberLoss(delta=0.75),
        torch.tensor([[0.5, -0.25, 3.0, -2.0], [1.0, -0.5, 1.0, 0.0]]).double(),
        torch.tensor([[0.0, 0.25, 1.0, 0.5], [0.25, 0.25, 1.0, 0.0]]).double(),
    ),
    "binary_cross_entropy": lambda: layer(nn.BCEWithLogitsLoss(), draw(3, 4), draw(3, 4).abs() / 2),
    "binary_cross_entropy_extreme": lambda: layer(
        nn.BCEWithLogitsLoss(),
        torch.tensor([-800, -800, -21, 0, 0, 21, 800, 800]).double(),
        torch.tensor([0, 1, 1, 0, 1, 0, 0, 1]).double(),
    ),
    "cross_entropy": lambda: layer(nn.CrossEntropyLoss(), draw(4, 3), torch.tensor([2, 0, 2, 1])),
    "cross_entropy_rank3": lambda: layer(
        nn.CrossEntropyLoss(),
        draw(2, 3, 4),
        torch.tensor([[3, 0, 1], [1, 1, 2]]),
        forward=classes_last,
    ),
    "cross_entropy_extreme": lambda: layer(
        nn.CrossEntropyLoss(), draw(3, 4) * 1000, torch.tensor([0, 3, 1])
    ),
}


def training(
    make: Callable[[Iterable[Tensor]], Any],
    clip: Callable[[Iterable[Tensor]], Tensor | None] = lambda _: None,
    schedule: Callable[[Any], Any] | None = None,
) -> Case:
    """`STEPS` of an optimiser on a small network, with the loss and any norm before each."""
    model = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2))
    randomise(model)
    x, target = draw(5, 3), draw(5, 2)
    case = {"state": encode(model.state_dict()), "inputs": encode({"0": x, "1": target})}
    optimizer = make(model.parameters())
    scheduler = schedule(optimizer) if schedule else None
    losses, norms = {}, {}
    for step in map(str, range(STEPS)):
        optimizer.zero_grad()
        loss = losses[step] = nn.functional.mse_loss(model[1](model[0](x).tanh()), target)
        torch.autograd.backward(loss)
        norms[step] = clip(model.parameters())
        optimizer.step()
        if scheduler:
            scheduler.step()
    trained = encode(model.state_dict())
    return case | {"losses": encode(losses), "norms": encode(norms), "trained": trained}


def thaw() -> Callable[[Iterable[Tensor]], None]:
    """Leaves the first layer without gradients in the first, second and fourth steps."""
    steps = iter(range(STEPS))

    def drop(parameters: Iterable[Tensor]) -> None:
        if next(steps) in (0, 1, 3):
            for parameter in list(parameters)[:2]:
                parameter.grad = None

    return drop


def cosine(optimizer: Any) -> Any:
    return lr_scheduler.CosineAnnealingLR(optimizer, T_max=8, eta_min=0.01)


def staircase(optimizer: Any) -> Any:
    return lr_scheduler.StepLR(optimizer, step_size=2, gamma=0.5)


def warmup(optimizer: Any) -> Any:
    rise = lr_scheduler.LinearLR(optimizer, start_factor=1 / 3, total_iters=2)
    return lr_scheduler.SequentialLR(optimizer, [rise, cosine(optimizer)], milestones=[3])


def scheduled(schedule: Callable[[Any], Any], steps: int) -> Case:
    """Training under a schedule, and the rates of its first `steps`."""
    optimizer = SGD([torch.zeros(1)])
    scheduler, rates = schedule(optimizer), []
    for _ in range(steps):
        rates.append(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()
    results = encode({"rates": torch.tensor(rates, dtype=torch.float64)})
    return training(SGD, schedule=schedule) | {"results": results}


SGD: Callable[..., Any] = partial(optim.SGD, lr=RATE)
ADAM: Callable[..., Any] = partial(optim.Adam, lr=RATE)

OPTIMIZERS: dict[str, Recipe] = {
    "sgd": lambda: training(SGD),
    "sgd_momentum": lambda: training(partial(SGD, momentum=0.9)),
    "sgd_weight_decay": lambda: training(partial(SGD, weight_decay=0.05)),
    "sgd_momentum_weight_decay": lambda: training(partial(SGD, momentum=0.9, weight_decay=0.05)),
    "adam": lambda: training(ADAM),
    "adam_settings": lambda: training(partial(ADAM, betas=(0.7, 0.9), eps=0.01)),
    "adam_weight_decay": lambda: training(partial(ADAM, weight_decay=0.05)),
    "adamw": lambda: training(partial(optim.AdamW, lr=RATE, weight_decay=0.05)),
    "adamw_thawing": lambda: training(partial(optim.AdamW, lr=RATE, weight_decay=0.05), thaw()),
    "sgd_thawing": lambda: training(partial(SGD, momentum=0.9, weight_decay=0.05), thaw()),
    "rmsprop": lambda: training(partial(optim.RMSprop, lr=RATE)),
    "rmsprop_settings": lambda: training(
        partial(
            optim.RMSprop,
            lr=RATE,
            alpha=0.9,
            eps=0.01,
            weight_decay=0.05,
            momentum=0.5,
            centered=True,
        )
    ),
    "clip_norm": lambda: training(SGD, partial(nn.utils.clip_grad_norm_, max_norm=0.25)),
    "clip_norm_unreached": lambda: training(SGD, partial(nn.utils.clip_grad_norm_, max_norm=100)),
    "clip_value": lambda: training(SGD, partial(nn.utils.clip_grad_value_, clip_value=0.1)),
    "cosine": lambda: scheduled(cosine, 9),
    "staircase": lambda: scheduled(staircase, 9),
    "warmup": lambda: scheduled(warmup, 12),
}


def lines() -> Iterator[str]:
    for name, recipe in (LAYERS | LOSSES | OPTIMIZERS).items():
        # A seed of its own keeps a case the same when others are added.
        torch.manual_seed(zlib.crc32(name.encode()))
        yield f'"{name}":' + json.dumps(recipe(), separators=(",", ":"), allow_nan=False)


def main() -> None:
    parser = argparse.ArgumentParser(prog="layers", description="Write the layers' test cases.")
    parser.add_argument("out_file", type=Path, help="the JSON file to write")
    out_file: Path = parser.parse_args().out_file
    # The order of a parallel sum, and so its last digits, depends on the number of threads.
    torch.set_num_threads(1)
    size = out_file.write_bytes(("{\n" + ",\n".join(lines()) + "\n}\n").encode())
    print(f"{out_file.name}: {size} bytes")


if __name__ == "__main__":
    main()
