"""Between RecBole's data sets, which count from a padding row, and the population, which has none."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from logging import getLogger
from pathlib import Path
from typing import Any

import numpy as np
import recbole.data.dataset
from recbole.data.dataset import Dataset, SequentialDataset
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import FeatureSource, FeatureType, init_seed
from torch import Tensor

from recbole_fairness.data.attributes import AttributeSettings, make_attribute
from recbole_fairness.data.columns import matching
from recbole_fairness.data.groups import Attribute
from recbole_fairness.data.interactions import CEILING_SPLIT
from recbole_fairness.data.items import POPULARITY, ItemSettings
from recbole_fairness.data.population import PARTS, Population
from recbole_fairness.errors import UserError, unknown_name
from recbole_fairness.fix.options import Options, without_file_settings
from recbole_fairness.plugin.catalogue import is_context_aware, is_sequential
from recbole_fairness.plugin.config import ranks_seen_items, stock_values
from recbole_fairness.plugin.dataset import AS_IN_A_RUN, FairDataset
from recbole_fairness.plugin.features import add_features, read_side_table, stock_features, with_features
from recbole_fairness.plugin.sequences import as_sequences, with_first_items
from recbole_fairness.plugin.user_columns import add_user_columns, columns_of
from recbole_fairness.process import undisturbed
from recbole_fairness.tensors import digest

OTHER_SPLIT = (
    "The data is not split as its settings and its seed give. Call init_seed(config['seed'], True) before "
    "create_dataset, as run_recbole does. With save_dataset or save_dataloaders, RecBole may have taken another "
    "split from its cache: delete those files in checkpoint_dir."
)


def reads_as_a_run(config: Any) -> bool:
    """Release 0.4 did not note it for general models with the paper's split."""
    has_our_split = CEILING_SPLIT in (config["eval_args"]["split"] or {})
    return bool(config[AS_IN_A_RUN]) or (has_our_split and issubclass(config.model_class, GeneralRecommender))


def dataset_for(config: Any) -> Dataset:
    """What RecBole's `create_dataset` makes: the stock class, unless the settings ask for a run's protocol."""
    if reads_as_a_run(config):
        dataset = (FairDataset if issubclass(config.model_class, GeneralRecommender) else _WithInputs)(config)
    else:
        dataset = (SequentialDataset if is_sequential(config.model_class) else Dataset)(config)
    if getattr(config.model_class, "trains_on_labels", False):
        options = Options.stored(without_file_settings(stock_values(config)))
        ids = np.array(dataset.field2id_token[dataset.uid_field][1:], dtype=object)
        attributes, given = read_attributes(ids, config, options, options.attribute)[0], options.given(ids)
        add_user_columns(
            dataset, {name: own if given is None else own.known_for(given) for name, own in attributes.items()}
        )
    return dataset


def register_dataset(name: str, model_class: type) -> None:
    """RecBole finds it by the model's name, and names the file of a saved data set after its class."""
    maker = partial(dataset_for)
    vars(maker)["__name__"] = "SequentialDataset" if is_sequential(model_class) else "Dataset"
    setattr(recbole.data.dataset, f"{name}Dataset", maker)


@undisturbed()
def read_split(config: Any) -> Population:
    """The split that RecBole's `data_preparation` makes with these settings, without labels."""
    init_seed(config["seed"], config["reproducibility"])
    if reads_as_a_run(config):
        dataset = FairDataset(config)
        return _with_inputs(dataset, dataset.build())
    try:
        splits = dataset_for(config).build()
    except (ValueError, NotImplementedError) as error:
        raise UserError(f"RecBole cannot make this split: {error}") from error
    population = population_of(config, splits)
    if not is_context_aware(config.model_class):
        return population
    labels = splits[-1].inter_feat.interaction.get(config["LABEL_FIELD"])
    if labels is not None and not labels.all():
        population.warnings.append(
            f"{1 - labels.mean():.0%} of the test interactions have the label 0. As in RecBole's own ranking, they "
            "count as items to find all the same."
        )
    return replace(population, features=stock_features(splits[0]))


def _with_inputs(dataset: FairDataset, splits: Sequence[Any]) -> Population:
    population = population_of(dataset.config, splits)
    population = replace(population, notes=dataset.notes, warnings=dataset.warnings + population.warnings)
    return with_features(population, dataset.config) if is_context_aware(dataset.config.model_class) else population


def with_labels(population: Population, config: Any, options: Options, attributes: Sequence[str]) -> Population:
    """Of the users and of the items."""
    return options.applied_to(
        with_item_groups(with_attributes(population, config, options, attributes), config, options)
    )


def training_rows(train: Any) -> dict[str, Tensor]:
    """From RecBole's training set."""
    rows = _pairs_in(train)
    for name, column in train.inter_feat.interaction.items():
        if train.field2type[name] == FeatureType.FLOAT:
            rows[f"column:{name}"] = column
    return with_first_items(rows, train) if hasattr(train, "item_id_list_field") else rows


def _pairs_in(split: Any) -> dict[str, Tensor]:
    return {"user": split.inter_feat[split.uid_field] - 1, "item": split.inter_feat[split.iid_field] - 1}


def population_of(config: Any, splits: Sequence[Any]) -> Population:
    """From RecBole's train, validation and test sets."""
    train, valid, test = splits
    user, item = train.uid_field, train.iid_field
    rows = {"train": training_rows(train), "valid": _pairs_in(valid), "test": _pairs_in(test)}
    users, items = ([str(token) for token in train.field2id_token[field][1:]] for field in (user, item))
    fingerprint = getattr(train, "fingerprint", None) or digest(
        users, items, *(columns[key] for columns in rows.values() for key in ("user", "item"))
    )
    population = Population.of_split(
        config["dataset"],
        users,
        items,
        rows,
        fingerprint=fingerprint,
        repeatable=ranks_seen_items(config),
        user_columns={} if is_context_aware(config.model_class) else columns_of(train),
    )
    if repeats := len(population.seen) + len(population.test) - len(population.seen | population.test):
        population.warnings.append(
            f"{repeats:,} test interactions repeat a training or validation one. Lists leave out seen "
            "items, so these count as misses; stock RecBole would rank them."
        )
    return population


def read_attributes(
    ids: np.ndarray, config: Any, settings: AttributeSettings, names: Sequence[str]
) -> tuple[dict[str, Attribute], list[str]]:
    """Also gives notes on what was pooled or unreadable."""
    specs = settings.specs(names)
    columns = {name: spec.column or name for name, spec in specs.items()}
    users = read_side_table(config, "user", config["USER_ID_FIELD"], ids, list(columns.values()))
    attributes, notes = {}, []
    for name, column in columns.items():
        if column not in users:
            raise unknown_name("attribute", column, users.columns)
        attributes[name], own_notes = make_attribute(name, users[column].tolist(), specs[name], settings.min_group_size)
        notes += own_notes
    return attributes, notes


def with_attributes(
    population: Population, config: Any, settings: AttributeSettings, names: Sequence[str]
) -> Population:
    attributes, notes = read_attributes(population.user_ids, config, settings, names)
    return replace(population, attributes=attributes, warnings=list(dict.fromkeys([*population.warnings, *notes])))


def _for_the_model(config: Any, population: Population) -> dict[str, Attribute]:
    """Its user features. Under `label_share`, it gets no more labels than a debiaser would."""
    columns, names = dict(population.user_columns), AttributeSettings.pick(stock_values(config)).attribute
    if population.given is not None:
        of_labels = {(population.labellings[name].spec.column or name) for name in names}
        columns |= {name: columns[name].known_for(population.given) for name in of_labels & columns.keys()}
    if getattr(config.model_class, "trains_on_labels", False):
        columns |= {name: own for name, own in population.given_attributes.items() if name in names}
    return columns


def with_titles(population: Population, config: Any, column: str | None) -> Population:
    if column is None and not Path(config["data_path"], f"{config['dataset']}.item").is_file():
        return population
    items = read_side_table(config, "item", config["ITEM_ID_FIELD"], population.item_ids, [column] if column else [])
    found = sorted(matching(list(items.columns), "title", column), key=lambda name: name != "title")
    if column and not found:
        raise unknown_name("title_column", column, items.columns)
    return replace(population, item_columns={"title": items[found[0]].tolist()}) if found else population


def with_item_groups(population: Population, config: Any, settings: ItemSettings) -> Population:
    if not settings.column:
        return population
    name = str(settings.item_attribute)
    items = read_side_table(config, "item", config["ITEM_ID_FIELD"], population.item_ids, [name], as_groups=True)
    if name not in items:
        raise unknown_name("item_attribute", name, [POPULARITY, *items.columns])
    return replace(population, item_columns={**population.item_columns, settings.column: items[name].tolist()})


class Split(FairDataset):
    """One part of a population as a RecBole data set. It reads no file."""

    def __init__(self, config: Any, population: Population, part: str = "train") -> None:
        self.config, self.dataset_name, self.logger = config, population.sizes.name, getLogger()
        self._get_preset()
        self._get_field_from_config()
        self.user_feat = self.item_feat = None
        self.population = population
        self.feat_name_list = ["inter_feat"]
        self.set_ids(self.uid_field, population.user_ids)
        self.set_ids(self.iid_field, population.item_ids)
        ids, columns = {"user": self.uid_field, "item": self.iid_field}, {}
        for key, values in sorted(population.rows[part].items(), reverse=True):
            name = ids.get(key, key.removeprefix("column:"))
            columns[name] = values.long() + 1 if key in ids else values
            kind = FeatureType.TOKEN if key in ids else FeatureType.FLOAT
            self.set_field_property(name, kind, FeatureSource.INTERACTION, 1)
        self.inter_feat = Interaction(columns)
        if is_sequential(config.model_class):
            as_sequences(self, population, part)
        if population.features:
            add_features(self, population.features)
        else:
            add_user_columns(self, _for_the_model(config, population))


class _WithInputs(FairDataset):
    """Its parts have the sequences or the features that the model reads."""

    def build(self) -> list[Dataset]:
        population = _with_inputs(self, super().build())
        splits: list[Dataset] = [Split(self.config, population, part) for part in PARTS]
        self.__dict__.update(vars(splits[0]))  # RecBole takes a row of the whole, to count a model's operations
        return splits
