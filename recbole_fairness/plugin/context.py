"""A trained context-aware model as scores, also with a feature masked, or with its values exchanged among users."""

import copy
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np
import torch
from recbole.data.interaction import Interaction
from torch import Tensor, nn
from torch.nn import functional

from recbole_fairness.data.backbone import Backbone, CosineHead, Inputs
from recbole_fairness.data.features import Kind, Side
from recbole_fairness.data.kept_scores import KeptScores
from recbole_fairness.data.population import Population
from recbole_fairness.data.scoring import ScoreStream
from recbole_fairness.data.temperature import fit_temperature

_ROWS_AT_ONCE = 4096
_SCORES_AT_ONCE = 2_000_000
_LEAST_CHANCE = 1e-12


@dataclass(frozen=True, kw_only=True)
class FedModel:
    """A model, with the features that it is fed. Their tables have no padding row."""

    model: Any
    population: Population
    users: Mapping[str, Tensor]
    items: Mapping[str, Tensor]

    @classmethod
    def of(cls, model: Any, population: Population) -> Self:
        users, items = (
            {
                name: feature.values.to(model.device)
                for name, feature in population.features.items()
                if feature.side is side
            }
            for side in Side
        )
        return cls(model=model.eval(), population=population, users=users, items=items)

    @property
    def has_towers(self) -> bool:
        return type(self.model).__name__ == "DSSM"

    def _rows(self, users: Tensor, items: Tensor) -> Interaction:
        of_users = {name: values[users] for name, values in self.users.items()}
        return Interaction(of_users | {name: values[items] for name, values in self.items.items()})

    def _all(self, ids: np.ndarray) -> Tensor:
        return torch.arange(len(ids), device=self.model.device)

    @torch.no_grad()
    def scores(self, users: Tensor) -> Tensor:
        """Users x items, as logits. Each user is scored alone, so that no digit depends on who else is asked for."""
        parts = self._all(self.population.item_ids).split(_ROWS_AT_ONCE)
        chances = torch.empty(len(users), len(self.population.item_ids), device=users.device)
        for row, user in zip(chances, users, strict=True):
            predicted = [self.model.predict(self._rows(user.expand(len(part)), part)) for part in parts]
            torch.cat([part.view(-1) for part in predicted], out=row)
        return chances.double().logit(_LEAST_CHANCE).float()

    def temperature(self) -> float:
        """Fitting it takes several passes, so a few users' scores are held."""
        valid = self.population.valid.to(self.model.device)
        judges = valid.counts.nonzero()[:, 0]
        judges = judges[:: 1 + len(judges) * valid.n_items // _SCORES_AT_ONCE]
        scores = self.scores(judges)
        seen = self.population.train.to(judges.device).of_users(judges)
        return fit_temperature(ScoreStream(scores.__getitem__, seen, _SCORES_AT_ONCE), valid.of_users(judges))

    def kept(self, users: Tensor) -> KeptScores:
        population = self.population
        stream = ScoreStream(self.scores, population.train.to(users.device), _SCORES_AT_ONCE)
        return KeptScores.of(stream, (population.valid | population.test).to(users.device), users)

    def backbone(self) -> Backbone:
        """For all users at once."""
        return self._of_towers() if self.has_towers else Backbone(self.kept(self._all(self.population.user_ids)))

    def _on_demand(self) -> Backbone:
        """The same scores, worked out whenever they are asked for."""
        if self.has_towers:
            return self._of_towers()
        return Backbone(lambda users: self.kept(users)(torch.arange(len(users), device=users.device)))

    @torch.no_grad()
    def _of_towers(self) -> Backbone:
        """The score is the cosine of the towers' outputs, so their lengths are no part of the vectors."""
        users, items = self._all(self.population.user_ids), self._all(self.population.item_ids)
        of_users = self._output_of(self.model.user_mlp_layers, users, torch.zeros_like(users))
        of_items = self._output_of(self.model.item_mlp_layers, torch.zeros_like(items), items)
        return Backbone.of_vectors(functional.normalize(of_users), CosineHead(functional.normalize(of_items)))

    def _output_of(self, layer: nn.Module, users: Tensor, items: Tensor) -> Tensor:
        outputs = []
        with layer.register_forward_hook(lambda _layer, _inputs, output: outputs.append(output)):
            for pairs in zip(users.split(_ROWS_AT_ONCE), items.split(_ROWS_AT_ONCE), strict=True):
                self.model.predict(self._rows(*pairs))
        return torch.cat(outputs)

    def inputs(self) -> Inputs:
        return Inputs(masked=cache(lambda names: self.masked(names).backbone()), borrowed=self._borrowing)

    def _borrowing(self, name: str, lenders: Tensor) -> Backbone:
        fed = replace(self, users={**self.users, name: self.users[name][lenders]})
        inputs = Inputs(masked=cache(lambda names: fed.masked(names)._on_demand()), borrowed=fed._borrowing)
        return replace(fed._on_demand(), inputs=inputs)

    @torch.no_grad()
    def masked(self, names: Collection[str]) -> Self:
        """With one value of these features for all users: the average of what the model learned of the true ones."""
        model, users = copy.deepcopy(self.model), dict(self.users)
        for name in sorted(names):
            feature = self.population.features[name]
            values = feature.values.to(model.device)
            if feature.kind is Kind.CATEGORY:
                _make_padding_average(model, name, values)
            users[name] = _neutral(feature.kind, values).expand_as(values)
        return replace(self, model=model, users=users)


def _neutral(kind: Kind, values: Tensor) -> Tensor:
    if kind is Kind.CATEGORY:
        return values.new_zeros(())
    if kind is Kind.NUMBER:
        return torch.stack([values[:, 0].mean(), values[:, 1].median()])
    rows, counts = values.unique(dim=0, return_counts=True)
    return rows[counts.argmax()]


def _make_padding_average(model: Any, name: str, values: Tensor) -> None:
    """RecBole keeps all categories in shared tables. In each, the feature's row 0 becomes the mean over the users."""
    first_row = int(model.token_field_offsets[model.token_field_names.index(name)])
    for table in model.modules():
        if isinstance(table, nn.Embedding) and table.num_embeddings == sum(model.token_field_dims):
            table.weight[first_row] = table.weight[first_row + values].mean(dim=0)
