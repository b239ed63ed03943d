"""recbole-fair export : a run's vectors, fix or checkpoint, or a fix as ONNX."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from recbole_fairness.cli.parsing import Parser
from recbole_fairness.errors import printable


def main(arguments: Sequence[str]) -> None:
    parser = Parser(prog="recbole-fair export", description="Write a run or a fix in another form.")
    parser.add_argument("source", type=Path, help="a run or, with --onnx, a fix")
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--output", type=Path, help="a folder for user_vectors.npz and item_vectors.npz")
    what.add_argument("--fix", type=Path, help="a folder for a fix, which apply and Fix.load take")
    what.add_argument("--checkpoint", type=Path, help="a file that RecBole's load_data_and_model opens")
    what.add_argument("--onnx", type=Path, help="a file for any ONNX runtime, from a fix that reads no labels")
    parser.add_hiding()
    parser.add_switch("--overwrite", "replace an earlier export")
    parser.add_strict()
    options = parser.parse(arguments)
    if options.onnx and (options.hide is not None or options.strength != 1):
        parser.error("--hide and --strength choose a run's variant, so they do not go with --onnx")
    notes = _from_fix(options) if options.onnx else _from_run(options)
    print(printable("\n".join(notes)))


def _from_fix(options: argparse.Namespace) -> list[str]:
    from recbole_fairness.api.estimator import Fix

    return Fix.load(options.source, strict=options.strict).export_onnx(options.onnx, overwrite=options.overwrite)


def _from_run(options: argparse.Namespace) -> list[str]:
    from recbole_fairness.api.run import load_run

    run = load_run(options.source, strict=options.strict)
    exports = {run.export: options.output, run.export_fix: options.fix, run.export_checkpoint: options.checkpoint}
    ((export, path),) = ((export, path) for export, path in exports.items() if path)
    return export(path, hide=options.hide, strength=options.strength, overwrite=options.overwrite)
