"""recbole-fair fit : a fix for another system's vectors or candidates."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from recbole_fairness.cli.parsing import Parser
from recbole_fairness.errors import ProtectionLostError


def main(arguments: Sequence[str]) -> None:
    parser = Parser(
        prog="recbole-fair fit",
        description="Fit and store a fix for any recommender, and audit its output. Other flags are settings.",
    )
    parser.add_users()
    parser.add_argument("--debias", help="blind for vectors, blind_lists for lists, another, or a chain")
    parser.add_argument("--previous", type=Path, help="a fix to carry over to this retrained model, in place of a fit")
    parser.add_argument(
        "--carry_noise",
        type=float,
        help="with --previous: noise that keeps releases from adding up to a leak (default: 0.3)",
    )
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
    if not (options.debias or options.previous):
        parser.error("give --debias, or --previous")
    if options.carry_noise is not None and not (options.previous and options.vectors and 0 <= options.carry_noise <= 1):
        parser.error("--carry_noise is a share from 0 to 1, and goes with --previous and --vectors")
    if options.item_vectors and not options.vectors:
        parser.error("--item_vectors goes with --vectors")

    from recbole_fairness.fix.from_files import Files, carry_files, fit_files
    from recbole_fairness.process import limited_threads
    from recbole_fairness.report.objections import sentences_for
    from recbole_fairness.report.terminal import print_results

    files = Files.named_in(vars(options))
    settings = options.settings | ({"debias": options.debias} if options.debias else {})
    make = partial(carry_files, options.previous, options.carry_noise) if options.previous else fit_files
    writing = {"output": options.output, "overwrite": options.overwrite, "strict": options.strict}
    with limited_threads(options.threads):
        fix = make(files, options.attribute, settings, **writing)
    assert fix.findings is not None
    print_results(fix.findings.results, options.output, verbose=options.verbose)
    if options.strict and (refusals := sentences_for(fix.facts.concerns, fix.chain.outputs, refusing=True)):
        raise ProtectionLostError([f"{options.output} was written so that you can read its report.", *refusals])
