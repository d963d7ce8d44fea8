"""`python -m cases OUT_DIR` writes one `.jsonl` file for each suite."""

import argparse
import json
from collections.abc import Iterable
from pathlib import Path

import torch

from .encoding import Json
from .suites import SUITES


def write(path: Path, cases: Iterable[Json]) -> None:
    """Writes one case a line, and only once all of them have been computed."""
    lines: dict[str, str] = {}
    for case in cases:
        if case["name"] in lines:
            raise ValueError(f"{path.name} has two cases named {case['name']}")
        lines[case["name"]] = json.dumps(case, separators=(",", ":"), allow_nan=False) + "\n"
    size = path.write_bytes("".join(lines.values()).encode())
    print(f"{path.name}: {len(lines)} cases, {size} bytes")


def main() -> None:
    parser = argparse.ArgumentParser(prog="cases", description="Write the conformance cases.")
    parser.add_argument("out_dir", type=Path, help="the directory to write the files in")
    out_dir: Path = parser.parse_args().out_dir
    out_dir.mkdir(parents=True, exist_ok=True)
    # The order of a parallel sum, and so its last digits, depends on the number of threads.
    torch.set_num_threads(1)
    for name, suite in SUITES.items():
        write(out_dir / f"{name}.jsonl", suite())


if __name__ == "__main__":
    main()
