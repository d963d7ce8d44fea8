"""Usage: python -m bench SYSTEM WORKLOAD. `xtask/src/bench/worker.rs` describes the protocol."""

import json
import os
import sys
import time
from typing import Any

import numpy as np

from bench.table import Workload, draw, find
from bench.workloads import prepare

ROUND_SECONDS = 0.05
SAMPLES = 64


def sample(workload: Workload, result: Any) -> list[float]:
    """The numbers that every system must agree on, as in `xtask/bench/src/main.rs`."""
    array = np.asarray(result.cpu() if workload.kind == "gpu" else result)
    if workload.work in ("normal", "dropout"):
        return [float((array < k * 0.4 - 3).mean()) for k in range(16)]
    if workload.work == "adam":
        array = np.sign(array - draw([array.shape])[0])
    return [float(array.flat[k * (array.size - 1) // (SAMPLES - 1)]) for k in range(SAMPLES)]


def main() -> None:
    # Compilers chatter, so the answers get the output to themselves.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    workload = find(sys.argv[2])
    work = prepare(sys.argv[1], workload)
    # A first call compiles. Freed pages stay mapped, so it would hide the memory of a `large` row.
    if work is not None and workload.kind != "large":
        work()
    print("absent" if work is None else "ready", file=answers, flush=True)
    if work is None:
        return
    for _ in sys.stdin:
        samples = [sample(workload, result) for result in work()]
        end, times = time.perf_counter() + ROUND_SECONDS, list[float]()
        while not times or time.perf_counter() < end:
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
        print(json.dumps({"seconds": min(times), "samples": samples}), file=answers, flush=True)


main()
