"""A critic of your own, in RecBole's own loop: python own_critic.py [--SETTING=VALUE ...]"""

import torch

from recbole_fairness import Critic, ScalingTrainer  # before RecBole

# isort: split
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.utils import get_model, init_seed


class Moments(Critic):
    """High while the points, or their squares, are correlated with the guess of the label."""

    def forward(self, points: torch.Tensor, leans: torch.Tensor) -> torch.Tensor:
        terms = torch.cat([points, points.square() / 2], dim=1)
        covariances = terms.T @ (leans - leans.mean(dim=0)) / len(points)
        return covariances.square().sum()


class MomentTrainer(ScalingTrainer):
    critic = Moments


settings = {"debias": "adv", "epochs": 30, "metrics": ["NDCG", "VectorLeakage"], "valid_metric": "NDCG@10"}
config = Config("ProtoMF", "ml-100k", config_dict=settings)
init_seed(config["seed"], config["reproducibility"])
train, valid, test = data_preparation(config, create_dataset(config))
model = get_model(config["model"])(config, train.dataset).to(config["device"])
trainer = MomentTrainer(config, model)
trainer.fit(train, valid)
print(trainer.evaluate(test))
