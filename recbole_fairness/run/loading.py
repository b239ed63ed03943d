"""The data stage: finding, reading and checking a plan's data."""

from dataclasses import replace
from pathlib import Path

import torch

from recbole_fairness.data.corpus import Corpus
from recbole_fairness.data.known import known_datasets
from recbole_fairness.data.movielens import download_ml_1m
from recbole_fairness.errors import NotApplicableError, UserError, unknown_name
from recbole_fairness.fix.from_model import check_corpus, inputs_by_attribute
from recbole_fairness.methods.base import Target
from recbole_fairness.plugin.catalogue import check_memory, trains_on_labels
from recbole_fairness.plugin.checkpoints import load_stock_corpus
from recbole_fairness.plugin.corpus import load_corpus, with_attributes, with_item_groups, with_titles
from recbole_fairness.process import undisturbed
from recbole_fairness.run.plan import Plan, keys_of
from recbole_fairness.settings import Effect
from recbole_fairness.startup import give_back_memory


def uses_stock_split(plan: Plan) -> bool:
    return plan.checkpoint is not None or (plan.base_run is not None and plan.base_run.has_stock_split)


def ensure_data(plan: Plan) -> None:
    name, data_path = plan.run.dataset, Path(plan.run.data_path).expanduser()
    if any(plan.data_folder.glob("*.inter")):
        return
    if name == "ml-1m":
        download_ml_1m(data_path, plan.run.show_progress)
        return
    if name in known_datasets():
        raise UserError(f"{name} is not in {data_path}. Get its files, then run: recbole-fair import {name} FOLDER")
    present = sorted({path.parent.name for path in data_path.glob("*/*.inter")})
    raise UserError(
        f"{unknown_name('data set', name, dict.fromkeys([*present, *known_datasets()]))} There is no "
        f"{data_path / name / name}.inter; see --data_path and 'recbole-fair import table'."
    )


@undisturbed()
def read_corpus(plan: Plan) -> Corpus:
    corpus = _stored_with_base(plan) or _from_files(plan)
    give_back_memory()
    if not len(corpus.test):
        raise UserError("The split leaves no test interactions. See eval_args.")
    if not len(corpus.valid):
        warning = "The split has no validation items: the last epoch is kept, and the softmax temperature is 1."
        corpus = replace(corpus, warnings=list(dict.fromkeys([*corpus.warnings, warning])))
    check_memory(plan.run.model, len(corpus.item_ids))
    _check_masks(plan, corpus)
    check_corpus(plan.options, corpus)
    return corpus


def _check_masks(plan: Plan, corpus: Corpus) -> None:
    unread = [name for name in plan.options.attribute if name not in inputs_by_attribute(plan.options, corpus)]
    if unread and plan.options.acting_on(Target.FEATURES):
        raise NotApplicableError(
            f"{plan.run.model} does not read {unread[0]} (see --user_features), so there is nothing to mask. "
            "For what the histories give away, use blind_lists."
        )


def _stored_with_base(plan: Plan) -> Corpus | None:
    """A base run's copy of the data, if the user named no other and it has the labels asked for."""
    if plan.base_run is None or plan.names_data:
        return None
    before, corpus, names = plan.base_run.settings(), plan.base_run.corpus(), plan.options.audited()
    if any(before[key] != plan.values[key] for key in keys_of(before, Effect.LABELS)):
        return None
    if not set(names) <= corpus.attributes.keys() or plan.options.column not in ("", *corpus.item_attributes):
        return None
    return replace(corpus, attributes={name: corpus.attributes[name] for name in names})


def _from_files(plan: Plan) -> Corpus:
    ensure_data(plan)
    config = plan.config()
    corpus = (load_stock_corpus if uses_stock_split(plan) else load_corpus)(config, plan.options.training_seed)
    if plan.base_run is not None:
        stored = plan.base_run.corpus()
        if stored.fingerprint != corpus.fingerprint:
            raise UserError(
                f"The base {plan.base_run.path} was trained on other data: the interactions of "
                f"{plan.run.dataset} differ from those that it saw."
            )
        corpus = replace(corpus, rows=stored.rows, features=stored.features)
    corpus = with_attributes(corpus, config, plan.options, plan.options.audited())
    if plan.base_run is not None and trains_on_labels(plan.run.model):
        for name in plan.options.attribute:
            if not torch.equal(stored.attributes[name].codes, corpus.attributes[name].codes):
                raise UserError(f"The base {plan.base_run.path} was trained on other labels of {name}.")
    return with_item_groups(with_titles(corpus, config, plan.options.title_column), config, plan.options)
