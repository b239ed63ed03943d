"""The audit of another system, before a fix or after it. Its results and its page are those of a run."""

from collections.abc import Callable, Iterable

from recbole_fairness import __version__
from recbole_fairness.arrays.system import System
from recbole_fairness.audit.results import AUDIT_VERSION, OUTSIDE, RESULTS_FORMAT, GroupSizes, Protocol, Results
from recbole_fairness.core.hidden import BASE, Hidden
from recbole_fairness.core.source import Source, sample_rows
from recbole_fairness.data.corpus import Corpus
from recbole_fairness.debias.variants import Variant
from recbole_fairness.evaluation.measuring import Context, evaluating
from recbole_fairness.fixes.fitted import Findings
from recbole_fairness.fixes.options import FileOptions
from recbole_fairness.report.advice import not_tested
from recbole_fairness.report.cautions import warnings_about
from recbole_fairness.report.details import Details
from recbole_fairness.report.run_page import run_page
from recbole_fairness.support.progress import Progress


def audited_part(options: FileOptions, source: Source) -> Source:
    rows = sample_rows(source.n_users, options.own.audit_users)
    return source.sample(rows)


def findings_on(
    options: FileOptions,
    system: System,
    audited: Source,
    variants: dict[Hidden, Variant],
    progress: Progress,
    *,
    context: Context | None = None,
    more_warnings: Callable[[Results], Iterable[str]] = lambda results: (),
) -> Findings:
    with evaluating(audited, options.recipe, options.shared, context=context) as evaluation:
        evaluation.order_base(options.recipe, audited.attributes)
        evaluation.order(variants)
        figures, references = evaluation.measure(progress)
    base_lists = evaluation.shown(BASE).lists
    protocol = Protocol(
        model=OUTSIDE,
        **options.shared.model_dump(include={"debias", "debias_strength", "label_share"}),
        seed=options.own.seed,
        list_length=0 if base_lists is None else base_lists.shape[1],
        vector_size=audited.backbone.width,
        probe_sees=0,
        scales_part_of_vector=False,
        temperature=audited.temperature,
        device="cpu",
        versions={"recbole-fairness": __version__},
        audit_version=AUDIT_VERSION,
        hides=options.recipe.hides,
        moves_by_label=evaluation.moving_by_label,
    )
    results = Results(
        format=RESULTS_FORMAT,
        dataset=system.sizes(),
        attributes={name: GroupSizes.of(attribute) for name, attribute in system.attributes.items()},
        variants=figures,
        references=references,
        protocol=protocol,
    )
    results.warnings = list(system.notes)
    if audited.n_users < len(system.ids):
        results.warnings.append(
            f"The audit is of a sample of {audited.n_users:,} of the {len(system.ids):,} users. An attacker with more "
            "labels may learn more; see --audit_users."
        )
    results.warnings += warnings_about(results, evaluation.needs_label)
    results.warnings += more_warnings(results)
    results.not_tested = not_tested(results, options.shared.in_use)
    corpus = Corpus(system.name, list(audited.user_ids), list(audited.item_ids), {}, "", dict(audited.attributes))
    details = Details(corpus, {hidden: evaluation.shown(hidden) for hidden in figures})
    return Findings(results=results, page=run_page(results, details, options.values()))
