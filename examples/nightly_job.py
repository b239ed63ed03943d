"""The life of a fix beside a model of the implicit library. docs/production.md explains each step.

python examples/nightly_job.py dataset/ml-1m
"""

import shlex
import subprocess
import sys
from pathlib import Path

from implicit_als import write_files

from recbole_fairness import cli

LABELS = "--users users.csv --attribute gender"
MODEL = "--vectors user_vectors.npz --item_vectors item_vectors.npz --seen seen.csv --test test.csv"


def recbole_fair(command: str, *settings: str) -> None:
    """An exit status of 3, from the gate or from a refusal, stops the job before anything is served."""
    print(f"$ recbole-fair {command}", flush=True)
    if status := cli.main([*shlex.split(command), *settings]):
        sys.exit(status)


def release(fix: str, *audit_settings: str) -> None:
    recbole_fair(f"apply {fix} --vectors user_vectors.npz --output {fix}.npz")
    compared = f"--vectors {fix}.npz --base_vectors user_vectors.npz --seen seen.csv"
    recbole_fair(f"audit {LABELS} {compared} --max_above_chance 0.08 --max_above_base 0.02", *audit_settings)
    recbole_fair(f"export {fix} --onnx {fix}.onnx")
    subprocess.run([sys.executable, Path(__file__).with_name("serve_with_onnx.py"), fix], check=True)


def main(dataset: Path, *audit_settings: str) -> None:
    write_files(dataset, seed=1)
    recbole_fair(f"fit {LABELS} {MODEL} --debias blind,blind_lists --output monday", *audit_settings)
    release("monday", *audit_settings)

    write_files(dataset, seed=2)
    recbole_fair(f"fit {LABELS} {MODEL} --previous monday --output tuesday")
    release("tuesday", *audit_settings)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
