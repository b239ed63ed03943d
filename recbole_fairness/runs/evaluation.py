"""The audit stage: every measure of every variant, in the shape of `results.json`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recbole_fairness.audit.auditor import Auditor, Pending, Rows, collect
from recbole_fairness.audit.probe import ProbeSettings
from recbole_fairness.audit.ranking import CUTOFF, mean_by_group, paired_cost, per_user_quality
from recbole_fairness.core.interactions import Interactions
from recbole_fairness.core.scoring import Scorer, ScoreStream
from recbole_fairness.data.corpus import Corpus
from recbole_fairness.plugin.training import recbole_metrics
from recbole_fairness.runs.progress import Progress
from recbole_fairness.runs.recommender import BASE, Variant


@dataclass
class Evaluation:
    config: Any
    corpus: Corpus
    variants: dict[str, Variant]
    temperature: float
    auditor: Auditor
    progress: Progress

    def __post_init__(self) -> None:
        device, corpus = self.config["device"], self.corpus
        parts = corpus.train, corpus.valid, corpus.test, corpus.seen
        self.train, self.valid, self.test, self.seen = (part.to(device) for part in parts)
        self.users = torch.arange(len(corpus.user_ids), device=device)
        self.halves = [self.auditor.half(number).to(device) for number in (0, 1)]
        self.length = self.config["list_length"]

    def _stream(self, scorer: Scorer, seen: Interactions | None = None) -> ScoreStream:
        return ScoreStream(scorer, self.seen if seen is None else seen, self.config["chunk_cells"])

    @cached_property
    def lists(self) -> dict[str, Tensor]:
        """What each variant serves."""
        depth = max(CUTOFF, self.length, *self.config["topk"])
        return {name: self._stream(v.served.scores).top_k(self.users, depth)[0] for name, v in self.variants.items()}

    @cached_property
    def quality(self) -> dict[str, dict[str, np.ndarray]]:
        return {name: per_user_quality(lists, self.test) for name, lists in self.lists.items()}

    def measure(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The variants' results and the reference points. All attacks are ordered before any is waited for."""
        with self.progress.task("Ranking and measuring exposure"):
            variants, references = {name: self._variant(name) for name in self.variants}, self._references()
        with self.progress.task("Auditing") as advance:
            parts = [*(v["attributes"] for v in variants.values()), references]
            steps = [(part, attribute) for part in parts for attribute in part]
            for done, (part, attribute) in enumerate(steps):
                advance(done, len(steps))
                part[attribute] = collect(part[attribute])
        return variants, references

    def _references(self) -> dict[str, Any]:
        """What the raw history reveals, and what lists do that differ only by leaving out seen items."""
        popularity = self.train.popularity.float()
        # Breaking the many ties here spares a full sort of every row.
        ranks = popularity.argsort(descending=True, stable=True).argsort().float().neg()
        lists = self._stream(lambda users: ranks.repeat(len(users), 1)).top_k(self.users, self.length)[0]
        return {
            name: {
                "history": self.auditor.history_leakage(name, self.corpus.train),
                "popularity_lists": self.auditor.list_leakage(name, [Rows(self.users, lists)]),
            }
            for name in self.corpus.attributes
        }

    def _variant(self, name: str) -> dict[str, Any]:
        variant, quality = self.variants[name], self.quality[name]
        result: dict[str, Any] = {"ranking": recbole_metrics(self.config, self.lists[name], self.test, self.train)}
        result["ranking"] |= {key: float(np.nanmean(values)) for key, values in quality.items()}
        result["validation"] = self._validation(variant)
        result["cost"] = None if name == BASE else paired_cost(self.quality[BASE]["ndcg@10"], quality["ndcg@10"])

        streams = [self._stream(recommender.scores) for recommender in variant.judged]
        lists = self.lists[name]
        result["held_out"] = None
        if variant.held_out:
            lists = self._judged_lists(variant, self.seen, lists.shape[1])
            result["held_out"] = {"ndcg@10": float(np.nanmean(per_user_quality(lists, self.test)["ndcg@10"]))}
        lists = lists[:, : self.length]
        exposure = self.auditor.exposure(
            list(zip(streams, self._rows(lists, split=True), strict=True)), self.temperature
        )

        result["attributes"] = {}
        for attribute, labels in self.corpus.attributes.items():
            by_group = mean_by_group(quality["ndcg@10"], labels)
            means = [mean for mean in by_group.values() if mean is not None]
            base_lists = self.lists[BASE][:, : self.length]
            result["attributes"][attribute] = {
                "paper_probe": self._probe(variant, attribute),
                "vector_leakage": self._vector_leakage(variant, attribute),
                "list_leakage": self._beside_base(
                    self.auditor.list_leakage, attribute, lists, base_lists, bool(variant.held_out)
                ),
                "exposure": exposure[attribute],
                "ndcg_by_group": by_group,
                "ndcg_gap": max(means) - min(means) if means else None,
            }
        return result

    def _judged_lists(self, variant: Variant, seen: Interactions, depth: int) -> Tensor:
        parts = [
            self._stream(r.scores, seen).top_k(half, depth)[0]
            for r, half in zip(variant.judged, self.halves, strict=True)
        ]
        return torch.cat(parts)[torch.cat(self.halves).argsort()]

    def _rows(self, values: Tensor, split: bool) -> list[Rows]:
        return [Rows(users, values[users]) for users in (self.halves if split else [self.users])]

    def _validation(self, variant: Variant) -> dict[str, float] | None:
        if not len(self.valid):
            return None
        # Held-out fits, since the served exposure offsets were fitted with these users' validation items masked.
        lists = self._judged_lists(variant, self.train, CUTOFF)
        return {key: float(np.nanmean(values)) for key, values in per_user_quality(lists, self.valid).items()}

    def _probe(self, variant: Variant, attribute: str) -> Pending | None:
        vectors, width = variant.served.all_vectors, variant.served.backbone.paper_width
        settings = ProbeSettings.pick(self.config.final_config_dict)
        return (
            None if vectors is None else self.auditor.probe(attribute, vectors[:, :width], self.train.counts, settings)
        )

    def _vector_leakage(self, variant: Variant, attribute: str) -> Pending | None:
        base, vectors = variant.served.backbone.vectors, variant.served.all_vectors
        if base is None or vectors is None:
            return None
        if variant.shares_vector_map:
            vectors = vectors.clone()
            for recommender, half in zip(variant.held_out, self.halves, strict=True):
                vectors[half] = recommender.vectors(half)
        return self._beside_base(self.auditor.vector_leakage, attribute, vectors, base, variant.shares_vector_map)

    def _beside_base(
        self,
        attack: Callable[[str, list[Rows]], Pending],
        attribute: str,
        values: Tensor,
        base: Tensor,
        split: bool,
    ) -> Pending:
        """An attacker that is kept to half of the users learns less, so the base is attacked in the same way."""
        before, after = (attack(attribute, self._rows(rows, split)) for rows in (base, values))
        return lambda: after() | {"held_out": split, "base_bacc": before()["bacc"]}

    def per_user(self) -> pd.DataFrame:
        """One row for each user and variant."""
        groups = {
            f"group_{name}": np.array([*attribute.groups, ""], dtype=object)[attribute.codes.numpy()]
            for name, attribute in self.corpus.attributes.items()
        }
        tables = [
            pd.DataFrame({"user_id": self.corpus.user_ids, "variant": name, **quality, **groups})
            for name, quality in self.quality.items()
        ]
        return pd.concat(tables, ignore_index=True)
