"""FOCF (Yao and Huang, 2017): factorisation with a penalty on unequal errors for the groups."""

from typing import Any

import torch
from recbole.utils import InputType
from torch import Tensor
from torch.nn import functional

from recbole_fairness.audit.unfairness import UNFAIRNESS, unfairness_terms
from recbole_fairness.errors import unknown_name
from recbole_fairness.plugin.models.factors import Factors
from recbole_fairness.plugin.models.fair import means_by_group_and_item


class FOCF(Factors):
    """A liked item counts as a rating of 1, and a sampled one as 0."""

    input_type = InputType.POINTWISE

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.label_field, self.objective = config["LABEL_FIELD"], config["fair_objective"]
        if self.objective not in UNFAIRNESS:
            raise unknown_name("fair_objective", self.objective, UNFAIRNESS)

    def calculate_loss(self, interaction: Any) -> Tensor:
        users, items, truth = (interaction[key] for key in (self.USER_ID, self.ITEM_ID, self.label_field))
        predicted = (self.users(users) * self.items(items)).sum(dim=1)
        loss = functional.mse_loss(predicted, truth) + self.shrinkage(interaction, *self.tables())
        for codes, classes in zip(self.labels[:, users], self.classes, strict=True):
            loss = loss + self.strength * self.penalty(predicted, truth, codes, items, classes)
        return loss

    def penalty(self, predicted: Tensor, truth: Tensor, codes: Tensor, items: Tensor, classes: int) -> Tensor:
        """Over the items that every group met in the batch. Non-parity takes all items as one."""
        if self.objective == "non_parity":
            items, truth = torch.zeros_like(items), torch.zeros_like(truth)
        errors, counts = means_by_group_and_item(predicted - truth, codes, items, classes)
        terms = unfairness_terms(errors[:, counts.all(dim=0)], self.objective)
        return functional.huber_loss(terms, torch.zeros_like(terms), reduction="sum") / max(1, len(terms))
