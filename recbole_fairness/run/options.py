"""The settings that a run and its serving read, typed. None of this needs RecBole."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from recbole_fairness.audit.settings import AuditSettings
from recbole_fairness.data.attributes import AttributeSettings
from recbole_fairness.data.corpus import Corpus
from recbole_fairness.data.features import Side
from recbole_fairness.data.groups import Attribute, labels_of
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.data.item_groups import ItemGroups
from recbole_fairness.data.item_settings import ItemSettings, item_groups
from recbole_fairness.data.source import Origin, Source
from recbole_fairness.fix.recipe import ChainSettings, Recipe
from recbole_fairness.fix.variants import variants_of
from recbole_fairness.methods.registry import declared_defaults
from recbole_fairness.run.folder import RunFolder
from recbole_fairness.run.stage_files import StageFiles
from recbole_fairness.run.stored_model import TrainedModel
from recbole_fairness.settings import Effect, Settings, shipped_defaults


class RunSettings(ChainSettings):
    model: Annotated[str, Effect.TRAINING]
    """Any that `recbole-fair models` lists."""
    dataset: Annotated[str, Effect.SOURCE]
    """The data set: `<data_path>/<dataset>/<dataset>.inter`."""
    data_path: Annotated[str, Effect.PLACE]
    """The folder of the data sets."""
    base: Annotated[str | None, Effect.NO_FIGURE]
    """A run folder or a RecBole `.pth` checkpoint whose model and split to reuse."""
    seed: Annotated[int, Effect.SEED] = Field(ge=0, lt=2**32)
    """The seed of everything random."""
    model_seed: Annotated[int | None, Effect.SEED] = Field(ge=0, lt=2**32)
    """The seed of the split and the model, where it differs from `seed`."""
    threads: Annotated[int | None, Effect.MACHINE] = Field(ge=1, le=1024)
    """CPU threads. Empty: torch's choice. The last digits of sums depend on it, and training amplifies them."""
    reproducibility: Annotated[bool, Effect.TRAINING]
    """Whether torch keeps to its deterministic algorithms."""
    show_progress: Annotated[bool, Effect.NO_FIGURE]
    """Whether the steps are shown as they happen."""

    @property
    def training_seed(self) -> int:
        return self.seed if self.model_seed is None else self.model_seed


GENERAL_SETTINGS: list[type[Settings]] = [RunSettings, AttributeSettings, ItemSettings, AuditSettings]


@dataclass(frozen=True, kw_only=True)
class Options:
    run: RunSettings
    labels: AttributeSettings
    items: ItemSettings
    audit: AuditSettings
    chain: Mapping[str, Settings]
    """Each stage's name, and its own settings."""

    @classmethod
    def of(cls, values: Mapping[str, Any], /, **more: Any) -> Self:
        run = RunSettings.pick(values)
        return cls(
            run=run,
            chain=run.stage_settings(values),
            labels=AttributeSettings.pick(values),
            items=ItemSettings.pick(values),
            audit=AuditSettings.pick(values),
            **more,
        )

    @classmethod
    def stored_in(cls, folder: RunFolder) -> Self:
        return cls.of(shipped_defaults() | declared_defaults() | folder.settings())

    @property
    def recipe(self) -> Recipe:
        return self.run.recipe(self.chain, list_length=self.audit.list_length, seed=self.run.seed)

    @property
    def variants(self) -> list[Hidden]:
        """Those besides the base."""
        return variants_of(self.labels.attribute) if self.chain else []

    def item_groups(self, corpus: Corpus) -> ItemGroups | None:
        return item_groups(self.items, corpus.item_attributes.get(self.items.column), corpus.train.popularity)

    def given(self, corpus: Corpus) -> Tensor | None:
        """Whose labels the debiasers and a fair model get, where that is not everyone's."""
        return self.run.given(corpus.user_ids, self.run.training_seed)

    def given_labels(self, corpus: Corpus) -> Mapping[str, Attribute]:
        return labels_of(corpus.attributes, self.given(corpus))

    def inputs_by_attribute(self, corpus: Corpus) -> dict[str, str]:
        """For each attribute that the model itself reads, the name of that feature."""
        of_users = {name.casefold(): name for name, feature in corpus.features.items() if feature.side is Side.USER}
        columns = {name: spec.column or name for name, spec in self.labels.specs(list(corpus.attributes)).items()}
        return {name: of_users[column.casefold()] for name, column in columns.items() if column.casefold() in of_users}

    def source(self, corpus: Corpus, model: TrainedModel, device: torch.device) -> Source:
        return Source(
            origin=Origin.RUN,
            user_ids=np.array(corpus.user_ids, dtype=object),
            item_ids=np.array(corpus.item_ids, dtype=object),
            backbone=model.backbone,
            attributes=corpus.attributes,
            inputs_by_attribute=self.inputs_by_attribute(corpus),
            given=self.given(corpus),
            train=corpus.train.to(device),
            seen=corpus.seen.to(device),
            history=corpus.train,
            seen_at_validation=corpus.seen_at_validation.to(device),
            valid=corpus.valid.to(device),
            test=corpus.test.to(device),
            item_groups=self.item_groups(corpus),
            temperature=model.temperature,
            chunk_cells=self.audit.chunk_cells,
        )

    def stage_files(self, folder: RunFolder, device: torch.device) -> StageFiles:
        return StageFiles(folder=folder, variants=self.variants, recipe=self.recipe, device=device)
