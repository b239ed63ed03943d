"""Between RecBole's data sets, which count from a padding row, and the corpus, which has none."""

from collections.abc import Sequence
from dataclasses import replace
from logging import getLogger
from pathlib import Path
from typing import Any

from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType, init_seed

from recbole_fairness.data.attributes import AttributeSettings, make_attribute
from recbole_fairness.data.columns import matching
from recbole_fairness.data.corpus import PARTS, Corpus
from recbole_fairness.data.item_settings import POPULARITY, ItemSettings
from recbole_fairness.data.known import dataset_defaults
from recbole_fairness.errors import unknown_name
from recbole_fairness.plugin.catalogue import is_context_aware, is_sequential
from recbole_fairness.plugin.config import ranks_seen_items
from recbole_fairness.plugin.dataset import FairDataset
from recbole_fairness.plugin.features import add_features, with_features
from recbole_fairness.plugin.sequences import as_sequences, with_first_items
from recbole_fairness.plugin.side_tables import read_side_table
from recbole_fairness.settings import shipped_defaults
from recbole_fairness.tensors import digest


def stock_values(config: Any) -> dict[str, Any]:
    """The settings of a stock RecBole run, over the plugin's defaults."""
    return shipped_defaults() | dataset_defaults(config["dataset"], config["data_path"]) | config.final_config_dict


def load_corpus(config: Any, seed: int) -> Corpus:
    config["seed"] = seed
    init_seed(seed, config["reproducibility"])
    dataset = FairDataset(config)
    corpus = corpus_of(config, dataset.build())
    corpus = replace(corpus, notes=dataset.notes, warnings=dataset.warnings + corpus.warnings)
    return with_features(corpus, config) if is_context_aware(config.model_class) else corpus


def corpus_of(config: Any, splits: Sequence[Any]) -> Corpus:
    """From RecBole's train, validation and test sets."""
    train = splits[0]
    user, item = train.uid_field, train.iid_field
    rows = {
        part: {"user": split.inter_feat[user] - 1, "item": split.inter_feat[item] - 1}
        for part, split in zip(PARTS, splits, strict=True)
    }
    for name, column in train.inter_feat.interaction.items():
        if train.field2type[name] == FeatureType.FLOAT:
            rows["train"][f"column:{name}"] = column
    if hasattr(train, "item_id_list_field"):
        rows["train"] = with_first_items(rows["train"], train)
    users, items = ([str(token) for token in train.field2id_token[field][1:]] for field in (user, item))
    fingerprint = getattr(train, "fingerprint", None) or digest(
        users, items, *(columns[key] for columns in rows.values() for key in ("user", "item"))
    )
    corpus = Corpus(config["dataset"], users, items, rows, fingerprint, repeatable=ranks_seen_items(config))
    if repeats := len(corpus.seen) + len(corpus.test) - len(corpus.seen | corpus.test):
        corpus.warnings.append(
            f"{repeats:,} test interactions repeat a training or validation one. Lists leave out seen "
            "items, so these count as misses; stock RecBole would rank them."
        )
    return corpus


def with_attributes(corpus: Corpus, config: Any, settings: AttributeSettings, names: Sequence[str]) -> Corpus:
    specs = settings.specs(names)
    columns = {name: spec.column or name for name, spec in specs.items()}
    users = read_side_table(config, "user", config["USER_ID_FIELD"], corpus.user_ids, list(columns.values()))
    attributes, warnings = {}, list(corpus.warnings)
    for name, column in columns.items():
        if column not in users:
            raise unknown_name("attribute", column, users.columns)
        attributes[name], notes = make_attribute(name, users[column].tolist(), specs[name], settings.min_group_size)
        warnings += [note for note in notes if note not in warnings]
    return replace(corpus, attributes=attributes, warnings=warnings)


def with_titles(corpus: Corpus, config: Any, column: str | None) -> Corpus:
    if column is None and not Path(config["data_path"], f"{config['dataset']}.item").is_file():
        return corpus
    items = read_side_table(config, "item", config["ITEM_ID_FIELD"], corpus.item_ids, [column] if column else [])
    found = sorted(matching(list(items.columns), "title", column), key=lambda name: name != "title")
    if column and not found:
        raise unknown_name("title_column", column, items.columns)
    return replace(corpus, item_attributes={"title": items[found[0]].tolist()}) if found else corpus


def with_item_groups(corpus: Corpus, config: Any, settings: ItemSettings) -> Corpus:
    if not settings.column:
        return corpus
    name = str(settings.item_attribute)
    items = read_side_table(config, "item", config["ITEM_ID_FIELD"], corpus.item_ids, [name], as_groups=True)
    if name not in items:
        raise unknown_name("item_attribute", name, [POPULARITY, *items.columns])
    return replace(corpus, item_attributes=corpus.item_attributes | {settings.column: items[name].tolist()})


class TrainingSet(FairDataset):
    """A corpus's training part as a RecBole data set. It reads no file, and holds no held-out item."""

    def __init__(self, config: Any, corpus: Corpus) -> None:
        self.config, self.dataset_name, self.logger = config, corpus.name, getLogger()
        self._get_preset()
        self._get_field_from_config()
        self.user_feat = self.item_feat = None
        self.attributes = corpus.attributes
        self.feat_name_list = ["inter_feat"]
        self.set_ids(self.uid_field, corpus.user_ids)
        self.set_ids(self.iid_field, corpus.item_ids)
        ids, columns = {"user": self.uid_field, "item": self.iid_field}, {}
        for key, values in sorted(corpus.rows["train"].items(), reverse=True):
            name = ids.get(key, key.removeprefix("column:"))
            columns[name] = values.long() + 1 if key in ids else values
            kind = FeatureType.TOKEN if key in ids else FeatureType.FLOAT
            self.set_field_property(name, kind, FeatureSource.INTERACTION, 1)
        self.inter_feat = Interaction(columns)
        if is_sequential(config.model_class):
            as_sequences(self, corpus)
        if corpus.features:
            add_features(self, corpus.features)
