"""One trial of a search for settings: a single fit, and only the figures that the search reads."""

from enum import StrEnum

from torch import Tensor

from recbole_fairness.api.experiment import trainer_in
from recbole_fairness.audit.attacks import Auditor
from recbole_fairness.audit.leakage import strongest_of
from recbole_fairness.audit.observations import ServedOutputs
from recbole_fairness.audit.quality import CUTOFF, means_of, per_user_quality
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.errors import UserError
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.process import repeatable_torch, undisturbed
from recbole_fairness.progress import Progress, logging_to
from recbole_fairness.run.folder import LOG, RunFolder
from recbole_fairness.run.loading import read_population
from recbole_fairness.run.plan import Plan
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
    population = read_population(plan)
    if not len(population.valid):
        raise UserError("A search needs validation items. See eval_args.")
    with logging_to(folder.path / LOG), repeatable_torch(plan.run.threads, plan.run.reproducibility):
        with trainer_in(folder, plan, population, progress) as (trainer, train_data):
            base = served = trainer.obtain_base(train_data, population.valid).at_validation()
            if plan.options.chain:
                served = base.behind(trainer.fitter.fit_chain(base, Hidden.of(plan.options.attribute))[0])
        lists, _ = served.lists(base.users, max(CUTOFF, plan.options.list_length))
        shown = ServedOutputs(served.all_vectors, lists[:, : plan.options.list_length])
        return TrialFigures(
            ndcg=_ndcg(base, lists),
            base_ndcg=_ndcg(base, base.lists(base.users, CUTOFF)[0]),
            leak=max(_leak(plan, base, shown, name, aim) for name in plan.options.attribute),
        )


def _ndcg(base: Recommender, lists: Tensor) -> float:
    return means_of(per_user_quality(lists, base.population.valid))["ndcg@10"]


def _leak(plan: Plan, base: Recommender, shown: ServedOutputs, attribute: str, aim: Aim) -> float:
    if shown.vectors is None and aim not in (Aim.WORST, Aim.LISTS):
        raise UserError(f"{plan.run.model} has no user vectors, so a search cannot lower the leak '{aim}'.")
    auditor = Auditor.of(base.population.attributes, plan.options, plan.options.seed)
    labels = auditor.labels[attribute]
    chance = 1 / len(labels[labels >= 0].unique())
    if aim is Aim.PROBE:
        assert shown.vectors is not None
        probed = shown.vectors[:, : base.model.paper_width]
        return auditor.probe(attribute, probed, base.population.train.counts, plan.options).run().bacc - chance
    attacks = {kind: auditor.attack(labels, view).run() for kind in _KINDS[aim] if (view := shown.view(kind))}
    return strongest_of(attacks).halves[CHOOSING] - chance
