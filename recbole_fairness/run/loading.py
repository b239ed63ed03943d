"""The data stage: finding, reading and checking a plan's data."""

from dataclasses import replace
from pathlib import Path

import torch

from recbole_fairness.data.importers import download_ml_1m
from recbole_fairness.data.known import known_datasets
from recbole_fairness.data.population import Population
from recbole_fairness.errors import UserError, unknown_name
from recbole_fairness.plugin.catalogue import check_memory, trains_on_labels
from recbole_fairness.plugin.population import read_split, with_attributes, with_item_groups, with_titles
from recbole_fairness.plugin.protected import base_config
from recbole_fairness.process import undisturbed
from recbole_fairness.run.plan import Plan, keys_of
from recbole_fairness.settings import Effect
from recbole_fairness.startup import give_back_memory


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
def read_population(plan: Plan) -> Population:
    population = _stored_with_base(plan) or _from_files(plan)
    give_back_memory()
    if not len(population.test):
        raise UserError("The split leaves no test interactions. See eval_args.")
    if not len(population.valid):
        warning = "The split has no validation items: the last epoch is kept, and the softmax temperature is 1."
        population = replace(population, warnings=list(dict.fromkeys([*population.warnings, warning])))
    check_memory(plan.run.model, len(population.item_ids))
    population = plan.options.applied_to(population)
    plan.options.check_population(population)
    return population


def _stored_with_base(plan: Plan) -> Population | None:
    """A base run's copy of the data, if the user named no other and it has the labels asked for."""
    if plan.base_run is None or plan.names_data:
        return None
    before, population, names = plan.base_run.settings(), plan.base_run.population(), plan.options.audited()
    if any(before[key] != plan.values[key] for key in keys_of(before, Effect.LABELS)):
        return None
    if not set(names) <= population.attributes.keys() or plan.options.column not in ("", *population.item_columns):
        return None
    return replace(population, attributes={name: population.attributes[name] for name in names})


def _from_files(plan: Plan) -> Population:
    ensure_data(plan)
    config = base_config(plan.config())
    population = read_split(config)
    if plan.base_run is not None:
        stored = plan.base_run.population()
        if stored.fingerprint != population.fingerprint:
            raise UserError(
                f"The base {plan.base_run.path} was trained on other data: the interactions of "
                f"{plan.run.dataset} differ from those that it saw."
            )
        population = replace(
            stored, attributes={}, item_columns={}, notes=population.notes, warnings=population.warnings
        )
    population = with_attributes(population, config, plan.options, plan.options.audited())
    if plan.base_run is not None and trains_on_labels(plan.values):
        for name in plan.options.attribute:
            if not torch.equal(stored.attributes[name].codes, population.attributes[name].codes):
                raise UserError(f"The base {plan.base_run.path} was trained on other labels of {name}.")
    return with_item_groups(with_titles(population, config, plan.options.title_column), config, plan.options)
