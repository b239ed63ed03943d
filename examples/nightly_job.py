"""Two nights of a service with a model of the implicit library. docs/production.md explains each step.

python examples/nightly_job.py dataset/ml-1m
"""

import subprocess
import sys
from pathlib import Path

from implicit_als import write_files

from recbole_fairness import cli

INPUTS = "--users users.csv --attribute gender --vectors user_vectors.npz --item_vectors item_vectors.npz"
HISTORIES = "--seen seen.csv --test test.csv"
OUTPUTS = "--output safe.npz --lists_output lists.csv"


def recbole_fair(command: str, *settings: str) -> None:
    """A refusal exits with 3. That stops the job, and the service keeps last night's files."""
    print(f"$ recbole-fair {command}", flush=True)
    if status := cli.main([*command.split(), *settings]):
        sys.exit(status)


def main(dataset: Path, *settings: str) -> None:
    for night in (1, 2):
        write_files(dataset, seed=night)
        recbole_fair(f"release series{' --new' * (night == 1)} {INPUTS} {HISTORIES} {OUTPUTS}", *settings)
        recbole_fair("export series --onnx series.onnx --overwrite")
        subprocess.run([sys.executable, Path(__file__).with_name("serve_with_onnx.py"), "series"], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
