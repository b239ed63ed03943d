"""A finished run's model and debiasers, addressed in the users' own ids."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recbole_fairness.audit.results import Concern, Results
from recbole_fairness.data.attributes import label_texts
from recbole_fairness.data.corpus import Corpus
from recbole_fairness.data.hidden import BASE, Hidden, Hide, variant_named
from recbole_fairness.data.kept_scores import KEPT, KeptScores
from recbole_fairness.data.preferences import Choices, Preferences
from recbole_fairness.data.source import Source
from recbole_fairness.errors import (
    UserError,
    list_names,
    unknown_name,
)
from recbole_fairness.fix.account import losses_in
from recbole_fairness.fix.concerns import concerns_about
from recbole_fairness.fix.from_model import source_of
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.fix.treatment import Outcomes, Treatment
from recbole_fairness.fix.variants import variants_of
from recbole_fairness.methods.base import Target
from recbole_fairness.report.lists import list_table
from recbole_fairness.report.objections import clear
from recbole_fairness.run.folder import RunFolder
from recbole_fairness.run.query import Query
from recbole_fairness.run.stage_files import StageFiles
from recbole_fairness.run.stored_model import TrainedModel, read_model

_IDS_SHOWN = 5


@dataclass(frozen=True, kw_only=True)
class Served:
    options: Options
    corpus: Corpus
    base: TrainedModel
    recommenders: dict[Hidden, Recommender]
    """The base, and then each variant."""
    results: Results

    @classmethod
    def open(cls, folder: RunFolder) -> Self:
        def config() -> Any:
            from recbole_fairness.run.plan import Plan  # it imports RecBole

            return Plan.stored_in(folder).config()

        options = folder.options()
        corpus, cpu = folder.corpus(), torch.device("cpu")
        base = read_model(folder, corpus, cpu, config)
        source = source_of(options, corpus, base.backbone, base.temperature, cpu)
        stage_files = StageFiles(folder=folder, options=options, device=cpu)
        recommenders = {BASE: Recommender(source)}
        for hidden in variants_of(options):
            recommenders[hidden] = Recommender(source, stage_files.served_chain(source, hidden))
        return cls(options=options, corpus=corpus, base=base, recommenders=recommenders, results=folder.results())

    @property
    def source(self) -> Source:
        return self.recommenders[BASE].source

    @cached_property
    def ids(self) -> dict[str, pd.Index]:
        # As objects, since pandas' own string type is copied whole by every `to_numpy`.
        return {
            "user": pd.Index(self.corpus.user_ids, dtype=object),
            "item": pd.Index(self.corpus.item_ids, dtype=object),
        }

    @cached_property
    def titles(self) -> np.ndarray | None:
        titles = self.corpus.item_attributes.get("title")
        return np.array(titles, dtype=object) if titles else None

    @cached_property
    def _live(self) -> dict[Hidden, Recommender]:
        """The same recommenders, leaving out every item that a user has ever seen."""
        source = replace(self.source, seen=self.corpus.train | self.corpus.valid | self.corpus.test)
        return {hidden: recommender.on(source) for hidden, recommender in self.recommenders.items()}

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

    def hidden(self, hide: Hide) -> Hidden:
        return variant_named(hide, list(self.recommenders))

    def choices(self, query: Query) -> Choices:
        """For every user of the run."""
        variant = self.hidden(query.hide)
        if query.preferences is None:
            return Choices.same(self.source.n_users, variant, query.strength)
        listed = Preferences.read(query.preferences, query.encoding, lambda hide: self.hidden(hide or query.hide))
        self.indices("user", listed.ids)
        return listed.of(self.ids["user"], variant, query.strength)

    def concerns(self, variant: Hidden) -> list[Concern]:
        return concerns_about(self.recommenders[variant].chain, self.results.variants[variant])

    def clear(self, variant: Hidden, outputs: Sequence[str], outcomes: Outcomes, *, strict: bool) -> None:
        """Refuse, or warn of, what the users of these outcomes are about to get. Some may have asked for the base."""
        tally = outcomes.counts()
        if any(outcome.treatment is not Treatment.OPTED_OUT for outcome in tally):
            clear(self.concerns(variant), outputs, losses_in(tally, self.recommenders[variant].chain), strict=strict)

    def clear_for_all(self, query: Query, outputs: Sequence[str], target: Target | None = None) -> None:
        variant = self.hidden(query.hide)
        outcomes = self.outcomes(variant, self.source.users, self.choices(query).strengths, target=target)
        self.clear(variant, outputs, outcomes, strict=query.strict)

    def group_code(self, attribute: str, group: str) -> int:
        if attribute not in self.corpus.attributes:
            raise unknown_name("attribute", attribute, self.corpus.attributes)
        groups = self.corpus.attributes[attribute].groups
        wanted, *folded = label_texts([group, *groups]).str.casefold()
        if wanted not in folded:
            raise unknown_name(f"group of {attribute}", group, groups)
        return folded.index(wanted)

    def outcomes(
        self, variant: Hidden, users: Tensor, strengths: Tensor, *, target: Target | None = None, k: int = 0
    ) -> Outcomes:
        """What these users get. `strengths` has an entry for every user of the run."""
        recommender = self.recommenders[variant]
        device = recommender.source.device
        return recommender.chain.outcomes(recommender.rows(users.to(device), strengths.to(device)), target, k)

    def protection(self, variant: Hidden, strength: float, target: Target | None = None) -> str:
        """What a user of the fit gets or, if the chain does nothing for those, most users."""
        strengths = torch.full((self.source.n_users,), float(strength))
        counts = self.outcomes(variant, self.source.users, strengths, target=target).counts()
        fitted = [outcome for outcome in counts if outcome.treatment is Treatment.FITTED]
        return (fitted[0] if fitted else counts.most_common(1)[0][0]).sentence

    def check_length(self, k: int) -> None:
        if k > KEPT and isinstance(self.base.backbone.scores, KeptScores):
            raise UserError(f"The run has kept each user's {KEPT} best items, so k cannot be {k:,}.")

    def recommend(self, query: Query) -> pd.DataFrame:
        choices = self.choices(query)
        users = self.source.users if query.users is None else self.indices("user", query.users)
        k = min(query.k, len(self.corpus.item_ids))
        self.check_length(k)
        recommenders = self._live if query.exclude_test else self.recommenders
        items = torch.empty(len(users), k, dtype=torch.long)
        scores = torch.empty(len(users), k)
        chosen = choices.variants[users.numpy()]
        protection = np.empty(len(users), dtype=object)
        for variant in set(chosen):
            rows = torch.from_numpy(chosen == variant)
            outcomes = self.outcomes(variant, users[rows], choices.strengths, k=k)
            self.clear(variant, ["lists"], outcomes, strict=query.strict)
            protection[chosen == variant] = outcomes.sentences()
            items[rows], scores[rows] = recommenders[variant].lists(users[rows], k, choices.strengths)
        return self.table(self.ids["user"].to_numpy()[users.numpy()], items, scores, protection)

    def table(self, user_ids: np.ndarray, items: Tensor, scores: Tensor, protection: np.ndarray) -> pd.DataFrame:
        return list_table(user_ids, self.ids["item"].to_numpy(), items, scores, protection, self.titles)
