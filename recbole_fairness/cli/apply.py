"""recbole-fair apply : a stored fix on another file."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from recbole_fairness.cli.parsing import Parser, tell
from recbole_fairness.cli.recommend import write_lists
from recbole_fairness.errors import ProtectionLostError, printable

_PROTECTION_LOST = 3


def main(arguments: Sequence[str]) -> int:
    parser = Parser(prog="recbole-fair apply", description="Apply a fix to known, new and unlabelled users.")
    parser.add_argument("fix", type=Path, help="a folder that fit or export --fix wrote")
    parser.add_argument("--users", type=Path, help="a table of user_id and the attributes, if the fix reads labels")
    parser.add_source()
    parser.add_argument("--k", type=int, help="with --candidates: items in each list (default: as fitted, usually 10)")
    parser.add_argument("--output", type=Path, required=True, help="vectors in the form in which they came, or lists")
    parser.add_switch("--strict", "exit with 3, and write nothing, if any user would get less than was audited")
    parser.add_workers("for a folder of Parquet vectors: ")
    options = parser.parse(arguments)
    if options.vectors and (options.k is not None or options.seen):
        parser.error("--k and --seen go with --candidates")
    has_parts = bool(options.vectors and options.vectors.is_dir())
    if (options.workers is not None or options.scheduler) and not has_parts:
        parser.error("--workers and --scheduler go with --vectors that are a folder of Parquet files")
    try:
        account = _apply(options, has_parts)
    except ProtectionLostError as loss:
        tell(f"Failed: {loss} Nothing was written.")
        return _PROTECTION_LOST
    print("Protection:", *map(printable, account), sep="\n  ")
    return 0


def _apply(options: argparse.Namespace, has_parts: bool) -> list[str]:
    from recbole_fairness.fix.cluster import Workers
    from recbole_fairness.fix.from_files import Files, apply_to_candidates, apply_to_vectors
    from recbole_fairness.fix.parts import apply_to_parts

    files = Files.named_in(vars(options))
    files.check_output(options.output)
    if options.candidates:
        lists, account = apply_to_candidates(options.fix, files, options.k, strict=options.strict)
        write_lists(lists, options.output)
        return account
    if has_parts:
        workers = Workers(count=options.workers, scheduler=options.scheduler)
        account = apply_to_parts(options.fix, files, options.output, workers, strict=options.strict)
    else:
        account = apply_to_vectors(options.fix, files, options.output, strict=options.strict)
    tell(f"Wrote {options.output}.")
    return account
