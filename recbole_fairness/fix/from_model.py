"""From a split data set and a model that was trained on it to a `Source`. None of this needs RecBole."""

from collections.abc import Mapping

import numpy as np
import torch

from recbole_fairness.data.backbone import Backbone
from recbole_fairness.data.corpus import Corpus
from recbole_fairness.data.features import Side
from recbole_fairness.data.groups import Attribute, labels_of
from recbole_fairness.data.item_groups import ItemGroups
from recbole_fairness.data.item_settings import item_groups
from recbole_fairness.data.source import Origin, Source
from recbole_fairness.data.user_labels import Labelling
from recbole_fairness.errors import UserError
from recbole_fairness.fix.options import Options


def source_of(options: Options, corpus: Corpus, backbone: Backbone, temperature: float, device: torch.device) -> Source:
    item_ids, specs = np.array(corpus.item_ids, dtype=object), options.specs(list(corpus.attributes))
    return Source(
        origin=Origin.RUN,
        sizes=corpus.sizes(),
        notes=corpus.notes,
        user_ids=np.array(corpus.user_ids, dtype=object),
        item_ids=item_ids,
        titles=corpus.item_attributes.get("title"),
        backbone=backbone,
        attributes=corpus.attributes,
        labellings={name: Labelling.of_run(corpus.attributes[name], spec) for name, spec in specs.items()},
        inputs_by_attribute=inputs_by_attribute(options, corpus),
        given=options.given(corpus.user_ids),
        train=corpus.train.to(device),
        seen=corpus.seen.to(device),
        history=corpus.train.to(device),
        history_ids=item_ids,
        seen_at_validation=corpus.seen_at_validation.to(device),
        valid=corpus.valid.to(device),
        test=corpus.test.to(device),
        item_groups=_item_groups(options, corpus),
        temperature=temperature,
        chunk_cells=options.chunk_cells,
    )


def given_labels(options: Options, corpus: Corpus) -> Mapping[str, Attribute]:
    return labels_of(corpus.attributes, options.given(corpus.user_ids))


def inputs_by_attribute(options: Options, corpus: Corpus) -> dict[str, str]:
    """For each attribute that the model itself reads, the name of that feature."""
    of_users = {name.casefold(): name for name, feature in corpus.features.items() if feature.side is Side.USER}
    columns = {name: spec.column or name for name, spec in options.specs(list(corpus.attributes)).items()}
    return {name: of_users[column.casefold()] for name, column in columns.items() if column.casefold() in of_users}


def check_corpus(options: Options, corpus: Corpus) -> None:
    """Refuse what the debiasers could not be fitted on, before any training."""
    if options.has_budget and not len(corpus.valid):
        raise UserError("--max_loss is a budget on validation items, and the split leaves none. See eval_args.")
    options.check_sizes(len(corpus.user_ids), len(corpus.item_ids))
    groups = _item_groups(options, corpus)
    if groups and options.needing_item_groups:
        groups.check_reachable(options.list_length)
    given = given_labels(options, corpus)
    options.check_labels_left([given[name] for name in options.attribute])


def _item_groups(options: Options, corpus: Corpus) -> ItemGroups | None:
    return item_groups(options, corpus.item_attributes.get(options.column), corpus.train.popularity)
