"""recbole-fair fit : a fix for another system's vectors or candidates."""

from collections.abc import Sequence
from pathlib import Path

from recbole_fairness.cli.parsing import Parser
from recbole_fairness.errors import ProtectionLostError
from recbole_fairness.retired import refuse_retired


def main(arguments: Sequence[str]) -> None:
    parser = Parser(
        prog="recbole-fair fit",
        description="Fit and store a fix for any recommender, and audit its output. Other flags are settings.",
    )
    parser.add_users()
    parser.add_argument("--debias", help="blind for vectors, blind_lists for lists, another, or a chain")
    parser.add_source()
    parser.add_argument("--item_vectors", type=Path, help="with --vectors: move users by what matters to the scores")
    parser.add_items()
    parser.add_argument("--test", type=Path, help="a table of user_id and item_id, on which to measure the cost")
    parser.add_argument("--output", type=Path, required=True, help="the folder of the fix")
    parser.add_switch("--overwrite", "replace an earlier fix")
    parser.add_strict()
    parser.add_verbose()
    parser.add_threads()
    options = parser.parse(arguments, with_settings=True)
    refuse_retired(options.settings)
    if not options.debias:
        parser.error("give --debias")
    if options.item_vectors and not options.vectors:
        parser.error("--item_vectors goes with --vectors")

    from recbole_fairness.audit.refusals import refusals_of
    from recbole_fairness.fix.from_files import Files, fit_files
    from recbole_fairness.process import limited_threads
    from recbole_fairness.report.pages import run_page
    from recbole_fairness.report.terminal import print_results

    files = Files.named_in(vars(options))
    settings = options.settings | {"debias": options.debias}
    writing = {"output": options.output, "overwrite": options.overwrite, "strict": options.strict}
    with limited_threads(options.threads):
        fix = fit_files(files, options.attribute, settings, run_page, **writing)
    assert fix.results is not None
    print_results(fix.results, options.output, verbose=options.verbose)
    if options.strict and (refusals := refusals_of(fix.facts.concerns, fix.chain.outputs)):
        raise ProtectionLostError([f"{options.output} was written so that you can read its report.", *refusals])
