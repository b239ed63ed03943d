"""recbole-fair release : tonight's vectors, protected so that they add nothing to those of earlier nights."""

from collections.abc import Sequence
from pathlib import Path

from recbole_fairness.cli.parsing import Parser, tell

_DESCRIPTION = """\
Release a retrained model's user vectors. The first call fits the protection and makes SERIES. Each later call maps the
same protected code into tonight's model, attacks it together with the earlier releases, and writes it if that passes.
Other flags are settings, such as --debias and --max_above_chance for the first call."""


def main(arguments: Sequence[str]) -> None:
    parser = Parser(prog="recbole-fair release", description=_DESCRIPTION)
    parser.add_argument("series", type=Path, help="the folder that the first call makes")
    parser.add_users()
    parser.add_argument("--vectors", type=Path, required=True, help="tonight's user vectors")
    parser.add_argument("--item_vectors", type=Path, required=True, help="tonight's item vectors")
    parser.add_argument(
        "--seen", type=Path, required=True, help="a table of user_id and item_id: all that the model learned from"
    )
    parser.add_argument("--test", type=Path, help="a table of user_id and item_id, on which to measure the cost")
    parser.add_argument("--output", type=Path, required=True, help="the vectors, in the form in which they came")
    parser.add_argument("--encoding", help="of text files (default: UTF-8)")
    parser.add_strict()
    parser.add_verbose()
    parser.add_threads()
    parser.add_workers("for a folder of Parquet vectors: ")
    options = parser.parse(arguments, with_settings=True)

    from recbole_fairness.fix.cluster import Workers
    from recbole_fairness.fix.from_files import Files
    from recbole_fairness.fix.releasing import holding, prepare, publish
    from recbole_fairness.process import limited_threads
    from recbole_fairness.report.terminal import print_results

    files, workers = Files.named_in(vars(options)), Workers(count=options.workers, scheduler=options.scheduler)
    workers.check_has_work(files.has_parts)
    with holding(options.series), limited_threads(options.threads):
        tonight = prepare(options.series, files, options.attribute, options.settings, options.output)
        assert tonight.fix.findings is not None
        report = None
        try:
            publish(options.series, tonight, files, options.output, workers, strict=options.strict)
            tell(f"Wrote {options.output}.")
            report = options.series
        finally:
            print_results(tonight.fix.findings.results, report, verbose=options.verbose)
