"""Usage: python -m bench SYSTEM WORKLOAD. `xtask/src/bench.rs` describes the protocol."""

import json
import sys
import time
from typing import Any

import numpy as np

from bench.systems import SYSTEMS
from bench.workloads import prepare

ROUND_SECONDS = 0.05
SAMPLES = 64


def sample(result: Any) -> list[float]:
    """Elements spread over the whole result."""
    array = np.asarray(result)
    return [float(array.flat[k * (array.size - 1) // (SAMPLES - 1)]) for k in range(SAMPLES)]


def main() -> None:
    work = prepare(SYSTEMS[sys.argv[1]](), sys.argv[2])
    print("absent" if work is None else "ready", flush=True)
    if work is None:
        return
    for _ in sys.stdin:
        samples = [sample(result) for result in work()]
        end, times = time.perf_counter() + ROUND_SECONDS, list[float]()
        while not times or time.perf_counter() < end:
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
        print(json.dumps({"seconds": min(times), "samples": samples}), flush=True)


main()
