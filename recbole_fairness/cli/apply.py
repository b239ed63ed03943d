"""recbole-fair apply : a stored fix on another file."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from recbole_fairness.cli.parsing import Parser, tell
from recbole_fairness.cli.recommend import write_lists
from recbole_fairness.errors import printable


def main(arguments: Sequence[str]) -> None:
    parser = Parser(prog="recbole-fair apply", description="Apply a fix to known, new and unlabelled users.")
    parser.add_argument("fix", type=Path, help="a folder that fit, release or export --fix wrote")
    parser.add_argument("--users", type=Path, help="a table of user_id and the attributes, if the fix reads labels")
    parser.add_source()
    parser.add_argument("--item_vectors", type=Path, help="the model's, by which the fix checks that it is its own")
    parser.add_argument(
        "--preferences", type=Path, help="a table of user_id, hide and strength; the rest are protected"
    )
    parser.add_argument("--k", type=int, help="with --candidates: items in each list (default: as fitted, usually 10)")
    parser.add_argument("--output", type=Path, required=True, help="vectors in the form in which they came, or lists")
    parser.add_strict()
    parser.add_workers("for a folder of Parquet parts: ")
    options = parser.parse(arguments)
    if options.vectors and options.k is not None:
        parser.error("--k goes with --candidates")
    print("Protection:", *map(printable, _apply(options)), sep="\n  ")


def _apply(options: argparse.Namespace) -> list[str]:
    from recbole_fairness.fix.cluster import Workers
    from recbole_fairness.fix.from_files import Files, apply_to_candidates, apply_to_vectors
    from recbole_fairness.fix.parts import apply_to_parts
    from recbole_fairness.fix.storing import read_fix

    files, workers = Files.named_in(vars(options)), Workers(count=options.workers, scheduler=options.scheduler)
    in_parts = files.has_parts and not (options.candidates and ".csv" in options.output.suffixes)
    workers.check_has_work(in_parts)
    files.check_output(options.output, options.fix)
    fix = read_fix(options.fix)
    tell(f"The fix has the hash {fix.chain.hash}.")
    if in_parts:
        account = apply_to_parts(options.fix, files, options.output, workers, strict=options.strict, k=options.k)
    elif options.candidates:
        lists, account = apply_to_candidates(fix, files, options.k, strict=options.strict)
        write_lists(lists, options.output)
        return account
    else:
        account = apply_to_vectors(fix, files, options.output, strict=options.strict)
    tell(f"Wrote {options.output}.")
    return account
