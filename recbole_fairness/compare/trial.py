"""One trial of a search for settings: a single fit, and only the figures that the search reads."""

from dataclasses import replace
from enum import StrEnum

from torch import Tensor

from recbole_fairness.audit.auditor import Auditor
from recbole_fairness.audit.leakage import strongest_of
from recbole_fairness.audit.observations import Shown
from recbole_fairness.audit.ranking import CUTOFF, means_of, per_user_quality
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.data.source import Source
from recbole_fairness.errors import UserError
from recbole_fairness.fix.from_model import source_of
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.process import undisturbed
from recbole_fairness.progress import Progress
from recbole_fairness.run.base_model import obtain_base_model
from recbole_fairness.run.experiment import fitting_in
from recbole_fairness.run.folder import RunFolder
from recbole_fairness.run.loading import read_corpus
from recbole_fairness.run.plan import Plan
from recbole_fairness.run.process import logging_to, repeatable_torch
from recbole_fairness.settings import Record

CHOOSING, REPORTING = 0, 1
"""Leakage has no validation items, so a choice reads it on one half of the users, and reports it on the other."""


class Aim(StrEnum):
    """The leak that a search lowers."""

    WORST = "worst"
    VECTORS = "vectors"
    LISTS = "lists"
    BOTH = "both"
    PROBE = "probe"


_KINDS = {
    Aim.WORST: ("vectors", "lists"),
    Aim.VECTORS: ("vectors",),
    Aim.LISTS: ("lists",),
    Aim.BOTH: ("both", "vectors", "lists"),
}


class TrialFigures(Record):
    ndcg: float
    base_ndcg: float
    """Both are NDCG@10 on the validation items."""
    leak: float
    """Balanced accuracy above chance, for the hidden attribute that leaks most."""


@undisturbed()
def measure_trial(plan: Plan, folder: RunFolder, aim: Aim) -> TrialFigures:
    """All is fitted and served as before the validation items. `folder` keeps what an interrupted trial has fitted."""
    progress = Progress(False)
    corpus = read_corpus(plan)
    if not len(corpus.valid):
        raise UserError("A search needs validation items. See eval_args.")
    with logging_to(folder.path), repeatable_torch(plan.run.threads, plan.run.reproducibility):
        base = obtain_base_model(plan, folder, corpus, progress)
        device = plan.config()["device"]
        source = source_of(plan.options, corpus, base.backbone, base.temperature, device).at_validation()
        served = Recommender(source)
        if plan.options.chain:
            with fitting_in(folder, plan, base, source, progress) as fitter:
                chain, _ = fitter.fit_chain(source, Hidden.of(plan.options.attribute))
            served = replace(served, chain=chain)
        lists, _ = served.lists(source.users, max(CUTOFF, plan.options.list_length))
        shown = Shown(served.all_vectors, lists[:, : plan.options.list_length])
        return TrialFigures(
            ndcg=_ndcg(source, lists),
            base_ndcg=_ndcg(source, Recommender(source).lists(source.users, CUTOFF)[0]),
            leak=max(_leak(plan, source, shown, name, aim) for name in plan.options.attribute),
        )


def _ndcg(source: Source, lists: Tensor) -> float:
    assert source.valid is not None
    return means_of(per_user_quality(lists, source.valid))["ndcg@10"]


def _leak(plan: Plan, source: Source, shown: Shown, attribute: str, aim: Aim) -> float:
    if shown.vectors is None and aim not in (Aim.WORST, Aim.LISTS):
        raise UserError(f"{plan.run.model} has no user vectors, so a search cannot lower the leak '{aim}'.")
    auditor = Auditor.of(source.attributes, plan.options, plan.options.seed)
    labels = auditor.labels[attribute]
    chance = 1 / len(labels[labels >= 0].unique())
    if aim is Aim.PROBE:
        assert shown.vectors is not None
        probed = shown.vectors[:, : source.backbone.paper_width]
        return auditor.probe(attribute, probed, source.train.counts, plan.options)().bacc - chance
    attacks = {kind: auditor.order(labels, view)() for kind in _KINDS[aim] if (view := shown.view(kind))}
    return strongest_of(attacks).halves[CHOOSING] - chance
