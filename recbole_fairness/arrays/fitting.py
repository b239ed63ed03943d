"""From another system's joined files to a fix, or to an audit. The fit and the evaluation are those of a run."""

import pandas as pd

from recbole_fairness import __version__
from recbole_fairness.arrays.context import OtherFiles
from recbole_fairness.arrays.system import System
from recbole_fairness.audit.results import AUDIT_VERSION, OUTSIDE, RESULTS_FORMAT, GroupSizes, Protocol, Results
from recbole_fairness.core.hidden import BASE, Hidden
from recbole_fairness.core.scoring import NO_ITEM
from recbole_fairness.core.source import Source, sample_rows
from recbole_fairness.data.corpus import Corpus
from recbole_fairness.debias.base import Target
from recbole_fairness.debias.chain import Chain
from recbole_fairness.debias.fitting import Fitter
from recbole_fairness.debias.recommender import Recommender
from recbole_fairness.debias.variants import Variant, fit_variant
from recbole_fairness.evaluation.measuring import Context, evaluating
from recbole_fairness.fixes.fitted import Findings, FittedFix, FixFacts
from recbole_fairness.fixes.known_users import KnownUsers
from recbole_fairness.fixes.options import FileOptions
from recbole_fairness.report.advice import not_tested
from recbole_fairness.report.cautions import about_fits, repeated_warnings, warnings_about, was_tried_with_known_items
from recbole_fairness.report.details import Details
from recbole_fairness.report.run_page import run_page
from recbole_fairness.support.digest import digest
from recbole_fairness.support.errors import UserError, caution
from recbole_fairness.support.progress import Progress

_USERS_FOR_CANDIDATE_COUNT = 1000


def check_inputs(options: FileOptions, *, has_vectors: bool, has_item_vectors: bool) -> None:
    options.check_can_be_fitted()
    recipe = options.recipe
    if not recipe.stages:
        raise UserError("A fix needs a debiaser, such as blind for vectors or blind_lists for candidates.")
    on_vectors, on_scores = recipe.acting_on(Target.VECTORS), recipe.acting_on(Target.SCORES)
    if on_vectors and not has_vectors:
        raise UserError(f"{on_vectors[0]} changes user vectors, and there are none. For candidates, use blind_lists.")
    if on_scores and has_vectors and not has_item_vectors:
        raise UserError(
            f"{on_scores[0]} changes lists, so it needs candidates, or item vectors beside the user vectors."
        )


def fit_system(options: FileOptions, system: System, progress: Progress, *, audit: bool) -> FittedFix:
    check_inputs(options, has_vectors=system.vectors is not None, has_item_vectors=system.items is not None)
    source, hidden = system.as_source(options), Hidden.of(system.attributes)
    options.shared.check_labels_left(source.given_attributes.values())
    fitter = Fitter(recipe=options.recipe, key=_key(options, system), progress=progress)
    findings = None
    if audit:
        audited = _audited(options, source)
        variant = fit_variant(fitter, source, hidden, audited)
        chain = variant.served.chain
        findings = _findings(options, system, audited, {hidden: variant}, progress)
    else:
        chain, fits = fitter.fit_chain(source, hidden)
        for warning in about_fits(hidden, fits):
            caution(warning)
    facts = FixFacts(
        labellings=system.labellings,
        width=source.backbone.width,
        columns=system.vectors.columns if system.vectors else [],
        item_ids=list(source.item_ids) if chain.acting_on(Target.SCORES) else [],
        candidates=_usual_candidate_count(source, chain),
        used_seen=system.seen is not None,
        rises=repeated_warnings(findings.results, hidden) if findings else {},
        tried_with_known_items=findings is not None and was_tried_with_known_items(findings.results, hidden),
    )
    known_users = KnownUsers.nobody() if chain.is_blind else KnownUsers.of(system.input)
    return FittedFix(
        options=options, chain=chain, facts=facts, known_users=known_users, key=fitter.key, findings=findings
    )


def audit_system(options: FileOptions, system: System, others: OtherFiles, progress: Progress) -> Findings:
    audited = _audited(options, system.as_source(options))
    context = others.context(pd.Index(audited.user_ids), system.name, options.shared.list_length, system.notes)
    return _findings(options, system, audited, {}, progress, context)


def _key(options: FileOptions, system: System) -> str | None:
    if not options.recipe.needs_key:
        return None
    # Whoever could work this key out has the base system's output, and needs no attack.
    return options.recipe.named_key() or digest("decoy key", options.own.seed, system.numbers.float())


def _usual_candidate_count(source: Source, chain: Chain) -> int:
    if not chain.acting_on(Target.SCORES):
        return 0
    few = source.sample(sample_rows(source.n_users, _USERS_FOR_CANDIDATE_COUNT))
    items, _ = Recommender(few).candidates(few.users)
    return int((items != NO_ITEM).sum(dim=1).median())


def _audited(options: FileOptions, source: Source) -> Source:
    rows = sample_rows(source.n_users, options.own.audit_users)
    return source.sample(rows)


def _findings(
    options: FileOptions,
    system: System,
    audited: Source,
    variants: dict[Hidden, Variant],
    progress: Progress,
    context: Context | None = None,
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
    results.not_tested = not_tested(results, options.shared.in_use)
    corpus = Corpus(system.name, list(audited.user_ids), list(audited.item_ids), {}, "", dict(audited.attributes))
    details = Details(corpus, {hidden: evaluation.shown(hidden) for hidden in figures})
    return Findings(results=results, page=run_page(results, details, options.values()))
