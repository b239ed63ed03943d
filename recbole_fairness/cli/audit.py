"""recbole-fair audit : what another system's files reveal, or a run's output when only some users opt in."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from recbole_fairness.cli.parsing import Parser, tell
from recbole_fairness.errors import UserError

_LEAK = 3
_FOR_FILES = ("users", "attribute", "vectors", "lists", "output_dir", "max_above_chance", "max_above_base")
_DESCRIPTION = """\
Audit the vectors or lists of any recommender:
  recbole-fair audit --users FILE --attribute NAME [--vectors FILE] [--lists FILE] [--SETTING=VALUE ...]
                     [--seen FILE] [--base_vectors FILE] [--base_lists FILE] [--earlier FILE ...] [--preferences FILE]
or a run in which each user chooses what to hide:
  recbole-fair audit RUN --preferences FILE"""


def main(arguments: Sequence[str]) -> int:
    parser = Parser(prog="recbole-fair audit", description=_DESCRIPTION)
    parser.add_users(required=False)
    parser.add_argument("--vectors", type=Path, help="an .npz as export writes it, or a table of user_id and numbers")
    parser.add_argument("--lists", type=Path, help="a table of user_id, rank and item_id")
    parser.add_argument("--seen", type=Path, help="a table of user_id and item_id, of which an attacker knows a few")
    parser.add_argument("--base_vectors", type=Path, help="the same users' vectors without protection")
    parser.add_argument("--base_lists", type=Path, help="the same users' lists without protection")
    parser.add_argument(
        "--earlier", type=Path, nargs="+", action="extend", default=[], help="earlier releases of the vectors or lists"
    )
    parser.add_items()
    parser.add_argument("--output_dir", type=Path, help="for report.html and results.json")
    parser.add_switch("--overwrite", "replace an earlier audit there")
    parser.add_argument("--max_above_chance", type=float, help="exit with 3 if a leak lies further above chance")
    parser.add_argument("--max_above_base", type=float, help="exit with 3 if an attack reads this much above the base")
    on_files = any(
        argument.partition("=")[0].removeprefix("--") in _FOR_FILES for argument in arguments if argument[:2] == "--"
    )
    if on_files:
        parser.add_argument("--encoding")
        parser.add_argument("--preferences", type=Path, help="who opted in: only those are judged")
        parser.add_verbose()
        parser.add_threads()
        return _on_files(parser, parser.parse(arguments, with_settings=True))
    parser.add_argument("run", type=Path)
    parser.add_preferences()
    parser.add_hiding()
    parser.add_argument("--output", type=Path, help="with RUN: also write the figures to this JSON file")
    return _on_run(parser, parser.parse(arguments))


def _on_run(parser: Parser, options: argparse.Namespace) -> int:
    if options.preferences is None:
        parser.error("the following arguments are required: --preferences")

    from recbole_fairness.api.run import load_run
    from recbole_fairness.audit.results import OptIn
    from recbole_fairness.files import check_writable, write_json
    from recbole_fairness.report.summary import opt_in_table
    from recbole_fairness.report.terminal import print_table

    if options.output:
        check_writable(options.output)
    result = load_run(options.run).audit_preferences(
        options.preferences, hide=options.hide, strength=options.strength, encoding=options.encoding
    )
    print_table(opt_in_table(OptIn(**result)))
    if options.output:
        write_json(options.output, result)
    return 0


def _check_files(parser: Parser, options: argparse.Namespace) -> None:
    if not (options.users and options.attribute and (options.vectors or options.lists)):
        parser.error("give --users, --attribute, and --vectors, --lists or both")
    for flag in ("max_above_chance", "max_above_base"):
        most = getattr(options, flag)
        if most is not None and not 0 <= most < 1:
            raise UserError(f"--{flag} is a balanced accuracy from 0 to below 1, such as 0.03.")
    for kind in ("vectors", "lists"):
        served, base = getattr(options, kind), getattr(options, f"base_{kind}")
        if base and not served:
            parser.error(f"--base_{kind} goes with --{kind}")
        if served and not base and options.max_above_base is not None:
            parser.error(f"--max_above_base needs --base_{kind}, to compare --{kind} with")


def _on_files(parser: Parser, options: argparse.Namespace) -> int:
    _check_files(parser, options)

    from recbole_fairness.audit.gates import above_base, above_chance, passed
    from recbole_fairness.fix.from_files import Files, audit_files
    from recbole_fairness.process import limited_threads
    from recbole_fairness.report.pages import run_page
    from recbole_fairness.report.terminal import print_results

    files = Files.named_in(vars(options))
    with limited_threads(options.threads):
        results = audit_files(
            files, options.attribute, options.settings, run_page, output=options.output_dir, overwrite=options.overwrite
        )
    print_results(results, options.output_dir, verbose=options.verbose)
    status = 0
    gates = (above_chance, options.max_above_chance, "chance"), (above_base, options.max_above_base, "the base")
    for gate, most, reference in gates:
        if most is not None:
            failures = gate(results, most)
            tell(*failures or [passed(results, most, reference)])
            status = _LEAK if failures else status
    return status
