"""recbole-fair apply : a stored fix on another file."""

from collections.abc import Sequence
from pathlib import Path

from recbole_fairness.cli.parsing import Parser, tell
from recbole_fairness.cli.recommend import write_lists
from recbole_fairness.support.errors import printable


def main(arguments: Sequence[str]) -> None:
    parser = Parser(prog="recbole-fair apply", description="Apply a fix to known, new and unlabelled users.")
    parser.add_argument("fix", type=Path, help="a folder that fit or export --fix wrote")
    parser.add_users(with_attribute=False)
    parser.add_source()
    parser.add_argument("--k", type=int, help="with --candidates: items in each list (default: as fitted, usually 10)")
    parser.add_argument("--output", type=Path, required=True, help="vectors in the form in which they came, or lists")
    options = parser.parse(arguments)
    if options.vectors and (options.k is not None or options.seen):
        parser.error("--k and --seen go with --candidates")

    from recbole_fairness.arrays.from_files import Files, apply_to_candidates, apply_to_vectors

    files = Files.named_in(vars(options))
    files.check_output(options.output)
    if options.vectors:
        account = apply_to_vectors(options.fix, files, options.output)
        tell(f"Wrote {options.output}.")
    else:
        lists, account = apply_to_candidates(options.fix, files, options.k)
        write_lists(lists, options.output)
    print("Protection:", *map(printable, account), sep="\n  ")
