"""RecBole's sequential models: their training data, and a user's vector as the encoding of their history."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType
from torch import Tensor

from recbole_fairness.data.backbone import Backbone
from recbole_fairness.data.population import PARTS, Population
from recbole_fairness.data.scoring import Scorer
from recbole_fairness.errors import UserError
from recbole_fairness.plugin.tracing import traced

_USERS_AT_ONCE = 256


def _in_order(population: Population, *parts: str) -> tuple[Tensor, Tensor, Tensor]:
    """Users and items, by user and then time, and where each user's rows start."""
    users, items = (torch.cat([population.rows[part][key] for part in parts]) for key in ("user", "item"))
    order = users.argsort(stable=True)
    return users[order], items[order], torch.searchsorted(users[order], torch.arange(len(population.user_ids) + 1))


def _windows(items: Tensor, starts: Tensor, ends: Tensor, longest: int) -> tuple[Tensor, Tensor]:
    """The last items of each stretch, as RecBole numbers and pads them, and how many there are."""
    lengths = (ends - starts).clamp(max=longest)
    places = (ends - lengths)[:, None] + torch.arange(longest)
    return (items[places.clamp(max=len(items) - 1)] + 1) * (places < ends[:, None]), lengths


def as_sequences(dataset: Any, population: Population, part: str) -> None:
    """Turn a part into RecBole's sequential one: a row for each item but a user's first, with those before."""
    config, (users, items, starts) = dataset.config, _in_order(population, *PARTS[: PARTS.index(part) + 1])
    in_part = population.rows[part]["user"].bincount(minlength=population.n_users)
    first_rows = torch.maximum(starts[:-1] + 1, starts[1:] - in_part)
    rows = (torch.arange(len(users)) >= first_rows[users]).nonzero()[:, 0]
    dataset.max_item_list_len, dataset.item_list_length_field = (
        config["MAX_ITEM_LIST_LENGTH"],
        config["ITEM_LIST_LENGTH_FIELD"],
    )
    dataset.item_id_list_field = dataset.iid_field + config["LIST_SUFFIX"]
    lists, lengths = _windows(items, starts[users[rows]], rows, dataset.max_item_list_len)
    dataset.set_field_property(
        dataset.item_id_list_field, FeatureType.TOKEN_SEQ, FeatureSource.INTERACTION, lists.shape[1]
    )
    dataset.set_field_property(dataset.item_list_length_field, FeatureType.TOKEN, FeatureSource.INTERACTION, 1)
    columns = {dataset.uid_field: users[rows] + 1, dataset.iid_field: items[rows] + 1}
    dataset.inter_feat = Interaction(
        columns | {dataset.item_id_list_field: lists, dataset.item_list_length_field: lengths}
    )


def with_first_items(rows: dict[str, Tensor], train: Any) -> dict[str, Tensor]:
    """A stock sequential training set has no row for a user's first item. It opens that user's first list."""
    users, order = rows["user"].sort(stable=True)
    firsts = order[torch.cat([torch.tensor([True]), users[1:] != users[:-1]])]
    items = train.inter_feat[train.item_id_list_field][firsts, 0] - 1
    return {"user": torch.cat([rows["user"][firsts], rows["user"]]), "item": torch.cat([items, rows["item"]])}


def _scorer(model: Any, users: Tensor, lists: Tensor, lengths: Tensor) -> Scorer:
    columns = {model.USER_ID: users, model.ITEM_SEQ: lists, model.ITEM_SEQ_LEN: lengths.clamp(min=1)}
    table = Interaction(columns | {model.ITEM_ID: torch.zeros_like(users)})
    if reversed_field := getattr(model, "INVERSE_ITEM_SEQ", None):  # SHAN takes its padding first
        table[reversed_field] = lists.gather(1, (torch.arange(lists.shape[1]) + lengths[:, None]) % lists.shape[1])

    def some(rows: Tensor) -> Tensor:
        return model.full_sort_predict(table[rows.cpu()].to(rows.device)).reshape(len(rows), -1)[:, 1:].float()

    return lambda rows: torch.cat([*map(some, rows.split(_USERS_AT_ONCE))])


def _scorer_of(model: Any, population: Population, *parts: str) -> Scorer:
    _, items, starts = _in_order(population, *parts)
    windows = _windows(items, starts[:-1], starts[1:], model.max_seq_length)
    return _scorer(model, torch.arange(population.n_users) + 1, *windows)


@torch.no_grad()
def sequence_encoder(model: Any, population: Population) -> Callable[[Any], Tensor]:
    """From a batch of RecBole's sequences to the model's vectors or, if it has none, its scores."""
    found = traced(_scorer_of(model, population, "train", "valid"), population.n_users, torch.device(model.device))

    @torch.no_grad()
    def encode(batch: Any) -> Tensor:
        scorer = _scorer(model, *(batch[key].cpu() for key in (model.USER_ID, model.ITEM_SEQ, model.ITEM_SEQ_LEN)))
        rows = torch.arange(len(batch), device=model.device)
        return found[0](scorer, rows) if found else scorer(rows)

    return encode


def sequential_backbone(model: Any, population: Population, with_vectors: bool = True) -> Backbone:
    count, longest, device = population.n_users, model.max_seq_length, torch.device(model.device)
    now, earlier = _scorer_of(model, population, "train", "valid"), _scorer_of(model, population, "train")
    first = torch.zeros(1, dtype=torch.long)
    found = traced(now, count, device) if with_vectors else None

    @torch.no_grad()
    def encode(items: Tensor) -> Tensor:
        own = _scorer(model, first, *_windows(items.cpu(), first, first + len(items), longest))
        if any(
            isinstance(part, torch.nn.Embedding) and name.startswith(("user_", "UI_"))
            for name, part in model.named_children()
        ):
            raise UserError(f"{type(model).__name__} has an embedding for each user, so it cannot serve someone new.")
        return found[0](own, first.to(device)) if found else own(first.to(device))

    if found is None:
        return Backbone(now, encode=encode, earlier=Backbone(earlier))
    backbones = [
        Backbone.of_vectors(found[0](own, torch.arange(count, device=device)), found[1]) for own in (now, earlier)
    ]
    return replace(backbones[0], encode=encode, earlier=backbones[1])
