"""The debiasers by name. A new one is a frozen class, a function that fits it, and an entry here."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from recbole_fairness.core.groups import Cells
from recbole_fairness.core.interactions import Interactions
from recbole_fairness.core.scoring import ScoreStream
from recbole_fairness.core.settings import Settings
from recbole_fairness.debias.base import Debiaser
from recbole_fairness.debias.leace import LinearEraser, fit_leace
from recbole_fairness.debias.noise import Noise, NoiseSettings, fit_noise
from recbole_fairness.debias.scaling import (
    AdversarySettings,
    MmdSettings,
    ScalingFit,
    ScalingProblem,
    ScalingWeights,
)
from recbole_fairness.debias.score_metric import score_metric
from recbole_fairness.debias.transport import Transport, TransportSettings, fit_transport
from recbole_fairness.exposure.network import PcoSettings, ProgressiveFit, ScoreNetwork
from recbole_fairness.exposure.offsets import (
    ExposureOffsets,
    ExposureProblem,
    ExposureSettings,
    describe,
    fit_offsets,
)
from recbole_fairness.plugin.debias_trainers import fit_debiaser
from recbole_fairness.plugin.supervision import Supervision
from recbole_fairness.runs.recommender import Recommender

Fitted = tuple[Debiaser, dict[str, Any]]
"""A debiaser, and what there is to report of its fit."""


@dataclass(frozen=True)
class Task:
    """All that a fit may read. The test items are not in it."""

    source: Recommender
    """The model with the chain's earlier stages."""
    users: Tensor
    """The users that shared parameters may be fitted on."""
    cells: Cells
    train: Interactions
    seen: Interactions
    temperature: float
    config: Any
    supervision: Supervision

    @property
    def vectors(self) -> Tensor:
        assert self.source.all_vectors is not None
        return self.source.all_vectors

    def exposure_problem(self) -> ExposureProblem:
        stream = ScoreStream(self.source.scores, self.seen, self.config["chunk_cells"])
        return ExposureProblem(stream, self.users, self.cells, self.temperature)


@dataclass(frozen=True)
class Method:
    frozen: type[Debiaser]
    settings: type[Settings]
    fit: Callable[[Task, Any], Fitted]


def _scaling(task: Task, settings: AdversarySettings | MmdSettings) -> Fitted:
    backbone = task.source.backbone
    assert backbone.head is not None
    # ProtoMF was trained as a softmax, so its scores are logits as they are.
    temperature = 1.0 if task.config["model"] == "ProtoMF" else task.temperature
    problem = ScalingProblem(
        task.vectors, backbone.paper_width, backbone.head, temperature, task.train, task.cells.codes()
    )
    fit = ScalingFit(problem, settings)
    fit_debiaser(task.config, fit, task.supervision)
    return fit.frozen(), {}


def _leace(task: Task, settings: Settings) -> Fitted:
    return fit_leace(task.vectors[task.users], [codes[task.users] for codes in task.cells.codes()]), {}


def _transport(task: Task, settings: TransportSettings) -> Fitted:
    assert task.source.backbone.head is not None
    metric = score_metric(task.source.backbone.head, task.vectors[task.users], task.train.popularity, task.temperature)
    transport = fit_transport(task.vectors, task.users, task.cells, metric, settings)
    return transport, {"dimensions": transport.encoder.shape[1]}


def _pco(task: Task, settings: PcoSettings) -> Fitted:
    fit = ProgressiveFit(task.exposure_problem(), settings)
    fit_debiaser(task.config, fit, task.supervision)
    return fit.frozen(), describe(max(fit.solutions, key=lambda solution: (not solution.converged, solution.violation)))


METHODS: dict[str, Method] = {
    "adv": Method(ScalingWeights, AdversarySettings, _scaling),
    "mmd": Method(ScalingWeights, MmdSettings, _scaling),
    "leace": Method(LinearEraser, Settings, _leace),
    "transport": Method(Transport, TransportSettings, _transport),
    "noise": Method(Noise, NoiseSettings, lambda task, settings: (fit_noise(task.vectors, settings), {})),
    "exposure": Method(
        ExposureOffsets,
        ExposureSettings,
        lambda task, settings: fit_offsets(task.exposure_problem(), settings),
    ),
    "pco": Method(ScoreNetwork, PcoSettings, _pco),
}


def settings_of(names: Iterable[str]) -> set[str]:
    """The settings that these debiasers read."""
    return {key for name in names for key in ("debias_strength", *METHODS[name].settings.model_fields)}
