"""The benchmarks of docs/results.md.

python benchmarks/run.py              # all of them
python benchmarks/run.py solver main  # some
"""

import argparse
import os
import platform
import tempfile
from pathlib import Path

import against_baselines
import in_parts
import in_service
import nights
import other_users
import torch
import whole_commands
from harness import Bench

_MODULES = (against_baselines, in_parts, in_service, nights, other_users, whole_commands)
BENCHMARKS = {name: benchmark for module in _MODULES for name, benchmark in module.BENCHMARKS.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help=", ".join(BENCHMARKS))
    parser.add_argument("--data_path", default="dataset", help="holds ml-1m")
    parser.add_argument("--base", type=Path, help="a run on ML-1M to reuse (default: a new one of ProtoMF)")
    parser.add_argument("--seed", type=int, default=21, help="the defaults were chosen on seeds below 20")
    parser.add_argument("--full", action="store_true", help="slow baselines to their end, and the larger sizes")
    parser.add_argument("--other_release", type=Path, help="for `main`: a checkout to compare with")
    options = parser.parse_args()
    if unknown := set(options.names) - BENCHMARKS.keys():
        parser.error(f"unknown: {', '.join(unknown)}")
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    print(f"{platform.machine()}, {os.cpu_count()} cores, {device}, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(
            Path(scratch),
            os.path.abspath(options.data_path),
            options.base,
            options.seed,
            options.full,
            options.other_release,
        )
        for name in options.names or BENCHMARKS:
            print(f"\n{name}", flush=True)
            for line in BENCHMARKS[name](bench):
                print(f"  {line}", flush=True)


if __name__ == "__main__":
    main()
