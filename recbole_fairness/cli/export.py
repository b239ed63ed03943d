"""recbole-fair export : a run's vectors, or its debiasers as a fix."""

from collections.abc import Sequence
from pathlib import Path

from recbole_fairness.cli.parsing import Parser
from recbole_fairness.support.errors import printable


def main(arguments: Sequence[str]) -> None:
    parser = Parser(prog="recbole-fair export", description="Write a run's vectors, or its debiasers as a fix.")
    parser.add_argument("run", type=Path)
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--output", type=Path, help="a folder for user_vectors.npz and item_vectors.npz")
    what.add_argument("--fix", type=Path, help="a folder for a fix, which apply and Fix.load take")
    parser.add_hiding()
    parser.add_switch("--overwrite", "replace an earlier export")
    options = parser.parse(arguments)

    from recbole_fairness.serving.run import load_run

    run = load_run(options.run)
    export = run.export_fix if options.fix else run.export
    folder = options.fix or options.output
    notes = export(folder, hide=options.hide, strength=options.strength, overwrite=options.overwrite)
    print(printable("\n".join(notes)))
