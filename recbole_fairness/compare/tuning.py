"""Searching each method's settings on validation data, with the same number of trials for all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from recbole_fairness.compare.cells import Cell, CellMaker
from recbole_fairness.compare.file import SEEDS, Range, Search, Tuning, settings_text
from recbole_fairness.compare.trial import Aim, TrialFigures
from recbole_fairness.errors import UserError

_PRICE_OF_LOSS = 5  # to the sampler, a point of NDCG past the budget is as bad as five of leakage

RunCells = Callable[[Sequence[Cell]], dict[str, str]]
"""Runs those that are not finished, and returns the errors by the jobs' paths."""


@dataclass(frozen=True, kw_only=True)
class Trial:
    cell: Cell
    figures: TrialFigures | None
    error: str | None


@dataclass(kw_only=True)
class Study:
    """One method's search. Trials are kept and the sampler is seeded, so a second call replays them, and goes on."""

    maker: CellMaker
    swept: dict[str, Any]
    search: Search
    sampler: Any
    trials: list[Trial] = field(default_factory=list)

    @property
    def aim(self) -> Aim:
        return Aim(str(self.search.leakage))

    def cell(self, settings: dict[str, Any]) -> Cell:
        return self.maker.trial(self.swept, settings, self.aim)

    def check_space(self) -> None:
        for key, values in self.search.space.items():
            for value in values if isinstance(values, list) else (values.low, values.high):
                self.cell({key: value})

    def suggest(self, asked: Any) -> dict[str, Any]:
        def value(key: str, values: Range | list[Any]) -> Any:
            if isinstance(values, list):
                return values[asked.suggest_categorical(key, range(len(values)))]
            if self._takes_no_fractions(key, values):
                return asked.suggest_int(key, values.low, values.high, log=values.log)
            return float(f"{asked.suggest_float(key, values.low, values.high, log=values.log):.3g}")

        return {key: value(key, values) for key, values in self.search.space.items()}

    def _takes_no_fractions(self, key: str, bounds: Range) -> bool:
        """The setting's own check decides, since people write 0 and 1 for the bounds of a share."""
        if not (isinstance(bounds.low, int) and isinstance(bounds.high, int)):
            return False
        try:
            self.cell({key: bounds.low + 0.5})
        except UserError:
            return True
        return False

    def record(self, asked: Any, cell: Cell, error: str | None) -> None:
        assert cell.job is not None
        figures = None if error else cell.job.trial_figures()
        self.trials.append(Trial(cell=cell, figures=figures, error=error))
        self.sampler.tell(asked, figures.leak + _PRICE_OF_LOSS * self._excess(figures) if figures else float("inf"))

    def _excess(self, figures: TrialFigures) -> float:
        """The share of NDCG that is lost beyond the budget. Where trials train the model, the best one counts."""
        best_base = max(trial.figures.base_ndcg for trial in self.trials if trial.figures)
        return max(0.0, 1 - (self.search.max_loss or 0) - figures.ndcg / max(best_base, 1e-12))

    def winner(self) -> dict[str, Any]:
        """The least leak within the budget or, where no trial is within it, the least loss."""
        finished = [(trial.figures, trial.cell) for trial in self.trials if trial.figures]
        if not finished:
            raise UserError(f"Every trial for the cell {settings_text(self.swept)} failed: {self.trials[0].error}")
        _, best = min(finished, key=lambda pair: (self._excess(pair[0]), pair[0].leak))
        return best.tuned


def _method(swept: dict[str, Any]) -> str:
    """Cells that differ only in their seed share a search."""
    return repr([value for key, value in swept.items() if key not in SEEDS])


def _studies(maker: CellMaker, tuning: Tuning) -> dict[str, Study]:
    """One for each method that applies and has something to search."""
    import optuna  # slow to import

    studies: dict[str, Study] = {}
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for swept in maker.file.combinations():
        if _method(swept) in studies or not maker.cell(swept, {}, {}).job:
            continue
        search = tuning.search_for(swept)
        if search.space:
            sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=max(2, tuning.trials // 3))
            study = optuna.create_study(sampler=sampler)
            studies[_method(swept)] = Study(maker=maker, swept=swept, search=search, sampler=study)
    optuna.logging.set_verbosity(verbosity)
    return studies


def tune(maker: CellMaker, tuning: Tuning, run: RunCells) -> tuple[list[Cell], list[Trial]]:
    """The grid's cells with the settings that won, and all trials. A method's first is of the grid's own settings."""
    studies = _studies(maker, tuning)
    for study in studies.values():  # a mistake in a space must show before any training
        study.check_space()
    for number in range(tuning.trials):
        asked = {name: study.sampler.ask() for name, study in studies.items()}
        cells = {name: study.cell(study.suggest(asked[name]) if number else {}) for name, study in studies.items()}
        errors = run(list(cells.values()))
        for name, cell in cells.items():
            studies[name].record(asked[name], cell, errors.get(cell.job.path) if cell.job else None)
    winners = {name: study.winner() for name, study in studies.items()}
    trials = [trial for study in studies.values() for trial in study.trials]
    return maker.cells(lambda swept: winners.get(_method(swept), {})), trials
