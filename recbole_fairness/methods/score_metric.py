"""How much a small move of a user vector changes that user's recommendations."""

import torch
from torch import Tensor

from recbole_fairness.data.backbone import Head
from recbole_fairness.methods.base import Task

_DRAWS = 8192
_CHUNK = 64


def score_metric(head: Head, vectors: Tensor, popularity: Tensor, temperature: float) -> Tensor:
    """The users' mean Fisher information F of softmax(scores / T): a move d costs about d'Fd / 2 in KL.

    It is estimated from random projections of the scores' gradient, so any differentiable head will do.
    """
    metric = vectors.new_zeros(vectors.shape[1], vectors.shape[1], dtype=torch.float64)
    proposal = (popularity + 1).float()
    for users in torch.randint(len(vectors), (_DRAWS,), device=vectors.device).split(_CHUNK):
        items = torch.multinomial(proposal.cpu(), head.candidates, replacement=True).to(vectors.device)
        rows = vectors[users].requires_grad_()
        logits = head.scores(rows, items) / temperature
        chances = (logits.detach() - proposal[items].log()).softmax(dim=1)
        probe = chances.sqrt() * torch.randn_like(chances)
        (gradients,) = torch.autograd.grad(logits, rows, probe - chances * probe.sum(dim=1, keepdim=True))
        metric += gradients.T.double() @ gradients.double()
    return metric / _DRAWS


def metric_for(task: Task) -> Tensor:
    """With no scores to go by, every dimension counts alike once it is standardised."""
    vectors, head = task.vectors[task.users], task.backbone.head
    if head is None:
        return torch.diag(1 / vectors.double().var(dim=0).clamp(min=1e-300))
    return score_metric(head, vectors, task.train.popularity, task.temperature)
