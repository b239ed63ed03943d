"""recbole-fair release : tonight's vectors and lists, protected so that they add nothing to those of earlier nights."""

import argparse
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from recbole_fairness.cli.parsing import Parser, tell

_DESCRIPTION = """\
Release a retrained model's user vectors and lists. The first call, with --new, fits the protection and makes SERIES.
Each later call maps the same protected code into tonight's model, attacks it together with the earlier releases, and
writes it if that passes. When more labels have arrived, it tightens the protection. Other flags are settings."""


def _share(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError("it takes a number from 0 to 1")
    return float(text)


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = Parser(prog="recbole-fair release", description=_DESCRIPTION)
    parser.add_argument("series", type=Path, help="the folder that the first call makes")
    parser.add_switch("--new", "start the series")
    parser.add_users()
    parser.add_argument("--vectors", type=Path, required=True, help="tonight's user vectors")
    parser.add_argument("--item_vectors", type=Path, required=True, help="tonight's item vectors")
    parser.add_argument(
        "--seen", type=Path, required=True, help="a table of user_id and item_id: all that the model learned from"
    )
    parser.add_argument("--test", type=Path, help="a table of user_id and item_id, on which to measure the cost")
    parser.add_argument("--output", type=Path, required=True, help="the vectors, in the form in which they came")
    parser.add_argument("--lists_output", type=Path, help="each user's list, as a CSV or Parquet file")
    parser.add_argument("--max_leak", type=_share, help="refuse tonight if an attacker reads more, such as 0.6")
    parser.add_argument("--max_loss", type=_share, help="refuse tonight if it loses a larger share of NDCG@10")
    parser.add_switch("--forget_missing", "most users are missing on purpose, since they were erased")
    parser.add_switch("--dry_run", "judge the night, and change nothing")
    parser.add_argument("--encoding", help="of text files (default: UTF-8)")
    parser.add_strict()
    parser.add_verbose()
    parser.add_threads()
    parser.add_workers("for a folder of Parquet vectors: ")
    options = parser.parse(arguments, with_settings=True)
    if options.max_loss is not None and not options.test:
        parser.error("--max_loss needs --test")
    return options


def main(arguments: Sequence[str]) -> None:
    options = _parse(arguments)

    from recbole_fairness.audit.results import Results
    from recbole_fairness.fix.cluster import Workers
    from recbole_fairness.fix.from_files import Files
    from recbole_fairness.fix.night import Limits
    from recbole_fairness.fix.releasing import ReleaseCall, release
    from recbole_fairness.process import limited_threads
    from recbole_fairness.report.pages import run_page
    from recbole_fairness.report.terminal import print_results

    def show(results: Results, is_kept: bool) -> None:
        print_results(results, options.series if is_kept else None, verbose=options.verbose)

    files, workers = Files.named_in(vars(options)), Workers(count=options.workers, scheduler=options.scheduler)
    workers.check_has_work(files.has_parts)
    limits = Limits(max_leak=options.max_leak, max_loss=options.max_loss)
    named: dict[str, Any] = vars(options) | {"files": files, "workers": workers, "limits": limits, "page": run_page}
    call = ReleaseCall(**{field.name: named[field.name] for field in fields(ReleaseCall)})
    with limited_threads(options.threads):
        release(call, show)
    written = " and ".join(str(path) for path in (options.output, options.lists_output) if path)
    tell("This was a dry run, so nothing was written." if options.dry_run else f"Wrote {written}.")
