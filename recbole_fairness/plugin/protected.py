"""A RecBole model that serves another one through fitted debiasers."""

from dataclasses import replace
from typing import Any

import torch
from recbole.model.abstract_recommender import GeneralRecommender
from torch import Tensor
from torch.nn import functional

from recbole_fairness.data.hidden import Hidden
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.source import Source
from recbole_fairness.errors import UserError
from recbole_fairness.fix.assembling import fix_of
from recbole_fairness.fix.chain import Chain
from recbole_fairness.fix.estimator import Fix
from recbole_fairness.fix.from_model import check_corpus
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.plugin.corpus import stock_values
from recbole_fairness.plugin.stock_data import OTHER_SPLIT, changed, stock_corpus, stock_source


def base_config(config: Any) -> Any:
    """That of the model without protection."""
    return changed(config, model=config.model_class.__name__, debias="none")


class Protected(GeneralRecommender):
    """A frozen recommender behind its debiasers. `get_model` gives this class for a configuration that has `debias`.

    Attributes:
        base: The model without protection.
    """

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.options = Options.stored(stock_values(config) | {"temperature": None})
        self.corpus = stock_corpus(config, self.options, self.options.attribute)
        check_corpus(self.options, self.corpus)
        self._check_is_trained_on(dataset)
        self.base = config.model_class(base_config(config), dataset)
        self.is_validating = False
        """Debiasers of lists read what a user has seen, which is less before the validation items."""
        self._served: Recommender | None = None

    def _check_is_trained_on(self, dataset: Any) -> None:
        rows, train = dataset.inter_feat, self.corpus.train
        users, items = rows[self.USER_ID] - 1, rows[self.ITEM_ID] - 1
        given = Interactions.of(users, items, self.n_users - 1, self.n_items - 1)
        if not (given.starts.equal(train.starts) and given.items.equal(train.items)):
            raise UserError(OTHER_SPLIT)

    def frozen_source(self) -> Source:
        """The base's users, vectors and scores, once it is trained."""
        return stock_source(self.base.requires_grad_(False), self.options, self.corpus)

    def protect(self, source: Source, chain: Chain) -> None:
        self._served = Recommender(source, chain)

    @property
    def served(self) -> Recommender:
        if self._served is None:
            raise UserError("The debiasers are not fitted yet. Call fit on the trainer that get_trainer gives.")
        return self._served.on(self._served.source.at_validation()) if self.is_validating else self._served

    @property
    def fix(self) -> Fix:
        """The fitted debiasers without the model, to save, to export or to apply to vectors and candidates."""
        return Fix._of(fix_of(self.options, self.served))

    def full_sort_predict(self, interaction: Any) -> Tensor:
        return self._scores(interaction[self.USER_ID]).flatten()

    def predict(self, interaction: Any) -> Tensor:
        users, items = interaction[self.USER_ID], interaction[self.ITEM_ID]
        scores = torch.full(users.shape, torch.nan, device=users.device)
        if self._served is None:  # RecBole calls this before training, to count operations
            return scores
        for some in users.unique().split(self.served.stream().users_at_once):
            pairs = torch.isin(users, some)
            scores[pairs] = self._scores(some)[torch.searchsorted(some, users[pairs]), items[pairs]]
        return scores

    def _scores(self, users: Tensor) -> Tensor:
        """In RecBole's numbering, whose user 0 and item 0 are padding."""
        scores = self.served.scores((users - 1).clamp(min=0)).float()
        return functional.pad(scores, (1, 0)).masked_fill(users[:, None] == 0, 0)

    def calculate_loss(self, interaction: Any) -> Tensor:
        raise UserError("A protected model is fitted by a DebiasTrainer. get_trainer gives the right one.")

    def train(self, mode: bool = True) -> "Protected":
        """A frozen base has no dropout."""
        return super().train(mode and self._served is None)

    def other_parameter(self) -> dict[str, Any]:
        return checkpoint_extras(self.base, self.served, self.corpus.fingerprint)

    def load_other_parameter(self, para: dict[str, Any]) -> None:
        if para["fingerprint"] != self.corpus.fingerprint:
            raise UserError(f"The checkpoint was fitted on other data: the interactions of {self.corpus.name} differ.")
        self.base.load_other_parameter(para["base"])
        source = self.frozen_source()
        if para["vectors"] is not None:  # some constructors draw at random what the vectors rest on
            source = replace(source, backbone=source.backbone.with_vectors(para["vectors"].to(self.device)))
        hidden = Hidden.of(self.options.attribute)
        stages = {name: self.options.restore(name, self._here(own)) for name, own in para["stages"].items()}
        table = para["table"].to(self.device)
        self.protect(source, Chain(hidden=hidden, table=table, stages=stages, strength=self.options.debias_strength))

    def _here(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: tensor.to(self.device) for name, tensor in tensors.items()}


def checkpoint_extras(base: Any, served: Recommender, fingerprint: str) -> dict[str, Any]:
    """What a protected model's checkpoint holds beside the base's weights."""
    return {
        "base": base.other_parameter(),
        "fingerprint": fingerprint,
        "vectors": served.source.backbone.vectors,
        "table": served.chain.table,
        "stages": {name: stage.tensors() for name, stage in served.chain.stages.items()},
    }
