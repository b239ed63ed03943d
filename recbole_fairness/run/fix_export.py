"""A run's variant as a fix, which `apply` and `Fix.load` take."""

from dataclasses import replace
from pathlib import Path

from recbole_fairness.data.hidden import BASE
from recbole_fairness.errors import UserError, without_examples
from recbole_fairness.fix.assembling import fix_of
from recbole_fairness.fix.concerns import about_labels_in_use, leaks_in
from recbole_fairness.fix.fitted import Findings, FittedFix
from recbole_fairness.fix.storing import write_fix
from recbole_fairness.methods.base import Target
from recbole_fairness.report.objections import clear
from recbole_fairness.report.run_page import run_page
from recbole_fairness.run.query import Query
from recbole_fairness.run.served import Served


def export_fix(served: Served, folder: Path, query: Query, overwrite: bool) -> list[str]:
    """Write the fix, and return what a reader should know about it."""
    hidden = served.hidden(query.hide)
    if hidden == BASE:
        raise UserError("The base model has no debiaser, so there is no fix to export. Make a run with --debias.")
    variant = served.recommenders[hidden]
    chain = replace(variant.chain, strength=variant.chain.strength * query.strength)
    on_vectors, on_scores = chain.acting_on(Target.VECTORS), chain.acting_on(Target.SCORES)
    fix = fix_of(served.options, replace(variant, chain=chain))
    first_leaks = leaks_in(served.results.variants[hidden], hidden)
    fix = fix.with_facts(concerns=[*served.concerns(hidden), *about_labels_in_use(chain)], first_leaks=first_leaks)
    fix = replace(fix, findings=_findings(served, fix) if query.strength == 1 else None)
    clear(fix.facts.concerns, fix.chain.outputs, strict=query.strict)
    write_fix(folder, fix, overwrite, strict=query.strict)

    takes = " and then to ".join(
        kind for kind, stages in (("vectors", on_vectors), ("candidates", on_scores)) if stages
    )
    notes = [f"Wrote the fix {folder}: {served.protection(hidden, query.strength)}. Apply it to {takes}."]
    if on_scores:
        notes.append(
            "The run ranked all items. The more candidates each user has, the nearer their list is to the run's."
        )
    if not fix.findings:
        notes.append("The run's audit was at another strength, so the fix comes without one.")
    return notes


def _findings(served: Served, fix: FittedFix) -> Findings:
    """The run's figures of this variant, on a page of their own."""
    results, hidden = served.results.model_copy(deep=True), fix.chain.hidden
    results.variants = {name: results.variants[name] for name in (BASE, hidden)}
    results.variants[hidden].concerns, results.protocol.fix = fix.facts.concerns, fix.chain.named_today()
    results.protocol.outputs = fix.chain.outputs
    results.warnings = [without_examples(warning) for warning in results.warnings]
    return Findings(results=results, page=run_page(results, None, fix.options.for_files()))
