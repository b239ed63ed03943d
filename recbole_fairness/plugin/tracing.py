"""Finding a model's user vectors by watching it score. What is found is checked against the model's own scores."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from recbole_fairness.data.backbone import Backbone, DotHead, Head, SigmoidHead
from recbole_fairness.data.scoring import Scorer

_PRODUCTS = (torch.matmul, torch.mm, Tensor.matmul, Tensor.mm, Tensor.__matmul__, functional.linear)
_USERS_AT_ONCE, _USERS_CHECKED = 128, 11


class _Products(TorchFunctionMode):
    """Notes each product of a row for every user with a matrix that has a row for every item."""

    def __init__(self, users: int, items: int) -> None:
        super().__init__()
        self.users, self.items, self.found = users, items, list[tuple[Tensor, Tensor]]()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (
            func in _PRODUCTS
            and len(args) > 1
            and args[1].ndim == 2
            and args[0].layout == args[1].layout == torch.strided
        ):
            rows, columns = args[0], args[1] if func is functional.linear else args[1].T
            if len(columns) == self.items + 1 and rows.numel() == self.users * columns.shape[1]:
                self.found.append((rows.reshape(self.users, -1).float(), columns[1:].float()))
        return func(*args, **(kwargs or {}))


def agree(ours: Tensor, theirs: Tensor, share: float = 1e-4) -> bool:
    return ours.shape == theirs.shape and bool((ours - theirs).abs().max() <= share * theirs.abs().max())


def _readings(
    found: list[tuple[Tensor, Tensor]], scores: Tensor
) -> Iterator[tuple[slice, Callable[[Tensor], Head], Tensor]]:
    """Which products make the vector, the kind of head, and its item vectors. A last 1 meets an item's bias."""
    for taken in (slice(-1, None), slice(None)):
        rows, columns = (torch.cat(parts, dim=1) for parts in zip(*found[taken], strict=True))
        products = (rows @ columns.T).double()
        for head, logits in ((DotHead, scores.double()), (SigmoidHead, scores.double().logit())):
            yield taken, head, columns
            first, second = (own - own.mean(dim=0) for own in (products, logits.where(logits.isfinite(), products)))
            scale = float((first * second).sum() / first.square().sum().clamp(min=1e-300))
            yield taken, head, columns * scale
            bias = (
                logits.where(logits.abs() < 10, torch.nan) - products if head is SigmoidHead else logits - products
            ).nanmean(dim=0)
            yield taken, head, torch.cat([columns, bias.nan_to_num().float()[:, None]], dim=1)


def traced(score: Scorer, count: int, device: torch.device) -> tuple[Callable[[Scorer, Tensor], Tensor], Head] | None:
    """A way to read the vectors of some rows from a scorer like `score`, and the head. None if no rule fits."""
    some = torch.linspace(0, count - 1, min(count, 2 * _USERS_CHECKED), device=device).long()
    fitted, others = some[::2], some[1::2]
    expected, checked = score(fitted), score(others)  # these also fill a graph model's cache

    def products(scorer: Scorer, rows: Tensor) -> list[tuple[Tensor, Tensor]]:
        with _Products(len(rows), expected.shape[1]) as watch:
            scorer(rows)
        return watch.found

    def reader(taken: slice, width: int) -> Callable[[Scorer, Tensor], Tensor]:
        def read(scorer: Scorer, rows: Tensor) -> Tensor:
            parts = [
                torch.cat([own for own, _ in products(scorer, part)[taken]], dim=1)
                for part in rows.split(_USERS_AT_ONCE)
            ]
            return functional.pad(torch.cat(parts), (0, width - parts[0].shape[1]), value=1.0)

        return read

    found = products(score, fitted)
    for taken, kind, items in _readings(found, expected) if found else ():
        read, head = reader(taken, items.shape[1]), kind(items)
        if agree(head.scores(read(score, others)), checked):
            return read, head
    return None


def traced_backbone(score: Scorer, count: int, device: torch.device) -> Backbone:
    found = traced(score, count, device)
    if found is None:
        return Backbone(score)
    return Backbone.of_vectors(found[0](score, torch.arange(count, device=device)), found[1])
