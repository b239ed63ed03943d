"""`release`: tonight's vectors as a linear map of each user's frozen code, attacked together with the earlier ones."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from recbole_fairness.audit.audit import leaks_of
from recbole_fairness.audit.auditor import Auditor
from recbole_fairness.audit.observations import Observations, Shown
from recbole_fairness.audit.results import Cause, Concern, Situation, VariantFigures
from recbole_fairness.data.backbone import Backbone
from recbole_fairness.data.heads import DotHead
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.data.vector_files import check_same_form
from recbole_fairness.errors import ProtectionLostError, UserError
from recbole_fairness.files import locked, whole_file
from recbole_fairness.fix.assembling import items_of, parts_of_fix
from recbole_fairness.fix.carrying import carried, for_model, options_for, with_read_out
from recbole_fairness.fix.cluster import Workers
from recbole_fairness.fix.estimator import Fix
from recbole_fairness.fix.evaluation import Context
from recbole_fairness.fix.facts import Findings
from recbole_fairness.fix.findings import audited_part, findings_on
from recbole_fairness.fix.fitting import Fitter, segments_of
from recbole_fairness.fix.from_files import Files, apply_to_vectors
from recbole_fairness.fix.from_recommender import check_inputs, fit_recommender, with_validation
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.parts import apply_to_parts, check_parts_output
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.fix.series import Past, read_series, write_series
from recbole_fairness.fix.storing import fill_folder
from recbole_fairness.fix.variants import Variant, fit_variant
from recbole_fairness.methods.base import Target
from recbole_fairness.progress import Progress
from recbole_fairness.report.objections import sentences_for
from recbole_fairness.settings import shipped_defaults, split_commas

_ALLOWANCE = 0.035
"""How far a night may lie above the first fit's target."""
_JUDGED = (Situation.PLAIN, Situation.TWO_RELEASES)


@dataclass(frozen=True, kw_only=True)
class Tonight:
    """A release that is fitted and audited, and not yet written."""

    fix: Fix
    past: Past
    """With tonight."""
    about_a_new_series: list[str]


@contextmanager
def holding(series: Path) -> Iterator[None]:
    """Two calls at once would each miss the other's release."""
    series = series.resolve()
    if Path.cwd().is_relative_to(series):
        raise UserError(f"{series} holds the working directory. Choose a folder inside it.")
    with locked(series.parent, name=f".{series.name}.lock"):
        yield


def prepare(series: Path, files: Files, attribute: str, settings: Mapping[str, Any], output: Path) -> Tonight:
    previous, past = read_series(series)
    options, names = _options(previous, settings), split_commas(attribute)
    hidden_so_far = previous.chain.hidden.attributes if previous else []
    if lacking := [name for name in hidden_so_far if name not in names]:
        raise UserError(f"The series hides {','.join(lacking)}, so name that too, as in {','.join(lacking + names)}.")
    _check_output(series, files, output)
    base = files.read_base(options, ",".join(dict.fromkeys(hidden_so_far + names)))
    if previous is None and options.has_budget:
        base = with_validation(base)
    audited, progress = audited_part(options, base), Progress(True)
    past = past.of(pd.Index(audited.population.user_ids))
    if previous is None:
        fix, variant = _first(options, base, audited, progress)
    else:
        fix = _hiding_more(for_model(with_read_out(previous, base), options, base), base, progress)
        variant = Variant(served=carried(fix, audited))
    findings = _audit(fix, base, audited, variant, past, progress)
    fix = fix.with_findings(findings)
    has_worn_out = previous is not None and any(own.cause is Cause.ABOVE_LIMIT for own in fix.facts.concerns)
    vectors = variant.served.all_vectors
    assert vectors is not None
    return Tonight(
        fix=fix,
        past=past.followed_by(vectors, fix.chain.hidden.attributes),
        about_a_new_series=list(_about_a_new_series(options, base, audited, past, progress)) if has_worn_out else [],
    )


def publish(series: Path, tonight: Tonight, files: Files, output: Path, workers: Workers, *, strict: bool) -> list[str]:
    """The series moves on once the output is whole, and before that gets its name. So no release goes unrecorded."""
    fix = tonight.fix
    refusals = sentences_for(fix.facts.concerns, ["vectors"], refusing=True)
    if strict and refusals:
        raise ProtectionLostError(refusals + tonight.about_a_new_series)
    files = Files(users=None, vectors=files.vectors, seen=files.seen, encoding=files.encoding)
    keep = partial(write_series, series, fix, tonight.past)
    if files.has_parts:
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=series.resolve().parent) as for_workers:
            fill_folder(Path(for_workers), fix.changed())
            return apply_to_parts(Path(for_workers), files, output, workers, strict=strict, before_keeping=keep)
    with whole_file(output) as scratch:
        account = apply_to_vectors(fix, files, scratch, strict=strict)
        keep()
    return account


def _options(previous: Fix | None, settings: Mapping[str, Any]) -> Options:
    if "debias" in settings or previous is None:
        names = split_commas(settings.get("debias", "blind"))
        settings = {**settings, "debias": ["tower", *(name for name in names if name != "tower")]}
    if not settings.get("in_use", True):
        raise UserError("A release is judged together with the earlier ones, so in_use cannot be false.")
    if previous:
        return options_for(previous, settings, "A series")
    options = Options.of_files(settings)
    check_inputs(options, has_vectors=True, has_item_vectors=True, has_seen=True)
    if options.acting_on(Target.SCORES) or not options.serves_anyone or not options.hides:
        raise UserError("release takes a debiaser of vectors that reads no labels: blind, adv, mmd or leace.")
    return options


def _check_output(series: Path, files: Files, output: Path) -> None:
    assert files.vectors is not None
    files.check_output(output)
    if output.resolve().is_relative_to(series.resolve()):
        raise UserError(f"{output} lies inside the series, which each release replaces. Choose another --output.")
    if files.has_parts:
        check_parts_output(output, [series, *files.paths])
    elif output.is_dir():
        raise UserError(f"{output} is a folder, and the vectors came as a file.")
    else:
        check_same_form(files.vectors, output)


def _first(options: Options, base: Recommender, audited: Recommender, progress: Progress) -> tuple[Fix, Variant]:
    """The fits on each half of the users stand for those who will come later."""
    options.check_labels_left(base.population.given_attributes.values())
    variant = fit_variant(
        Fitter(options=options, progress=progress), base, Hidden.of(base.population.attributes), audited
    )
    fix = with_read_out(Fix.of(*parts_of_fix(options, base.behind(variant.served.chain))), base)
    return fix, replace(variant, served=carried(fix, audited))


def _hiding_more(fix: Fix, base: Recommender, progress: Progress) -> Fix:
    """A further attribute gets stages of its own on top of the code. They read nothing else, so they reveal no more."""
    chain, items = fix.chain, items_of(base)
    further = {name: own for name, own in base.population.attributes.items() if name not in chain.hidden.attributes}
    if not further:
        return fix
    assert chain.read_out is not None and items is not None
    in_code_space = fix.changed(chain=replace(chain, read_out=None, carry=None, unit_length=False))
    codes = carried(in_code_space, base).vectors(base.population.users).double()
    head = DotHead((items.values.double() @ chain.read_out[:-1].T).float())
    backbone = Backbone(lambda users: head.scores(codes[users].float()), codes, head)
    hiding = {name: own for name, own in fix.options.chain.items() if name != "tower"}
    options = fix.options.model_copy(update={"chain": hiding})
    on_codes = replace(base.with_population(attributes=further), model=backbone)
    _, added, *_ = fit_recommender(options, on_codes, progress, audit=False)
    stages = {f"{name}.{len(chain.stages)}": stage for name, stage in added.stages.items()}
    hidden = Hidden.of(base.population.attributes)
    base.population.warnings.append(
        f"Whoever has an earlier release can still learn {', '.join(further)} from that one."
    )
    chain = replace(
        chain, hidden=hidden, table=segments_of(base.population, hidden).table, stages={**chain.stages, **stages}
    )
    labellings = fix.facts.labellings | {name: base.population.labellings[name] for name in further}
    return fix.changed(chain=chain, labellings=labellings)


def _audit(
    fix: Fix, base: Recommender, audited: Recommender, variant: Variant, past: Past, progress: Progress
) -> Findings:
    releases = past.releases()
    newcomers = {}
    if releases and releases[0].present is not None:
        newcomers["the users who came after the first release"] = ~releases[0].present.numpy()
    context = Context(releases=releases, treated=newcomers, number=past.next_number)
    target = fix.options.for_files().get("max_above_chance", shipped_defaults()["max_above_chance"])
    variants = {fix.chain.hidden: variant}
    above = partial(_above_limit, target)
    return findings_on(fix.options, base.population, audited, variants, progress, context=context, more_concerns=above)


def _above_limit(target: float, figures: VariantFigures) -> Iterator[Concern]:
    for name, own in figures.attributes.items():
        leak = own.vector_leakage
        assert leak is not None
        for situation, reading in leak.readings().items():
            limit = max(leak.chance + target, reading.floor or 0) + _ALLOWANCE
            if situation in _JUDGED and reading.bacc > limit:
                yield Concern(
                    output="vectors",
                    cause=Cause.ABOVE_LIMIT,
                    attribute=name,
                    situation=situation,
                    leak=reading.bacc,
                    against=limit,
                )


def _about_a_new_series(
    options: Options, base: Recommender, audited: Recommender, past: Past, progress: Progress
) -> Iterator[str]:
    """One is fitted, only to be attacked together with what the old one has released."""
    _, fresh, *_ = fit_recommender(options, base, progress, audit=False)
    shown = Shown(audited.behind(fresh).all_vectors)
    observations = Observations(served=shown, in_use=audited.population.attributes, releases=past.releases())
    with progress.task("Attacking a new series together with this one"):
        auditor = Auditor.of(audited.population.attributes, options, options.seed)
        leaks = {name: leaks_of(auditor, observations, name).by_kind()["vectors"] for name in auditor.labels}
    yield "The series has worn out."
    for name, leak in leaks.items():
        if together := leak.readings().get(Situation.TWO_RELEASES):
            yield (
                f"A new one, in a new folder, would read {leak.bacc:.3f} of {name} by itself, but "
                f"{together.bacc:.3f} to someone who also keeps this one's releases."
            )
    yield "So start one only for receivers who have deleted those, or never had them."
