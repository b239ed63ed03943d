"""A finished run, for use from Python."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recbole_fairness.api import explaining, exporting, newcomers
from recbole_fairness.audit.refusals import clear
from recbole_fairness.audit.results import Concern, Results
from recbole_fairness.data.hidden import BASE, Hidden, Hide, variant_named
from recbole_fairness.data.kept_scores import KEPT, KeptScores
from recbole_fairness.data.population import Population
from recbole_fairness.data.preferences import Choices, Preferences
from recbole_fairness.data.writing import list_table
from recbole_fairness.errors import UserError, list_names, own_filters
from recbole_fairness.fix.account import losses_in
from recbole_fairness.fix.chain import Chain, Rows
from recbole_fairness.fix.decision import decide
from recbole_fairness.fix.fitting import entry_of, segments_of, variants_of
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.fix.stored_model import read_model
from recbole_fairness.fix.treatment import Outcomes, Treatment
from recbole_fairness.formats.upgrades import as_before_the_decision, chain_of_run_format_1, upgraded_results
from recbole_fairness.methods.base import Target
from recbole_fairness.process import undisturbed
from recbole_fairness.run.folder import RESULTS, RunFolder

if TYPE_CHECKING:
    from recbole_fairness.plugin.protected import Protected


_IDS_SHOWN = 5


def load_run(path: str | Path, *, strict: bool = True) -> Run:
    """Open a run folder. It needs neither the original data nor the base run, and unpickles nothing.

    Args:
        path: The folder.
        strict: Whether lists and exports that have lost their protection raise `UserError`. If not, they warn.

    Returns:
        The run. Its model is read when it is first needed.

    Raises:
        UserError: If the folder is no run, or is unfinished, damaged or of a newer format.
    """
    return Run(RunFolder.finished(Path(path)).path, strict)


class Run:
    """A run folder. Get one from `run_experiment` or `load_run`.

    Its methods share these arguments, and raise `UserError` if one is unknown or out of range:

        k: Items in each list. None is the audited length, `list_length`.
        hide: A list of attributes, `"none"`, or None for all that the run was fitted for.
        strength: Blends from the base model (0) to the debiased one (1).
        preferences: A file or table of `user_id, hide, strength`, for users with a choice of their own.
        encoding: That file's, if it is not UTF-8.
    """

    def __init__(self, path: Path, strict: bool = True) -> None:
        self.path = path
        self.strict = strict
        self._folder = RunFolder(path.absolute())
        self._manifest = self._folder.manifest()
        self.results: dict[str, Any] = upgraded_results(self._folder.json(RESULTS))
        """The content of `results.json`."""

    @property
    def folder(self) -> RunFolder:
        """Parts of a run are read when first needed, and must be of the same run as `results`."""
        if self._manifest != self._folder.manifest():
            raise UserError(f"The run {self.path} has been replaced since it was loaded. Load it again.")
        return self._folder

    @cached_property
    def options(self) -> Options:
        return self.folder.options()

    @cached_property
    def figures(self) -> Results:
        return Results.model_validate(self.results)

    @cached_property
    def population(self) -> Population:
        return self.options.applied_to(self.folder.population())

    @cached_property
    def model(self) -> Protected:
        """It is made only for what the stored tensors cannot give, since that imports RecBole."""
        with undisturbed():
            from recbole_fairness.run.plan import Plan

            return Plan.stored_in(self.folder).stored_model(self.population, self.folder.store)

    @cached_property
    def variants(self) -> dict[Hidden, Recommender]:
        """The base, and then each variant."""
        base, _ = read_model(self.folder.store, self.population, self.options.chunk_cells, lambda: self.model)
        return {BASE: base} | {hidden: base.behind(self._chain(hidden)) for hidden in variants_of(self.options)}

    def _chain(self, hidden: Hidden) -> Chain:
        store, entry = self.folder.store, entry_of(self.options, hidden)
        if store.has(entry):
            return Chain.restored(*store.read(entry), hidden, self.options)
        stored = chain_of_run_format_1(
            store, entry, list(self.options.chain), segments_of(self.population, hidden).table
        )
        return Chain.restored(*stored, hidden, self.options)

    @cached_property
    def _ids(self) -> dict[str, pd.Index]:
        return {"user": pd.Index(self.population.user_ids), "item": pd.Index(self.population.item_ids)}

    def indices(self, kind: str, ids: Iterable[object]) -> Tensor:
        asked, known = [str(value) for value in ids], self._ids[kind]
        found = known.get_indexer(asked)
        if (found < 0).any():
            missing = [value for value, index in zip(asked, found, strict=True) if index < 0]
            hint = " Serve someone new with --history." if kind == "user" else ""
            raise UserError(
                f"Unknown {kind}: {list_names(missing)}. The run has {len(known):,} {kind}s, those that passed "
                f"its filters, such as {list_names(known[:_IDS_SHOWN])}; data.json lists them all.{hint}"
            )
        return torch.from_numpy(found)

    def variant(self, hide: Hide) -> Hidden:
        return variant_named(hide, list(self.variants))

    def length(self, k: int | None) -> int:
        """Of the lists that are asked for."""
        k = self.figures.protocol.list_length if k is None else k
        if not (isinstance(k, Integral) and k >= 1):
            raise UserError(f"k must be a whole number of at least 1, not {k}.")
        k = min(int(k), len(self.population.item_ids))
        if k > KEPT and isinstance(self.variants[BASE].model.scores, KeptScores):
            raise UserError(f"The run has kept each user's {KEPT} best items, so k cannot be {k:,}.")
        return k

    def choices(
        self,
        hide: Hide,
        strength: float,
        preferences: str | Path | pd.DataFrame | None = None,
        encoding: str | None = None,
    ) -> Choices:
        """For every user of the run."""
        if isinstance(strength, bool) or not (isinstance(strength, Real) and 0 <= strength <= 1):
            raise UserError(f"The strength must be from 0 to 1, not {strength}.")
        if preferences is None:
            return Choices.same(self.population.n_users, self.variant(hide), strength)
        listed = Preferences.read(preferences, encoding, lambda own: self.variant(own or hide))
        self.indices("user", listed.ids)
        return listed.of(self._ids["user"], self.variant(hide), strength)

    def concerns(self, variant: Hidden) -> list[Concern]:
        figures = self.figures.variants[variant]
        if "decision" in self.results["variants"][variant]:
            return figures.concerns
        return as_before_the_decision(decide(self.variants[variant].chain, figures))

    def let_out(self, variant: Hidden, rows: Rows, output: str, *, k: int = 0, strict: bool = True) -> Outcomes:
        """Refuse, or warn of, what these users are about to get. Some may have asked for the base."""
        chain = self.variants[variant].chain
        outcomes = chain.outcomes(rows, Target.VECTORS if output == "vectors" else None, k)
        tally = outcomes.counts()
        if any(outcome.treatment is not Treatment.OPTED_OUT for outcome in tally):
            clear(self.concerns(variant), [output], losses_in(tally, chain), strict=strict and self.strict)
        return outcomes

    def table(self, user_ids: np.ndarray, items: Tensor, scores: Tensor, protection: np.ndarray) -> pd.DataFrame:
        titles = self.population.item_columns.get("title")
        as_array = np.array(titles, dtype=object) if titles else None
        return list_table(user_ids, self.population.item_ids, items, scores, protection, as_array)

    def recommend(
        self,
        users: str | int | Iterable[str | int] | None = None,
        *,
        k: int | None = None,
        hide: Hide = None,
        strength: float = 1.0,
        preferences: str | Path | pd.DataFrame | None = None,
        exclude_test: bool = False,
        encoding: str | None = None,
    ) -> pd.DataFrame:
        """Lists for the run's users, without their training and validation items.

        Args:
            users: One id, several, or None for all.
            exclude_test: Whether to leave out test items too, as a live service would.

        Returns:
            The columns `user_id, rank, item_id, score`, `title` if the data has titles, and `protection`.

        Raises:
            UserError: If a user is unknown, or a shared argument (see `Run`) is wrong.
        """
        asked = users if isinstance(users, Iterable) and not isinstance(users, str) else [users]
        choices, k, population = self.choices(hide, strength, preferences, encoding), self.length(k), self.population
        numbers = population.users if users is None else self.indices("user", dict.fromkeys(asked))
        seen = population.train | population.valid | population.test if exclude_test else population.seen
        items, scores = torch.empty(len(numbers), k, dtype=torch.long), torch.empty(len(numbers), k)
        chosen, protection = choices.variants[numbers.numpy()], np.empty(len(numbers), dtype=object)
        for variant in set(chosen):
            places, served = chosen == variant, self.variants[variant]
            served = served.with_population(seen=seen) if exclude_test else served
            rows = served.rows(numbers[places], choices.strengths)
            protection[places] = self.let_out(variant, rows, "lists", k=k).sentences()
            items[places], scores[places] = served.lists(numbers[places], k, choices.strengths)
        return self.table(population.user_ids[numbers.numpy()], items, scores, protection)

    def recommend_for_history(
        self,
        items: Sequence[str | int],
        *,
        k: int | None = None,
        hide: Hide = None,
        strength: float = 1.0,
        groups: Mapping[str, str] | None = None,
    ) -> pd.DataFrame:
        """A list for someone who was not in training.

        Args:
            items: The ids of their items, oldest first.
            groups: Their groups, such as `{"gender": "F"}`, for the debiasers that need them.

        Returns:
            The columns of `recommend`.

        Raises:
            UserError: If an item or group is unknown, or the model or the debiaser cannot serve someone new.
        """
        history = [items] if isinstance(items, str) else items
        self.choices(hide, strength)
        variant = self.variant(hide) if strength else BASE
        return newcomers.recommend_for_history(self, history, groups or {}, variant, strength, self.length(k))

    def explain(
        self,
        user: str | int,
        item: str | int | None = None,
        *,
        k: int | None = None,
        hide: Hide = None,
        strength: float = 1.0,
    ) -> dict[str, Any]:
        """Why a user gets their list.

        Args:
            user: The user's id.
            item: An item whose score to split into parts.

        Returns:
            The JSON of `explain --json`: the list, what entered and left it, the prototypes and the parts.

        Raises:
            UserError: If an id is unknown, or a shared argument (see `Run`) is wrong.
        """
        return explaining.explain(self, user, item, self.choices(hide, strength), self.length(k)).as_json()

    def export(
        self, folder: str | Path, *, hide: Hide = None, strength: float = 1.0, overwrite: bool = False
    ) -> list[str]:
        """Write `user_vectors.npz` and `item_vectors.npz`.

        Args:
            folder: Where to write them.
            overwrite: Whether to replace an earlier export.

        Returns:
            Notes on what the files do and do not reproduce.

        Raises:
            UserError: If the model has no user vectors, or an export is in the way.
        """
        return exporting.export_vectors(self, Path(folder), hide, strength, overwrite)

    def export_fix(
        self, folder: str | Path, *, hide: Hide = None, strength: float = 1.0, overwrite: bool = False
    ) -> list[str]:
        """Write one variant's debiasers as a fix, for `Fix.load` and `recbole-fair apply`.

        Args:
            folder: The folder of the fix.
            overwrite: Whether to replace an earlier fix.

        Returns:
            Notes on how to apply it.

        Raises:
            UserError: If nothing is hidden, or something is in the way.
        """
        return exporting.export_fix(self, Path(folder), hide, strength, overwrite)

    def export_checkpoint(
        self, path: str | Path, *, hide: Hide = None, strength: float = 1.0, overwrite: bool = False
    ) -> list[str]:
        """Write one variant as a RecBole checkpoint, for `load_data_and_model`. That is a pickle.

        Args:
            path: The file.
            overwrite: Whether to replace a file that is there.

        Returns:
            Notes on how to open it.

        Raises:
            UserError: If a file is in the way.
        """
        return exporting.export_checkpoint(self, Path(path), hide, strength, overwrite)

    def audit_preferences(
        self,
        preferences: str | Path | pd.DataFrame,
        *,
        hide: Hide = None,
        strength: float = 1.0,
        encoding: str | None = None,
    ) -> dict[str, Any]:
        """Attack what is served when each user chooses what to hide. See `Run` for the arguments.

        Returns:
            As JSON, how well attackers tell `who_hides`, `which_attributes`, and the `hidden_groups`; and the
            `ndcg` of those who opted in and of the others.

        Raises:
            UserError: If the table cannot be read, or names an unknown user or attribute.
        """
        with own_filters():  # the attackers are slow to import, and their libraries add filters
            from recbole_fairness.api.opt_in import audit_opt_in

        return audit_opt_in(self, self.choices(hide, strength, preferences, encoding)).as_json()
