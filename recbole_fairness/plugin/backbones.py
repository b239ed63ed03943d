"""A trained RecBole model as scores and, where it has them, user vectors."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import GeneralRecommender
from torch import Tensor
from torch.nn import functional

from recbole_fairness.data.backbone import Backbone, CosineHead, DotHead, Head, ItemWeights, SigmoidHead
from recbole_fairness.data.kept_scores import KeptScores
from recbole_fairness.data.population import Population
from recbole_fairness.data.scoring import Scorer
from recbole_fairness.data.temperature import fit_temperature
from recbole_fairness.errors import UserError
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.plugin.catalogue import is_context_aware, is_sequential, register_model
from recbole_fairness.plugin.context import FedModel
from recbole_fairness.plugin.heads import DecoderHead, EmbeddingHead, FunctionHead, NeuMFHead
from recbole_fairness.plugin.sequences import sequential_backbone
from recbole_fairness.plugin.tracing import agree, traced_backbone
from recbole_fairness.process import generator_states, seed_generators, undisturbed

_USERS_AT_ONCE = 128
_PAIRS_AT_ONCE = 16_384


def _for_all_users(model: Any, encode: Callable[[Tensor], Tensor]) -> Tensor:
    users = torch.arange(1, model.n_users, device=model.device)
    return torch.cat([encode(chunk) for chunk in users.split(_USERS_AT_ONCE)])


def _dot(users: Tensor, items: Tensor) -> Backbone:
    return Backbone.of_vectors(users[1:], DotHead(items[1:].detach()))


def _protomf(model: Any) -> Backbone:
    vectors, head, own = model.user_vectors(), DotHead(model.item_vectors()), model.n_user_prototypes
    sides = {"user": own, "item": vectors.shape[1] - own}
    parts = tuple(f"{side} prototype {number + 1}" for side, count in sides.items() for number in range(count))
    return Backbone.of_vectors(vectors, head, prototypes=own, parts=parts, logits=True)


def _dmf(model: Any) -> Backbone:
    vectors = _for_all_users(model, lambda users: model.user_fc_layers(model.get_user_embedding(users)))
    return Backbone.of_vectors(vectors, SigmoidHead(model.get_item_embedding()[1:]))


def _simplex(model: Any) -> Backbone:
    def encode(users: Tensor) -> Tensor:
        history = model.item_emb(model.history_item_id[users])
        # The length never enters a cosine, so it is no part of the vector.
        return functional.normalize(
            model.get_UI_aggregation(model.user_emb(users), history, model.history_item_len[users])
        )

    return Backbone.of_vectors(
        _for_all_users(model, encode), CosineHead(functional.normalize(model.item_emb.weight[1:]))
    )


def _multivae(model: Any) -> Backbone:
    def mean_code(ratings: Tensor) -> Tensor:
        return model.encoder(functional.normalize(ratings))[:, : model.lat_dim // 2]

    def encode(items: Tensor) -> Tensor:
        return mean_code(torch.zeros(1, model.n_items, device=items.device).index_fill_(1, items + 1, 1.0))

    vectors = _for_all_users(model, lambda users: mean_code(model.get_rating_matrix(users)))
    return Backbone.of_vectors(vectors, DecoderHead(model.decoder), encode=encode)


def _neumf(model: Any) -> Backbone:
    used = (model.user_mf_embedding, model.mf_train), (model.user_mlp_embedding, model.mlp_train)
    return Backbone.of_vectors(torch.cat([table.weight[1:] for table, on in used if on], dim=1), NeuMFHead(model))


def _item_weights(model: Any, weights: Any) -> Backbone:
    scorer = ItemWeights.of(model.interaction_matrix.tocsr()[1:, 1:], weights[1:, 1:], model.device)
    return Backbone(scorer, encode=scorer.encode)


def _itemknn(model: Any) -> Backbone:
    is_by_item = getattr(model, "method", "item") == "item"
    return _item_weights(model, model.w.tocsr()) if is_by_item else Backbone(stock_scorer(model))


def _admmslim(model: Any) -> Backbone:
    """Without the noise that RecBole adds to break ties."""
    return Backbone(stock_scorer(model)) if model.center_columns else _item_weights(model, model.item_similarity)


def _fism(model: Any) -> Backbone:
    """The two last numbers meet the user's bias and the item's."""

    def encode(users: Tensor) -> Tensor:
        counts = model.history_lens[users][:, None]
        mine = torch.arange(model.history_item_matrix.shape[1], device=users.device) < counts
        total = (model.item_src_embedding(model.history_item_matrix[users]) * mine[..., None]).sum(dim=1)
        return torch.cat(
            [total * counts.float() ** -model.alpha, model.user_bias[users, None], torch.ones_like(counts)], dim=1
        )

    bias = model.item_bias[1:, None]
    items = torch.cat([model.item_dst_embedding.weight[1:], torch.ones_like(bias), bias], dim=1)
    return Backbone.of_vectors(_for_all_users(model, encode), DotHead(items))


def _traced(model: Any) -> Backbone:
    return traced_backbone(stock_scorer(model), model.n_users - 1, model.device)


def _random(model: Any) -> Backbone:
    """RecBole's draws anew at every call, so the lists that are served would not be those that were audited."""

    def scores(users: Tensor) -> Tensor:
        rows = [np.random.default_rng(user).random(model.n_items - 1, np.float32) for user in users.tolist()]
        return torch.from_numpy(np.stack(rows)).to(users.device)

    return Backbone(scores)


VECTOR_BACKBONES: dict[str, Callable[[Any], Backbone]] = {
    "ProtoMF": _protomf,
    "BPR": lambda model: _dot(model.user_embedding.weight, model.item_embedding.weight),
    "LightGCN": lambda model: _dot(*model.forward()),
    "NGCF": lambda model: _dot(*model.forward()),
    "ENMF": lambda model: _dot(model.user_embedding.weight * model.H_i.weight, model.item_embedding.weight),
    "DMF": _dmf,
    "SimpleX": _simplex,
    "MultiVAE": _multivae,
    "NeuMF": _neumf,
    "FISM": _fism,
    "ConvNCF": lambda model: Backbone.of_vectors(model.user_embedding.weight[1:], EmbeddingHead(model)),
    **dict.fromkeys(["DGCF", "LINE", "NCL", "SGL", "SpectralCF", "NCEPLRec"], _traced),
    **dict.fromkeys(["CDAE", "MultiDAE", "RaCT", "RecVAE", "DiffRec", "LDiffRec"], _traced),
    "AdvMultVAE": _multivae,
    "NFCF": _neumf,
    **dict.fromkeys(["PFCN", "FairGo", "FOCF"], lambda model: _dot(*model.tables())),
}

_SCORE_BACKBONES: dict[str, Callable[[Any], Backbone]] = {
    "EASE": lambda model: _item_weights(model, model.item_similarity),
    "SLIMElastic": lambda model: _item_weights(model, model.item_similarity.tocsr()),
    "ADMMSLIM": _admmslim,
    "ItemKNN": _itemknn,
    "Random": _random,
    "MostPop": lambda model: Backbone(stock_scorer(model), encode=lambda _: model.popularity[None, 1:].clone()),
}


def stock_scorer(model: Any) -> Scorer:
    """The model's own scores, through `full_sort_predict` or else `predict`."""

    def one_by_one(users: Tensor) -> Tensor:
        pairs = torch.cartesian_prod(users, torch.arange(model.n_items, device=users.device))
        parts = (
            Interaction({model.USER_ID: part[:, 0], model.ITEM_ID: part[:, 1]}) for part in pairs.split(_PAIRS_AT_ONCE)
        )
        return torch.cat([model.predict(part).view(-1) for part in parts])

    def some(users: Tensor) -> Tensor:
        try:
            scores = model.full_sort_predict(Interaction({model.USER_ID: users}))
        except NotImplementedError:
            scores = one_by_one(users)
        return scores.reshape(len(users), -1)[:, 1:].float().to(users.device)

    def seeded(user: Tensor) -> Tensor:
        seed_generators(int(user), user.device)
        return some(user)

    def repeatable(users: Tensor) -> Tensor:
        """A model that scores with random numbers, as DiffRec can, draws each user's from their index."""
        with undisturbed():
            before = generator_states(users.device)
            scores = some(users)
            drew_nothing = all(state.equal(before[name]) for name, state in generator_states(users.device).items())
            return scores if drew_nothing else torch.cat([*map(seeded, users.split(1))])

    return lambda users: torch.cat([repeatable(chunk + 1) for chunk in users.split(_USERS_AT_ONCE)])


@torch.no_grad()
def backbone_of(model: Any, population: Population) -> Backbone:
    model.eval()
    if is_sequential(type(model)):
        return sequential_backbone(model, population)
    if is_context_aware(type(model)):
        fed = FedModel.of(model, population)
        return replace(fed.backbone(), inputs=fed.inputs())
    wrap = (VECTOR_BACKBONES | _SCORE_BACKBONES).get(type(model).__name__)
    return wrap(model) if wrap else Backbone(stock_scorer(model))


def validation_scores(model: Any, population: Population) -> Scorer:
    """For every item, and without the work of finding vectors or candidates, which training would make void."""
    if is_sequential(type(model)):
        return sequential_backbone(model.eval(), population, with_vectors=False).at_validation.scores
    if is_context_aware(type(model)):
        fed = FedModel.of(model, population)
        return fed.backbone().scores if fed.has_towers else fed.scores
    is_traced = VECTOR_BACKBONES.get(type(model).__name__) is _traced
    return stock_scorer(model.eval()) if is_traced else backbone_of(model, population).scores


def register_backbone(
    model_class: type,
    user_vectors: Callable[[Any], Tensor] | None = None,
    item_vectors: Callable[[Any], Tensor] | None = None,
    scores: Callable[[Any, Tensor], Tensor] | None = None,
) -> None:
    """Make your own general recommender available under its class's name.

    With the class alone, it gets the list audit and the score debiasers. The functions use
    RecBole's indices, padding row included.

    Args:
        model_class: A subclass of RecBole's `GeneralRecommender`.
        user_vectors: From the model to all of each user that enters the score.
        item_vectors: From the model to the items' vectors, if the score is a dot product.
        scores: Otherwise, from the model and some user vectors to their scores, differentiably.

    Raises:
        UserError: If the arguments do not fit together. A run raises it if they do not give the model's scores.
    """
    if not (isinstance(model_class, type) and issubclass(model_class, GeneralRecommender)):
        raise UserError(f"{model_class!r} is no subclass of RecBole's GeneralRecommender.")
    if (item_vectors is not None) + (scores is not None) != (user_vectors is not None):
        raise UserError("Give user_vectors together with exactly one of item_vectors and scores.")
    register_model(model_class)
    if user_vectors is None:
        return

    def wrap(model: Any) -> Backbone:
        head: Head
        if item_vectors is not None:
            head = DotHead(item_vectors(model)[1:].detach())
        else:
            assert scores is not None
            head = FunctionHead(lambda vectors: scores(model, vectors)[:, 1:])
        backbone = Backbone.of_vectors(user_vectors(model)[1:], head)
        users = torch.arange(min(8, model.n_users - 1), device=model.device)
        ours, theirs = backbone.scores(users), stock_scorer(model)(users)
        if not agree(ours, theirs, 1e-3):
            raise UserError(f"The backbone registered for {model_class.__name__} does not give the model's scores.")
        return backbone

    VECTOR_BACKBONES[model_class.__name__] = wrap


@undisturbed()
def frozen(model: Any, population: Population, chunk_cells: int) -> Recommender:
    """The model as it is now, with the temperature under which its scores fit the validation items best."""
    on_device = population.to(model.device)
    base = Recommender(
        population=on_device, model=backbone_of(model, population), temperature=1.0, chunk_cells=chunk_cells
    )
    if not len(population.valid):
        return base
    if isinstance(base.model.scores, KeptScores):
        return replace(base, temperature=FedModel.of(model, population).temperature())
    return replace(base, temperature=fit_temperature(base.at_validation().stream(), on_device.valid))
