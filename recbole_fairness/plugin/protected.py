"""A RecBole model that serves another one through fitted debiasers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from recbole.model.abstract_recommender import GeneralRecommender
from torch import Tensor
from torch.nn import functional

from recbole_fairness.audit.refusals import clear
from recbole_fairness.audit.results import Concern
from recbole_fairness.data.backbone import Backbone, Inputs
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.population import Population
from recbole_fairness.errors import UserError
from recbole_fairness.fix.account import about_length
from recbole_fairness.fix.assembling import fix_of
from recbole_fairness.fix.chain import Chain
from recbole_fairness.fix.options import Options, without_file_settings
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.fix.stored_model import MODEL_ENTRY
from recbole_fairness.formats.upgrades import upgraded_checkpoint
from recbole_fairness.plugin.backbones import backbone_of, frozen
from recbole_fairness.plugin.catalogue import is_sequential, make_model, rebuild_model
from recbole_fairness.plugin.compat import guarded
from recbole_fairness.plugin.config import changed, stock_values
from recbole_fairness.plugin.context import FedModel
from recbole_fairness.plugin.population import OTHER_SPLIT, Split, read_split, training_rows, with_labels
from recbole_fairness.plugin.sequences import sequence_encoder
from recbole_fairness.process import undisturbed
from recbole_fairness.store import Store
from recbole_fairness.tensors import on_device, under

if TYPE_CHECKING:
    from recbole_fairness.api.estimator import Fix


def base_config(config: Any) -> Any:
    """That of the model without protection."""
    seed = config["seed"] if config["model_seed"] is None else config["model_seed"]
    return changed(config, model=config.model_class.__name__, debias="none", seed=seed)


class Protected(GeneralRecommender):
    """A frozen recommender behind its debiasers. `get_model` gives this class for a configuration that has `debias`.

    Attributes:
        base: The model without protection.
        strict: Whether scores that may not leave raise `UserError`. If not, they come with a warning.
    """

    def __init__(self, config: Any, dataset: Any, store: Store | None = None) -> None:
        super().__init__(config, dataset)
        self.config = config
        self.options = Options.stored(without_file_settings(stock_values(config)))
        self.store = store or Store()
        self.population = self._population_of(config, dataset)
        self.is_sequential = is_sequential(config.model_class)
        self.strict = config["strict"] is not False
        self.concerns: list[Concern] = []
        self.is_validating = False
        """Debiasers of lists read what a user has seen, which is less before the validation items."""
        self._served: Recommender | None = None
        if self.store.has(MODEL_ENTRY):  # some constructors take as long as a training, and may never be needed
            self._dataset = dataset
        else:
            self.base = make_model(base_config(config), dataset)

    def _population_of(self, config: Any, dataset: Any) -> Population:
        """RecBole shows a model its training part alone. So the split is made again, unless that part knows it."""
        population = dataset.population if isinstance(dataset, Split) else read_split(config)
        if population.attributes:
            return population
        if not isinstance(dataset, Split):
            rows = training_rows(dataset)
            given = Interactions.of(rows["user"], rows["item"], self.n_users - 1, self.n_items - 1)
            if not (given.starts.equal(population.train.starts) and given.items.equal(population.train.items)):
                raise UserError(OTHER_SPLIT)
        population = with_labels(population, config, self.options, self.options.attribute)
        self.options.check_population(population)
        return population

    def live_base(self) -> Any:
        if not hasattr(self, "base"):
            self.base = rebuild_model(
                base_config(self.config), self._dataset, under("model", self.store.read(MODEL_ENTRY)[0])
            )
        return self.base

    @undisturbed()
    def live_backbone(self) -> Backbone:
        return backbone_of(self.live_base(), self.population)

    def live_inputs(self) -> Inputs:
        return FedModel.of(self.live_base(), self.population).inputs()

    def protect(self, served: Recommender, concerns: Sequence[Concern]) -> None:
        self._served, self.concerns = served, list(concerns)

    @property
    def is_fitted(self) -> bool:
        return self._served is not None

    @property
    def served(self) -> Recommender:
        if self._served is None:
            raise UserError("The debiasers are not fitted yet. Call fit on the trainer that get_trainer gives.")
        return self._served.at_validation() if self.is_validating else self._served

    @property
    def fix(self) -> "Fix":
        """The fitted debiasers without the model, to save, to export or to apply to vectors and candidates."""
        from recbole_fairness.api.estimator import Fix

        return Fix.of(fix_of(self.options, self.served, self.concerns))

    def full_sort_predict(self, interaction: Any) -> Tensor:
        """In RecBole's numbering, whose user 0 and item 0 are padding."""
        if self.strict:
            clear(self.concerns, ["lists"], strict=True)
        served, users = self.served, (interaction[self.USER_ID] - 1).clamp(min=0)
        if self.is_sequential:
            scores = served.scores_from(self._encode(interaction), served.rows(users), served.population.history)
        else:
            scores = served.scores(users)
        scores = functional.pad(scores.float(), (1, 0)).masked_fill(interaction[self.USER_ID][:, None] == 0, 0)
        return guarded(scores.flatten(), self.check_length)

    def check_length(self, k: int) -> None:
        """Of a list that is made from the scores."""
        clear([], [], about_length(self.served.chain, k), strict=self.strict)

    @cached_property
    def _encode(self) -> Callable[[Any], Tensor]:
        return sequence_encoder(self.live_base(), self.population)

    def predict(self, interaction: Any) -> Tensor:
        users, items = interaction[self.USER_ID], interaction[self.ITEM_ID]
        scores = torch.full(users.shape, torch.nan, device=users.device)
        if not self.is_fitted:  # RecBole calls this before training, to count operations
            return scores
        if self.is_sequential:
            return self.full_sort_predict(interaction).view(len(users), -1).gather(1, items[:, None])[:, 0]
        for some in users.unique().split(self.served.stream().users_at_once):
            pairs, of_all_items = (
                torch.isin(users, some),
                self.full_sort_predict({self.USER_ID: some}).view(len(some), -1),
            )
            scores[pairs] = of_all_items[torch.searchsorted(some, users[pairs]), items[pairs]]
        return scores

    def calculate_loss(self, interaction: Any) -> Tensor:
        raise UserError("A protected model is fitted by a DebiasTrainer. get_trainer gives the right one.")

    def train(self, mode: bool = True) -> "Protected":
        """A frozen base has no dropout."""
        return super().train(mode and not self.is_fitted)

    def other_parameter(self) -> dict[str, Any]:
        """What a checkpoint holds beside the base's weights."""
        extras = {"fingerprint": self.population.fingerprint}
        if self._served is None:
            return {**extras, "unfinished": self.store.entries}
        of_base = {"base": self.live_base().other_parameter(), "vectors": self._served.model.vectors}
        return {
            **extras,
            **of_base,
            "chain": self._served.chain.stored(),
            "concerns": [own.as_json() for own in self.concerns],
        }

    def as_checkpoint(self, served: Recommender, concerns: Sequence[Concern]) -> dict[str, Any]:
        """Of one variant of a run, for `load_data_and_model`."""
        base, chain = self.live_base(), served.chain
        config = changed(
            base_config(self.config),
            model_seed=None,
            strict=True,
            data_path=str(Path(self.config["data_path"]).resolve()),
        )
        if not chain.stages:
            return {"config": config, "state_dict": base.state_dict(), "other_parameter": base.other_parameter()}
        hiding = {
            "debias": self.config["debias"],
            "attribute": chain.hidden.attributes,
            "debias_strength": chain.strength,
        }
        self.protect(served, concerns)
        config = changed(config, model=self.config["model"], **hiding)
        return {"config": config, "state_dict": self.state_dict(), "other_parameter": self.other_parameter()}

    def load_other_parameter(self, para: dict[str, Any]) -> None:
        if para["fingerprint"] != self.population.fingerprint:
            name = self.population.sizes.name
            raise UserError(f"The checkpoint was fitted on other data: the interactions of {name} differ.")
        if "unfinished" in para:
            self.store.entries, self._served = para["unfinished"], None
            return
        self.base.load_other_parameter(para["base"])
        base = frozen(self.base.requires_grad_(False), self.population, self.options.chunk_cells)
        if para["vectors"] is not None:  # some constructors draw at random what the vectors rest on
            base = replace(base, model=base.model.with_vectors(para["vectors"].to(self.device)))
        tensors, about_chain = upgraded_checkpoint(para)["chain"]
        hidden = Hidden.of(self.options.attribute)
        chain = Chain.restored(on_device(tensors, self.device), about_chain, hidden, self.options)
        self.protect(base.behind(chain), [Concern(**own) for own in para.get("concerns", [])])
        if not self.strict:
            clear(self.concerns, ["lists"], strict=False)
