"""What to fit and how to audit it, for runs and files alike. Callers ask it what the debiasers need."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import Field
from torch import Tensor

from recbole_fairness.audit.own import check_attackers, check_measures
from recbole_fairness.audit.settings import AuditSettings, ProbeSettings
from recbole_fairness.audit.verdicts import TARGET
from recbole_fairness.data.attributes import AttributeSettings, AttributeSpec
from recbole_fairness.data.features import Side
from recbole_fairness.data.groups import Attribute, enough_labels
from recbole_fairness.data.items import ItemSettings, item_groups
from recbole_fairness.data.population import Population
from recbole_fairness.data.user_labels import Labelling
from recbole_fairness.errors import Mistakes, NotApplicableError, UserError, list_names, unknown_name
from recbole_fairness.formats.retired_methods import RETIRED_METHODS, stored_order
from recbole_fairness.formats.upgrades import for_serving
from recbole_fairness.methods.base import Debiaser, LabelUse, Target
from recbole_fairness.methods.blind import VectorSettings
from recbole_fairness.methods.critics import Critic, CriticSettings, find_critic
from recbole_fairness.methods.mask import MASK_NEEDS_THE_MODEL
from recbole_fairness.methods.registry import (
    all_methods,
    all_settings,
    chain_of,
    check_order,
    declared_defaults,
    find_method,
    only_published,
)
from recbole_fairness.methods.search import BlindMethodSettings
from recbole_fairness.retired import is_retired, refuse_retired, retirement_of
from recbole_fairness.settings import Effect, Names, Settings, shipped_defaults, split_commas
from recbole_fairness.tensors import keyed_places
from recbole_fairness.yaml_files import SHIPPED, read_yaml

_USUAL_CANDIDATES = 100
_ONLY_FOR_RUNS = {*ProbeSettings.model_fields, "attribute", "audit_attribute", "title_column", "model_seed"}


class ChainSettings(Settings):
    debias: Names = Field(min_length=1)
    """`none`, a debiaser, or a chain such as `blind,blind_lists`."""
    as_published: bool
    """Whether `adv`, `mmd`, `leace`, `exposure` and `pco` work from the label, as in their papers. That can leak."""
    debias_strength: float = Field(ge=0, le=1)
    """Blends from the base model (0) to the fitted debiaser (1), in the audit and in serving."""
    label_share: float = Field(gt=0, le=1)
    """The share of the users whose labels the debiaser is given. The audit has all, and also reports on the others."""
    seed: Annotated[int, Effect.SEED] = Field(ge=0, lt=2**32)
    """The seed of everything random."""
    model_seed: Annotated[int | None, Effect.SEED] = Field(ge=0, lt=2**32)
    """The seed of the split and the model, where it differs from `seed`."""

    @property
    def training_seed(self) -> int:
        return self.seed if self.model_seed is None else self.model_seed


class FileSettings(Settings):
    audit_users: int = Field(ge=100)
    """With more users than this, the audit attacks a sample of this many, and says so."""
    system_name: str | None
    """What the sheet for signing off calls the recommender. Empty: the names of its files."""
    temperature: float | None = Field(gt=0)
    """Scores over this are taken as logits. Empty: chosen so that a user's softmax spreads over some hundred items."""


class Options(ChainSettings, AttributeSettings, ItemSettings, AuditSettings, FileSettings):
    chain: Mapping[str, Settings] = Field(default_factory=dict, exclude=True)
    """Each stage's name, and its own settings."""
    debiasers: Mapping[str, type[Debiaser]] = Field(default_factory=dict, exclude=True)

    @classmethod
    def resolve(cls, values: Mapping[str, Any], said: Collection[str] = ()) -> Self:
        """For every new fit. `values` lie over the shipped defaults, and `said` are those that the user gave."""
        names = ChainSettings.pick(_defaults() | dict(values)).debias
        check_order(chain_of(names))
        options = cls.stored(values)
        if not options.as_published and (keys := sorted(only_published(options.chain).intersection(said))):
            raise UserError(
                f"Only the published form reads {list_names(keys)}. Add --as_published=true, which can leak more than "
                "no protection, or leave that out."
            )
        options.check()
        return options

    @classmethod
    def of_files(cls, given: Mapping[str, Any]) -> Self:
        """Every setting that is given must be one that this chain or the audit reads."""
        values = read_yaml(SHIPPED / "properties" / "files.yaml") | dict(given)
        refuse_retired([f"scaling_scope={values.get('scaling_scope')}"])
        with Mistakes() as mistakes:
            known = _defaults().keys() & (cls.model_fields.keys() | all_settings()) - _ONLY_FOR_RUNS
            for key in (key for key in given if key not in known):
                mistakes.add(
                    retirement_of(key)
                    if is_retired(key)
                    else unknown_name("setting", key, sorted(known), show_all=False)
                )
            kinds: list[type[Settings]] = [cls, *(method.settings for method in all_methods())]
            for own in kinds:
                with mistakes.noted():
                    own.pick(_defaults() | values)
            with mistakes.noted():
                check_names_in(_defaults() | values)
        options = cls.resolve(values, given)
        if idle := sorted(given.keys() - options.for_files().keys()):
            raise UserError(f"With debias={','.join(options.debias)}, these have no effect: {list_names(idle)}.")
        if options.acting_on(Target.FEATURES):
            raise UserError(MASK_NEEDS_THE_MODEL)
        return options

    @classmethod
    def stored(cls, settings: Mapping[str, Any]) -> Self:
        """Without the checks of a new fit, since a stored run must open where nothing of the user's is registered."""
        values = _defaults() | for_serving(settings)
        options = cls.pick(values | {"chain": {}, "debiasers": {}})
        names = stored_order(chain_of(options.debias))
        methods = {name: RETIRED_METHODS.get(name) or find_method(name, options.as_published) for name in names}
        chain = {name: method.settings.pick(values) for name, method in methods.items()}
        debiasers = {name: method.debiaser for name, method in methods.items()}
        return options.model_copy(update={"chain": chain, "debiasers": debiasers})

    def for_files(self) -> dict[str, Any]:
        """Those that hold outside a run, as JSON."""
        values = self.model_dump(mode="json", exclude=_ONLY_FOR_RUNS)
        for settings in self.chain.values():
            values |= settings.model_dump(mode="json")
        return values

    def acting_on(self, target: Target) -> list[str]:
        return [name for name, debiaser in self.debiasers.items() if debiaser.acts_on == target]

    @property
    def hides(self) -> bool:
        return any(debiaser.hides for debiaser in self.debiasers.values())

    @property
    def has_tower(self) -> bool:
        return "tower" in self.chain

    @property
    def may_follow_label(self) -> bool:
        return any(debiaser.label_use is not LabelUse.NONE for debiaser in self.debiasers.values())

    @property
    def serves_new_users(self) -> bool:
        return not any(debiaser.per_user for debiaser in self.debiasers.values())

    @property
    def serves_anyone(self) -> bool:
        return self.serves_new_users and not self.may_follow_label

    @property
    def needing_item_groups(self) -> list[str]:
        return [name for name, debiaser in self.debiasers.items() if debiaser.needs_item_groups]

    @property
    def has_budget(self) -> bool:
        """Whether a stage needs validation items, on which to keep to `max_loss`."""
        return any(isinstance(own, VectorSettings) and own.max_loss is not None for own in self.chain.values())

    @property
    def target(self) -> float:
        """How far above chance a leak may lie and still be called hidden."""
        return min(
            [TARGET, *(own.max_above_chance for own in self.chain.values() if isinstance(own, BlindMethodSettings))]
        )

    @property
    def candidate_count(self) -> int:
        """How many candidates to fetch for each user, where not all items are ranked."""
        wanted = [debiaser.candidates_wanted(self.chain[name]) for name, debiaser in self.debiasers.items()]
        return max(wanted, default=0) or max(_USUAL_CANDIDATES, self.list_length)

    def given(self, user_ids: Iterable[str]) -> Tensor | None:
        """A mask of the users whose labels the debiasers and a fair model get, where that is not everyone."""
        if self.label_share == 1:
            return None
        return keyed_places(f"labels {self.training_seed}", user_ids) < self.label_share

    def columns(self, attributes: Sequence[str]) -> dict[str, str]:
        """On files: the column of the users' table that each attribute is made from."""
        if not attributes or any(name in ("base", "none") or "+" in name for name in attributes):
            raise UserError(
                "Name an attribute. It cannot be 'base' or 'none', or have a '+'; see attributes.NAME.column."
            )
        for name in self.attributes.keys() - set(attributes):
            raise unknown_name("attribute under attributes:", name, attributes)
        return {name: (self.attributes.get(name) or AttributeSpec()).column or name for name in attributes}

    def check(self) -> None:
        """Whether all is registered, and each stage can work at its place."""
        self.check_needed_by(self.needing_item_groups)
        names = list(self.chain)
        for place, (name, debiaser) in enumerate(self.debiasers.items()):
            debiaser.check_place(self.chain[name], later=names[place + 1 :], list_length=self.list_length)
        check_names_in(self.for_files())

    def critics(self) -> list[type[Critic]]:
        """Those that the settings name."""
        return [
            find_critic(own.critic) for own in self.chain.values() if isinstance(own, CriticSettings) and own.critic
        ]

    def check_sizes(self, n_users: int, n_items: int) -> None:
        for name, debiaser in self.debiasers.items():
            debiaser.check(self.chain[name], n_users, n_items)

    def check_labels_left(self, given: Iterable[Attribute]) -> None:
        for attribute in given:
            if not enough_labels(attribute):
                raise UserError(
                    f"--label_share={self.label_share} leaves too few labels of {attribute.name}: {attribute.sizes}."
                )

    def applied_to(self, population: Population) -> Population:
        """With what follows from these settings and the columns that were read."""
        specs = self.specs(list(population.attributes))
        features = {name.casefold(): name for name, own in population.features.items() if own.side is Side.USER}
        columns = {name: (spec.column or name).casefold() for name, spec in specs.items()}
        return replace(
            population,
            labellings={name: Labelling.of_run(population.attributes[name], spec) for name, spec in specs.items()},
            inputs_by_attribute={name: features[column] for name, column in columns.items() if column in features},
            given=self.given(population.user_ids),
            item_groups=item_groups(self, population.item_columns.get(self.column), population.train.popularity),
        )

    def check_population(self, population: Population) -> None:
        """Refuse what the debiasers could not be fitted on, before any training."""
        if self.has_budget and not len(population.valid):
            raise UserError("--max_loss is a budget on validation items, and the split leaves none. See eval_args.")
        self.check_sizes(population.n_users, len(population.item_ids))
        if population.item_groups and self.needing_item_groups:
            population.item_groups.check_reachable(self.list_length)
        self.check_labels_left(population.given_attributes[name] for name in self.attribute)
        unread = [name for name in self.attribute if name not in population.inputs_by_attribute]
        if unread and self.acting_on(Target.FEATURES):
            raise NotApplicableError(
                f"The model does not read {unread[0]} (see --user_features), so there is nothing to mask. "
                "For what the histories give away, use blind_lists."
            )

    def check_needs_no_model(self) -> None:
        for name, debiaser in self.debiasers.items():
            if debiaser.needs_training_data:
                raise UserError(
                    f"{name}{' as published' * self.as_published} needs the training data, so it is fitted only in "
                    "a RecBole run. 'recbole-fair export RUN --fix DIR' makes a fix of that."
                )


def _defaults() -> dict[str, Any]:
    return read_yaml(SHIPPED / "properties" / "files.yaml") | shipped_defaults() | declared_defaults()


def check_names_in(values: Mapping[str, Any]) -> None:
    """Of debiasers, critics, attackers and measures. A stored run must open where none is registered."""
    checks: dict[str, Callable[[str], object]] = {
        "debias": lambda name: name == "none" or find_method(name),
        "critic": find_critic,
        **dict.fromkeys(["attackers", "in_use_attackers"], lambda name: check_attackers([name])),
        "measures": lambda name: check_measures([name]),
    }
    lists = {key: names for key in checks if isinstance(names := split_commas(values.get(key)), list)}
    with Mistakes() as mistakes:
        for key, name in ((key, name) for key, names in lists.items() for name in names):
            with mistakes.noted():
                checks[key](str(name))


def without_file_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """A RecBole model may have a `temperature` of its own."""
    return {key: value for key, value in values.items() if key not in FileSettings.model_fields}
