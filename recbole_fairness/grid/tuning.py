"""Searching each method's settings on validation data, with the same number of trials for all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from recbole_fairness.core.hidden import BASE
from recbole_fairness.grid.budget import CHOOSING, leak_above_chance
from recbole_fairness.grid.cells import Cell, CellMaker
from recbole_fairness.grid.file import SEEDS, Range, Tuning
from recbole_fairness.grid.statistics import results_of
from recbole_fairness.support.errors import UserError

_PRICE_OF_LOSS = 5  # to the sampler, a point of NDCG past the budget is as bad as five of leakage

RunCells = Callable[[Sequence[Cell]], list[Cell]]
"""Runs those that are not finished, and returns all that did not fail."""


@dataclass
class _Search:
    """Each trial is a run folder, and the sampler is seeded. So a second call replays the trials, and goes on."""

    swept: dict[str, Any]
    space: dict[str, Range | list[Any]]
    study: Any
    whole_numbers: set[str]
    """The settings of `space` that take no fractions."""
    tried: list[tuple[float, float, dict[str, Any]]] = field(default_factory=list)
    """Each trial's validation NDCG@10, its leak, and its settings."""
    best_base: float = 0.0

    def suggest(self, trial: Any) -> dict[str, Any]:
        def value(key: str, own: Range | list[Any]) -> Any:
            if isinstance(own, list):
                return own[trial.suggest_categorical(key, range(len(own)))]
            if key in self.whole_numbers:
                return trial.suggest_int(key, own.low, own.high, log=own.log)
            return float(f"{trial.suggest_float(key, own.low, own.high, log=own.log):.3g}")

        return {key: value(key, own) for key, own in self.space.items()}

    def record(self, cell: Cell, tuning: Tuning) -> float:
        variants = results_of(cell).variants
        hidden, figures = list(variants.items())[-1]
        leak = leak_above_chance(figures, hidden.attributes or list(figures.attributes)[:1], tuning.leakage, CHOOSING)
        before, after = variants[BASE].validation, figures.validation
        if leak is None or before is None or after is None:
            raise UserError(
                f"The cell {cell.name} cannot be tuned: it has no validation items, or no leak of {tuning.leakage}."
            )
        self.best_base = max(self.best_base, before["ndcg@10"])
        self.tried.append((after["ndcg@10"], leak, cell.tuned))
        return leak + _PRICE_OF_LOSS * self._excess(after["ndcg@10"], tuning)

    def _excess(self, ndcg: float, tuning: Tuning) -> float:
        return max(0.0, 1 - tuning.max_loss - ndcg / max(self.best_base, 1e-12))

    def winner(self, tuning: Tuning) -> dict[str, Any]:
        """The least leak within the budget or, where no trial is within it, the least loss."""
        if self.space and not self.tried:
            raise UserError(f"Every trial for the cell {self.swept} failed.")
        return min(self.tried, key=lambda own: (self._excess(own[0], tuning), own[1]))[2] if self.tried else {}


def _method(swept: dict[str, Any]) -> str:
    """Cells that differ only in their seed share a search."""
    return repr([value for key, value in swept.items() if key not in SEEDS])


def _is_whole(maker: CellMaker, swept: dict[str, Any], key: str, bounds: Range) -> bool:
    """The setting's own check decides, since people write 0 and 1 for the bounds of a share."""
    if not (isinstance(bounds.low, int) and isinstance(bounds.high, int)):
        return False
    try:
        maker.cell(swept, {key: bounds.low + 0.5})
    except UserError:
        return True
    return False


def _searches(maker: CellMaker, tuning: Tuning) -> dict[str, _Search]:
    import optuna  # slow to import

    searches: dict[str, _Search] = {}
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for swept in maker.file.combinations():
        if _method(swept) not in searches and maker.cell(swept).job:
            sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=max(2, tuning.trials // 3))
            space, study = tuning.space_of(swept), optuna.create_study(sampler=sampler)
            whole = {key for key, own in space.items() if isinstance(own, Range) and _is_whole(maker, swept, key, own)}
            searches[_method(swept)] = _Search(swept, space, study, whole)
    optuna.logging.set_verbosity(verbosity)
    return searches


def tuned_cells(maker: CellMaker, tuning: Tuning, run: RunCells) -> list[Cell]:
    """The grid's cells with the settings that won on their first seed. The first trial is of the grid's own."""
    searches = _searches(maker, tuning)
    active = [search for search in searches.values() if search.space]
    for search in active:  # a mistake in a space must show before any training
        for key, own in search.space.items():
            for value in own if isinstance(own, list) else (own.low, own.high):
                maker.cell(search.swept, {key: value})
    for number in range(tuning.trials):
        trials = [search.study.ask() for search in active]
        cells = [maker.cell(s.swept, s.suggest(t) if number else {}) for s, t in zip(active, trials, strict=True)]
        finished = run(cells)
        for search, trial, cell in zip(active, trials, cells, strict=True):
            search.study.tell(trial, search.record(cell, tuning) if cell in finished else float("inf"))
    winners = {name: search.winner(tuning) for name, search in searches.items()}
    return [maker.cell(swept, winners.get(_method(swept))) for swept in maker.file.combinations()]
