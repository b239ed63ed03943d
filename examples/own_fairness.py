"""A model with a fairness loss, and a critic. own_fairness.yaml compares both with ours."""

from typing import Any

import torch

from recbole_fairness import Critic, register_backbone, register_critic

# isort: split
from recbole.model.general_recommender import BPR  # after recbole_fairness, which repairs RecBole


class CloseMeans(BPR):
    """BPR that draws the mean vectors of women and of men together while it trains."""

    def calculate_loss(self, interaction: Any) -> torch.Tensor:
        vectors, gender = self.user_embedding(interaction[self.USER_ID]), interaction["gender"]
        gap = vectors[gender == 1].mean(dim=0) - vectors[gender == 2].mean(dim=0)  # 0 is unknown
        return super().calculate_loss(interaction) + gap.square().sum()


class Moments(Critic):
    """High while the points, or their squares, are correlated with the groups."""

    def forward(self, points: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
        terms = torch.cat([points, points.square() / 2], dim=1)
        covariances = terms.T @ (groups - groups.mean(dim=0)) / len(points)
        return covariances.square().sum()


register_backbone(CloseMeans, lambda model: model.user_embedding.weight, lambda model: model.item_embedding.weight)
register_critic("moments", Moments)
