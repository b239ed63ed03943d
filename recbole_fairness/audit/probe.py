"""The probe of Melchiorre et al. It is trained and scored on the same users, so it is no audit."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from recbole_fairness.audit.results import Probe
from recbole_fairness.audit.settings import ProbeSettings
from recbole_fairness.audit.statistics import balanced_accuracy
from recbole_fairness.process import one_thread

_MOMENTUM, _MEMORY, _EPSILON = 0.9, 0.999, 1e-8
_FAINTEST = 1e-16  # keeps a dead unit's moments out of the denormal range, where a CPU is many times slower
_START_BIAS = 0.01


def cosine_rates(first: float, epochs: int) -> list[float]:
    """Each epoch's learning rate, on the published schedule that ends at 1e-6."""
    last = min(1e-6, first)
    return [last + (first - last) * (1 + math.cos(math.pi * epoch / epochs)) / 2 for epoch in range(epochs)]


def _aligned(*shape: int) -> np.ndarray:
    """torch starts its memory on a cache line. NumPy does not, and small products then take half as long again."""
    return torch.zeros(shape).numpy()


class ProbeNetwork:
    """One hidden layer under AdamW, written out in NumPy.

    The protocol takes some 90,000 tiny steps on ML-1M, and torch's overhead would be most of each.
    Inputs carry a last column of ones, which stands for the first layer's bias.
    """

    def __init__(
        self, width: int, classes: int, batch: int, settings: ProbeSettings, generator: torch.Generator
    ) -> None:
        hidden = settings.probe_hidden_size
        shapes = (width + 1, hidden), (classes, hidden), (classes, 1)
        ends = np.cumsum([rows * columns for rows, columns in shapes])
        self.rate, self.decay, self.steps = settings.probe_learning_rate, settings.probe_weight_decay, 0
        self.flat = torch.randn(int(ends[-1]), generator=generator).numpy()
        self.gradient, self.mean, self.square, self.move = (_aligned(ends[-1]) for _ in range(4))
        self.hidden, self.active, self.back = (_aligned(batch, hidden) for _ in range(3))
        self.layers, self.layer_gradients = (
            [part.reshape(shape) for part, shape in zip(np.split(flat, ends[:-1]), shapes, strict=True)]
            for flat in (self.flat, self.gradient)
        )
        # As in the authors' code: Xavier-normal weights with ReLU's gain, and small positive biases.
        first, second, bias = self.layers
        first[:] = first.reshape(hidden, -1).T * (2 / (width + hidden) ** 0.5)
        second *= 2 / (hidden + classes) ** 0.5
        first[-1] = bias[:] = _START_BIAS

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        first, second, bias = self.layers
        return np.asarray((inputs @ first).clip(min=0) @ second.T + bias.T)

    def step(self, inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> None:
        """Lower sum(weights * cross-entropy). `targets` is one-hot, classes x batch."""
        first, second, bias = self.layers
        first_gradient, second_gradient, bias_gradient = self.layer_gradients
        hidden = np.matmul(inputs, first, out=self.hidden)
        hidden *= np.greater(hidden, 0, out=self.active)
        logits = second @ hidden.T + bias
        odds = np.exp(logits - np.maximum.reduce(logits))
        error = (odds / np.add.reduce(odds) - targets) * weights
        np.matmul(error, hidden, out=second_gradient)
        np.add.reduce(error, axis=1, keepdims=True, out=bias_gradient)
        self.active *= np.matmul(error.T, second, out=self.back)
        np.matmul(inputs.T, self.active, out=first_gradient)
        self._descend()

    def _descend(self) -> None:
        """AdamW, with each moment kept as a decayed sum."""
        self.steps += 1
        self.gradient += _FAINTEST
        self.mean *= _MOMENTUM
        self.mean += self.gradient
        self.square *= _MEMORY
        self.square += np.square(self.gradient, out=self.move)
        unit = ((1 - _MEMORY) / (1 - _MEMORY**self.steps)) ** 0.5
        move = np.sqrt(self.square, out=self.move)
        move += _EPSILON / unit
        np.divide(self.mean, move, out=move)
        move *= self.rate * (1 - _MOMENTUM) / (1 - _MOMENTUM**self.steps) / unit
        self.flat *= 1 - self.rate * self.decay
        self.flat -= move


def paper_probe(vectors: Tensor, labels: Tensor, counts: Tensor, settings: ProbeSettings, seed: int) -> Probe:
    """Balanced and plain accuracy over the users. Each is shown `counts` times in an epoch."""
    known = labels >= 0
    inputs, counts = functional.pad(vectors[known].float(), (0, 1), value=1.0).numpy(), counts[known]
    truth = labels[known].unique(return_inverse=True)[1].numpy()
    targets, rows = np.eye(truth.max() + 1, dtype=np.float32)[truth], torch.repeat_interleave(counts)
    per_class, size = (counts.float().numpy() @ targets).clip(min=1), min(settings.probe_batch_size, len(rows))
    weights = (per_class.mean() / per_class)[truth] / size
    generator = torch.Generator().manual_seed(seed)
    network = ProbeNetwork(vectors.shape[1], targets.shape[1], size, settings, generator)
    with one_thread():
        for network.rate in cosine_rates(settings.probe_learning_rate, settings.probe_epochs):
            order = torch.randperm(len(rows), generator=generator)[: len(rows) // size * size]
            for batch in rows[order].view(-1, size).numpy():
                network.step(inputs.take(batch, axis=0), targets.take(batch, axis=0).T, weights.take(batch))
    guesses = network.logits(inputs).argmax(axis=1)
    return Probe(bacc=balanced_accuracy(truth, guesses), acc=float((truth == guesses).mean()))
