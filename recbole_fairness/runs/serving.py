"""A finished run's model and debiasers, addressed in the users' own ids."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recbole_fairness.core.errors import UserError, list_names, unknown_name
from recbole_fairness.core.groups import UNKNOWN
from recbole_fairness.core.interactions import Interactions
from recbole_fairness.core.scoring import NO_ITEM, ScoreStream
from recbole_fairness.core.settings import split_commas
from recbole_fairness.data.corpus import Corpus
from recbole_fairness.runs.base_model import BaseModel, load_base_model
from recbole_fairness.runs.debiasing import load_variants
from recbole_fairness.runs.folder import RunFolder
from recbole_fairness.runs.plan import Plan, known_settings
from recbole_fairness.runs.recommender import BASE, Recommender, Variant

Hide = str | Sequence[str] | None
"""Attributes, as a list or parted by commas; `none`; or None for all that the run was fitted for."""

_IDS_SHOWN = 5


def check_strength(strength: float) -> float:
    if not 0 <= strength <= 1:
        raise UserError(f"The strength must be from 0 to 1, not {strength}.")
    return strength


def check_k(k: int) -> int:
    if k < 1:
        raise UserError(f"k must be at least 1, not {k}.")
    return k


@dataclass(frozen=True)
class Choices:
    """For every user of the run, which variant they get and how strongly."""

    variants: np.ndarray
    strengths: Tensor


@dataclass(frozen=True)
class Served:
    plan: Plan
    corpus: Corpus
    base: BaseModel
    variants: dict[str, Variant]

    @classmethod
    def open(cls, folder: RunFolder) -> Self:
        stored = folder.settings()
        plan = Plan(known_settings(stored["model"]) | stored | {"use_gpu": False})
        corpus = folder.corpus()
        with torch.random.fork_rng(devices=[]):
            base = load_base_model(folder, plan.config(), corpus)
        return cls(plan, corpus, base, load_variants(plan, folder, corpus, base.backbone, torch.device("cpu"))[0])

    @cached_property
    def ids(self) -> dict[str, pd.Index]:
        # As objects, since pandas' own string type is copied whole by every `to_numpy`.
        return {
            "user": pd.Index(self.corpus.user_ids, dtype=object),
            "item": pd.Index(self.corpus.item_ids, dtype=object),
        }

    @cached_property
    def titles(self) -> np.ndarray | None:
        return None if self.corpus.titles is None else np.array(self.corpus.titles, dtype=object)

    @cached_property
    def ever_seen(self) -> Interactions:
        return self.corpus.seen | self.corpus.test

    def indices(self, kind: str, ids: Iterable[object]) -> Tensor:
        asked, known = [str(value) for value in ids], self.ids[kind]
        found = known.get_indexer(asked)
        if (found < 0).any():
            missing = [value for value, index in zip(asked, found, strict=True) if index < 0]
            hint = " Serve someone new with --history." if kind == "user" else ""
            raise UserError(
                f"Unknown {kind}: {list_names(missing)}. The run has {len(known):,} {kind}s, those that passed "
                f"its filters, such as {list_names(known[:_IDS_SHOWN])}; data.json lists them all.{hint}"
            )
        return torch.from_numpy(found)

    def variant_name(self, hide: Hide) -> str:
        if hide is None:
            return list(self.variants)[-1]
        names = split_commas(hide.replace("+", ",").replace(";", ",")) if isinstance(hide, str) else list(hide)
        by_content = {frozenset(name.casefold().split("+")): name for name in self.variants}
        wanted = frozenset(name.casefold() for name in names)
        if wanted <= {"none"}:
            return BASE
        if wanted not in by_content:
            choices = [f"'{name.replace('+', ',')}'" for name in self.variants if name != BASE]
            raise UserError(
                f"This run was not fitted to hide '{','.join(names)}'. Available: {list_names([*choices, 'none'])}."
            )
        return by_content[wanted]

    def same_for_all(self, hide: Hide, strength: float) -> Choices:
        count = len(self.corpus.user_ids)
        return Choices(
            np.broadcast_to(np.array(self.variant_name(hide), dtype=object), count),
            torch.full((count,), float(check_strength(strength))),
        )

    def group_code(self, attribute: str, group: str) -> int:
        if attribute not in self.corpus.attributes:
            raise unknown_name("attribute", attribute, self.corpus.attributes)
        groups = self.corpus.attributes[attribute].groups
        folded = [name.casefold() for name in groups]
        if group.strip().casefold() not in folded:
            raise unknown_name(f"group of {attribute}", group, groups)
        return folded.index(group.strip().casefold())

    def lists(
        self, recommender: Recommender, users: Tensor, strengths: Tensor, k: int, seen: Interactions
    ) -> tuple[Tensor, Tensor]:
        stream = ScoreStream(
            lambda some: recommender.scores(some, strengths[some]), seen, self.plan.values["chunk_cells"]
        )
        return stream.top_k(users, k)

    def unknown_labels(self, variant: str, users: Tensor) -> list[int]:
        """For each user, how many of the variant's attributes are unknown."""
        names = [] if variant == BASE else variant.split("+")
        return sum((self.corpus.attributes[name].codes[users] == UNKNOWN for name in names), 0 * users).tolist()

    def protection(self, variant: str, strength: float, unknown: int = 0, only: str | None = None) -> str:
        """What really applied, for the output. A debiaser that needs a label does nothing without one."""
        recommender = self.variants[variant].served
        strength *= recommender.strength
        chain = {n: s for n, s in zip(self.plan.chain, recommender.stages, strict=False) if only in (None, s.acts_on)}
        if not chain or strength == 0:
            return "none"
        has_label = unknown < len(variant.split("+"))
        applied = [name for name, stage in chain.items() if has_label or not stage.needs_label]
        text = f"{variant} by {'+'.join(applied)}" + ("" if strength == 1 else f" at {strength:.3g}")
        lacking = unknown and any(stage.needs_label for stage in chain.values())
        return (text if applied else "none") + (f" ({'one ' * has_label}label unknown)" if lacking else "")

    def recommend(self, users: Tensor, choices: Choices, k: int, exclude_test: bool) -> pd.DataFrame:
        k = min(check_k(k), len(self.corpus.item_ids))
        items, scores = torch.empty(len(users), k, dtype=torch.long), torch.empty(len(users), k)
        protection = np.empty(len(users), dtype=object)
        chosen = choices.variants[users.numpy()]
        for name in set(chosen):
            rows, recommender = torch.from_numpy(chosen == name), self.variants[name].served
            seen = self.ever_seen if exclude_test else self.corpus.seen
            items[rows], scores[rows] = self.lists(recommender, users[rows], choices.strengths, k, seen)
            unknown = self.unknown_labels(name, users[rows])
            cases = list(zip(choices.strengths[users[rows]].tolist(), unknown, strict=True))
            texts = {case: self.protection(name, *case) for case in set(cases)}
            protection[rows.numpy()] = [texts[case] for case in cases]
        return self.table(self.ids["user"].to_numpy()[users.numpy()], items, scores, protection)

    def table(self, user_ids: np.ndarray, items: Tensor, scores: Tensor, protection: np.ndarray) -> pd.DataFrame:
        rows, ranks = np.nonzero(items.numpy() != NO_ITEM)
        listed = items.numpy()[rows, ranks]
        columns: dict[str, Any] = {
            "user_id": user_ids[rows],
            "rank": ranks + 1,
            "item_id": self.ids["item"].to_numpy()[listed],
            "score": scores.numpy()[rows, ranks],
        }
        if self.titles is not None:
            columns["title"] = self.titles[listed]
        return pd.DataFrame(columns | {"protection": protection[rows]})
