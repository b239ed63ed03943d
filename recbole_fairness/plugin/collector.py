"""What the audit's metrics read, gathered as RecBole evaluates a model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from recbole.evaluator import Collector
from torch import Tensor

from recbole_fairness.audit.auditor import Auditor
from recbole_fairness.audit.exposure_gaps import gaps_within_halves
from recbole_fairness.audit.results import ExposureGaps
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.population import Population
from recbole_fairness.errors import UserError
from recbole_fairness.fix.options import Options, without_file_settings
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.plugin.backbones import frozen
from recbole_fairness.plugin.config import names_protection, stock_values
from recbole_fairness.plugin.population import OTHER_SPLIT, read_split, with_labels
from recbole_fairness.plugin.protected import Protected

SUBJECT = "audit.subject"
"""Its key in RecBole's data object."""


@dataclass(frozen=True, kw_only=True)
class Subject:
    """What a model serves in one evaluation, with the users' labels. Each part is worked out when it is first read."""

    served: Recommender
    relevant: Interactions
    auditor: Auditor
    options: Options

    @cached_property
    def lists(self) -> Tensor:
        return self.served.lists(self.served.users, self.options.list_length)[0]

    @cached_property
    def exposure(self) -> dict[str, ExposureGaps]:
        streams, auditor = 2 * [self.served.stream()], self.auditor
        return gaps_within_halves(streams, self.lists, auditor.labels, auditor.halves, self.served.temperature)

    @property
    def vectors(self) -> Tensor:
        if self.served.all_vectors is None:
            raise UserError("This model has no user vectors; ListLeakage and MGD work for it.")
        return self.served.all_vectors


class AuditCollector(Collector):
    """Every trainer's collector. It also keeps a model without protection from being reported under `debias`."""

    _first_user: tuple[int, list[int]] | None = None
    """Of this evaluation, with the items to find for them. These tell validation from testing."""

    def eval_batch_collect(self, scores: Tensor, interaction: Any, positive_u: Tensor, positive_i: Tensor) -> None:
        super().eval_batch_collect(scores, interaction, positive_u, positive_i)
        if self.register.need(SUBJECT) and self._first_user is None:
            user, items = interaction[self.config["USER_ID_FIELD"]][0], positive_i[positive_u == 0]
            self._first_user = int(user) - 1, (items - 1).unique().tolist()

    def model_collect(self, model: torch.nn.Module) -> None:
        super().model_collect(model)
        served = model.served if isinstance(model, Protected) else None
        if served is None and names_protection(self.config):
            raise UserError("debias is set, and this model has no protection. Make it with get_model(config['model']).")
        if self.register.need(SUBJECT):
            self.data_struct.set(SUBJECT, self._subject(served or self._frozen(model)))

    @cached_property
    def _data(self) -> tuple[Options, Population]:
        options = Options.resolve(without_file_settings(stock_values(self.config)))
        return options, with_labels(
            read_split(self.config), self.config, options, options.audit_attribute or options.attribute
        )

    def _frozen(self, model: torch.nn.Module) -> Recommender:
        options, population = self._data
        return frozen(model, population, options.chunk_cells)

    def _subject(self, served: Recommender) -> Subject:
        options, population = self._data
        relevant = self._relevant(population)
        if relevant is population.valid:
            served = served.at_validation()
        auditor = Auditor.of(population.attributes, options, options.seed)
        return Subject(served=served, relevant=relevant, auditor=auditor, options=options)

    def _relevant(self, population: Population) -> Interactions:
        assert self._first_user is not None
        (user, items), self._first_user = self._first_user, None
        for part in (population.test, population.valid):
            if part.pairs(torch.tensor([user]))[1].tolist() == items:
                return part
        raise UserError(OTHER_SPLIT)
