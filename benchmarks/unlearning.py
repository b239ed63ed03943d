"""d2d and u2u beside their authors' objectives, under their authors' attack; and what makes d2d leak."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from harness import Bench
from sklearn.model_selection import cross_val_score
from sklearn.neural_network import MLPClassifier
from torch import Tensor
from xgboost import XGBClassifier

from recbole_fairness import Fix, audit_arrays
from recbole_fairness.data.hidden import BASE
from recbole_fairness.data.population import sample_rows
from recbole_fairness.run.finished import load_run
from recbole_fairness.yaml_files import SHIPPED, read_yaml

_USERS = 1500  # written out plainly, a step of d2d holds five matrices of all pairs
_PUBLISHED = read_yaml(SHIPPED / "properties/paper/unlearning.yaml")


@dataclass(frozen=True)
class Sample:
    vectors: Tensor
    items: Tensor
    labels: np.ndarray

    @classmethod
    def of(cls, bench: Bench) -> "Sample":
        base = load_run(bench.base).variants[BASE]
        rows = sample_rows(base.population.n_users, base.population.n_users if bench.full else _USERS)
        labels = base.population.attributes["gender"].codes[rows].numpy()
        return cls(base.model.vectors[rows], base.model.head.all_items(), labels)

    def moved_by(self, method: str, **settings: Any) -> np.ndarray:
        settings = {key: value for key, value in settings.items() if key.startswith((method, "unlearning"))}
        vectors = self.vectors.numpy()
        fix = Fix(method, seed=0, **settings).fit(vectors, self.labels, item_vectors=self.items.numpy(), audit=False)
        return fix.transform(vectors, self.labels)

    def moved_plainly(self, method: str) -> np.ndarray:
        """The published loss, term by term, under autograd."""
        moved = self.vectors.clone().requires_grad_()
        best = self.items[(self.vectors @ self.items.T).topk(20).indices]
        is_first = torch.tensor(self.labels == 0)
        signs = is_first / is_first.sum() - ~is_first / (~is_first).sum()
        optimizer = torch.optim.Adam([moved], _PUBLISHED[f"{method}_learning_rate"])
        for _ in range(_PUBLISHED[f"{method}_steps"]):
            squares = moved.square().sum(dim=1)
            distances = squares[:, None] + squares - 2 * moved @ moved.T
            if method == "u2u":
                apart = is_first.float() @ distances @ (~is_first).float()
            else:
                usual = distances.detach().mean()
                apart = sum(signs @ (-distances / (usual * 2**power)).exp() @ signs for power in range(-2, 3))
            scores = (best @ moved[:, :, None])[:, :, 0]
            hinge = (scores[:, 1:] - scores[:, :-1] + 0.05).relu().sum()
            optimizer.zero_grad()
            (apart + _PUBLISHED[f"{method}_weight"] * hinge).backward()
            optimizer.step()
        return moved.detach().numpy()

    def authors_attack(self, vectors: np.ndarray) -> str:
        """As many users of each group, and five folds."""
        rng, least = np.random.default_rng(0), np.bincount(self.labels).min()
        rows = np.concatenate([rng.permutation(np.flatnonzero(self.labels == group))[:least] for group in (0, 1)])
        attackers = {
            "MLP": MLPClassifier([100], alpha=1, max_iter=500, learning_rate_init=0.01, random_state=0),
            "XGBoost": XGBClassifier(max_depth=4, n_estimators=50, learning_rate=0.5),
        }
        areas = {
            name: cross_val_score(attacker, vectors[rows], self.labels[rows], scoring="roc_auc").mean()
            for name, attacker in attackers.items()
        }
        return ", ".join(f"{name} AUC {area:.3f}" for name, area in areas.items())

    def audit(self, vectors: np.ndarray) -> str:
        leak = audit_arrays(self.labels, vectors=vectors)["vector_leakage"]
        return f"audit {leak['bacc']:.3f} ({leak['attacker']}{', inverted' if leak['inverted'] else ''})"


def beside_authors(bench: Bench) -> Iterator[str]:
    sample = Sample.of(bench)
    with warnings.catch_warnings(action="ignore"):
        outputs = {"base": sample.vectors.numpy()}
        for method in ("d2d", "u2u"):
            outputs[f"{method}, written out"] = sample.moved_plainly(method)
            outputs[f"{method}, ours as published"] = sample.moved_by(method, **_PUBLISHED)
        for name, vectors in outputs.items():
            yield f"{name}: {sample.authors_attack(vectors)}; {sample.audit(vectors)}"


def d2d_differences(bench: Bench) -> Iterator[str]:
    """From our default to the published settings, one difference at a time."""
    sample = Sample.of(bench)
    spread = float(sample.vectors.var(dim=0).mean().sqrt())
    our_steps = {"d2d_steps": 60, "d2d_learning_rate": 0.02 * spread}
    variations = {
        "default": {},
        "default without its regulariser": {"d2d_weight": 0},
        "the same with the published epsilon": _PUBLISHED | our_steps | {"d2d_weight": 0},
        "the same with the published hinge": _PUBLISHED | our_steps,
        "default with the published steps": {"d2d_steps": 500, "d2d_learning_rate": 1e-3 / spread},
        "published": _PUBLISHED,
    }
    for name, settings in variations.items():
        with warnings.catch_warnings(action="ignore"):
            yield f"{name}: {sample.audit(sample.moved_by('d2d', **settings))}"


BENCHMARKS = {"unlearning": beside_authors, "d2d": d2d_differences}
