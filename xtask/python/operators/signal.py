"""The operators of TFLite Micro's Signal library."""

import numpy as np

from .graph import Family, Graph, Tensor, constant

#: The code of int16 in an option that names a type.
INT16 = 7


def samples(g: Graph, shape: list[int]) -> Tensor:
    most = g.pick(50, 3000, 40000)
    return g.feed(Tensor("int16", shape), -most, most)


def levels(g: Graph, count: int, most_bits: int, dtype: str = "uint32") -> Tensor:
    """An input whose elements have any number of bits."""
    x = g.feed(Tensor(dtype, [count]))
    g.inputs[x] = np.exp2(g.random.uniform(-1, most_bits, g.inputs[x].shape)).astype(dtype)
    return x


def window(g: Graph) -> None:
    x = samples(g, [g.size(1, 2), g.size(4, 30)])
    weights = g.fill(x.like(x.shape[1:]), 0, 5000)
    g.end("SignalWindow", [x, weights], [x.like(x.shape)], shift=g.size(10, 14))


def auto_scale(g: Graph) -> None:
    x = samples(g, [g.size(4, 30)])
    g.end("SignalFftAutoScale", [x], [x.like(x.shape), Tensor("int32", [])])


def rfft(g: Graph) -> None:
    length, rows = 1 << g.size(2, 9), g.size(1, 2)
    x = samples(g, [rows, g.pick(length, g.size(length // 2, length))])
    g.end("SignalRfft", [x], [x.like([rows, length + 2])], T=INT16, fft_length=length)


def irfft(g: Graph) -> None:
    length, rows = 1 << g.size(2, 9), g.size(1, 2)
    x = samples(g, [rows, length + 2])
    g.end("SignalIrfft", [x], [x.like([rows, length])], T=INT16, fft_length=length)


def energy(g: Graph) -> None:
    count = g.size(4, 20)
    x, y = samples(g, [2 * count]), Tensor("uint32", [count])
    g.end("SignalEnergy", [x], [y], start_index=0, end_index=count)


def filter_bank(g: Graph) -> None:
    widths = [g.size(1, 6) for _ in range(g.size(2, 8))]
    starts, total = np.cumsum([0, *widths[:-1]]), sum(widths)
    weights = [g.fill(Tensor("int16", [total]), 0, 4096) for _ in range(2)]
    bands = [constant(values, "int16") for values in (starts + 2, starts, widths)]
    inputs, y = [levels(g, total + 3, 31), *weights, *bands], Tensor("uint64", [len(widths) - 1])
    sums = y.like(y.shape)
    g.add("SignalFilterBank", inputs, [sums], num_channels=len(widths) - 1)
    shift = g.input([], 0, 4, "int32")
    g.end("SignalFilterBankSquareRoot", [sums, shift], [Tensor("uint32", y.shape)])


def subtraction(g: Graph) -> None:
    x, weights = levels(g, g.size(2, 9), 20), [g.size(100, 9000) for _ in range(2)]
    g.end(
        "SignalFilterBankSpectralSubtraction",
        [x],
        [x.like(x.shape), x.like(x.shape)],
        alternate_one_minus_smoothing=16384 - weights[0],
        alternate_smoothing=weights[0],
        clamping=g.flip(),
        min_signal_remaining=g.size(100, 2000),
        num_channels=x.shape[0],
        one_minus_smoothing=16384 - weights[1],
        smoothing=weights[1],
        smoothing_bits=g.size(0, 10),
        spectral_subtraction_bits=14,
    )


def pcan(g: Graph) -> None:
    x, table = levels(g, g.size(2, 20), 16), g.fill(Tensor("int16", [125]), 0, 300)
    inputs = [x, levels(g, x.shape[0], 30), table]
    g.end("SignalPCAN", inputs, [x.like(x.shape)], snr_shift=g.size(4, 8))


def log(g: Graph) -> None:
    x = levels(g, g.size(2, 20), 28)
    settings = {"input_correction_bits": g.size(0, 3), "output_scale": g.pick(64, 1600)}
    g.end("SignalFilterBankLog", [x], [Tensor("int16", x.shape)], **settings)


def delay(g: Graph) -> None:
    x = samples(g, [g.size(1, 2), g.size(2, 8)])
    g.end("SignalDelay", [x], [x.like(x.shape)], delay_length=g.size(0, 9))


def framer(g: Graph) -> None:
    step, frames, rows = g.size(1, 4), g.size(1, 3), g.size(1, 2)
    x, size = samples(g, [rows, frames * step]), g.size(step, 3 * step)
    outputs = [x.like([rows, frames, size]), Tensor("bool", [])]
    g.end("SignalFramer", [x], outputs, frame_size=size, frame_step=step, prefill=True)


def stacker(g: Graph) -> None:
    x, left = samples(g, [g.size(2)]), g.size(0, 2)
    g.end(
        "SignalStacker",
        [x],
        [x.like([(left + 1) * x.shape[0]]), Tensor("bool", [])],
        num_channels=x.shape[0],
        stacker_left_context=left,
        stacker_right_context=0,
        stacker_step=1,
    )


def overlap_add(g: Graph) -> None:
    step, frames, rows = g.size(1, 4), g.size(1, 3), g.size(1, 2)
    x = samples(g, [rows, frames, g.size(step, 3 * step)])
    g.end("SignalOverlapAdd", [x], [x.like([rows, frames * step])], T=INT16, frame_step=step)


CASES: Family = {
    case.__name__: (case, "int16")
    for case in [
        *(window, auto_scale, rfft, irfft, energy, filter_bank, subtraction, pcan, log),
        *(delay, framer, stacker, overlap_add),
    ]
}
