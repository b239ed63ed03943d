"""From what the user said to a complete and checked set of settings."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field

from recbole_fairness.audit.settings import AuditSettings
from recbole_fairness.data.attributes import AttributeSettings
from recbole_fairness.data.features import ONLY_FOR_PAIRS
from recbole_fairness.data.importers import check_dataset_name
from recbole_fairness.data.items import ItemSettings
from recbole_fairness.data.kept_scores import KEPT
from recbole_fairness.data.population import Population
from recbole_fairness.errors import Mistakes, UserError, list_names, unknown_name
from recbole_fairness.fix.options import ChainSettings, Options, check_names_in, without_file_settings
from recbole_fairness.methods.registry import all_methods, all_settings, chain_of, settings_of
from recbole_fairness.plugin.catalogue import (
    find_model,
    is_context_aware,
    is_sequential,
    may_read_labels,
    settings_read_by,
    trains_on_labels,
)
from recbole_fairness.plugin.checkpoints import Checkpoint, read_checkpoint
from recbole_fairness.plugin.config import FairConfig, changed
from recbole_fairness.plugin.dataset import AS_IN_A_RUN, FIELD_SETTINGS, HOW_TO_ADD_TIMES
from recbole_fairness.plugin.defaults import add_implied, data_folder, known_settings, unsaid_settings
from recbole_fairness.plugin.population import Split
from recbole_fairness.plugin.protected import Protected, base_config
from recbole_fairness.plugin.protecting import ProtectedName
from recbole_fairness.plugin.settings import (
    UNSUPPORTED,
    RecBoleSettings,
    check_like_default,
    model_settings_classes,
    unread_by,
)
from recbole_fairness.plugin.support import check_model_takes, why_no_vectors
from recbole_fairness.process import undisturbed
from recbole_fairness.retired import is_retired, refuse_retired, retirement_of
from recbole_fairness.run.folder import RunFolder
from recbole_fairness.run.layers import relative_to, user_layer
from recbole_fairness.settings import Effect, Settings, merge, shipped_defaults
from recbole_fairness.store import Store


class RunSettings(Settings):
    model: Annotated[str, Effect.TRAINING]
    """Any that `recbole-fair models` lists."""
    dataset: Annotated[str, Effect.SOURCE]
    """The data set: `<data_path>/<dataset>/<dataset>.inter`."""
    data_path: Annotated[str, Effect.PLACE]
    """The folder of the data sets."""
    base: Annotated[str | None, Effect.NO_FIGURE]
    """A run folder or a RecBole `.pth` checkpoint whose model and split to reuse."""
    threads: Annotated[int | None, Effect.MACHINE] = Field(ge=1, le=1024)
    """CPU threads. Empty: torch's choice. The last digits of sums depend on it, and training amplifies them."""
    reproducibility: Annotated[bool, Effect.TRAINING]
    """Whether torch keeps to its deterministic algorithms."""
    shuffle_ties: Annotated[bool, Effect.TRAINING]
    """Whether a user's items of the same time are ordered at random. If not, by id, so high ids fill the test set."""
    show_progress: Annotated[bool, Effect.NO_FIGURE]
    """Whether the steps are shown as they happen."""


GENERAL_SETTINGS: list[type[Settings]] = [RunSettings, ChainSettings, AttributeSettings, ItemSettings, AuditSettings]


_INHERITED = Effect.PLACE, Effect.SOURCE, Effect.LABELS, Effect.CHOICE, Effect.TRAINING, Effect.SEED, Effect.RANKING


LABEL_SETTINGS = ("attribute", "attributes", "min_group_size", "label_share")


def _idle(values: Mapping[str, Any]) -> set[str]:
    """Debiasers' settings that neither this chain nor the model reads."""
    model = values["model"]
    of_model = _shared_settings(model) | set(LABEL_SETTINGS * may_read_labels(model))
    return all_settings() - settings_of(chain_of(values["debias"]), values["as_published"]) - of_model


def _settings_classes(model: str) -> list[type[Settings]]:
    return [*GENERAL_SETTINGS, *(method.settings for method in all_methods()), *model_settings_classes(model)]


def _shared_settings(model: str) -> set[str]:
    """Debiasers' settings that a model from outside reads too."""
    return {key for method in all_methods() for key in method.settings.model_fields} & {*settings_read_by(model)}


def keys_of(values: Mapping[str, Any], *stages: Effect) -> list[str]:
    """The settings that have one of these tags. A model that sets `trains_on_labels` is also decided by those."""
    tags = {key: tag for cls in _settings_classes(values["model"]) for key, tag in cls.stages().items()}
    tags |= dict.fromkeys(_shared_settings(values["model"]), Effect.TRAINING)
    of_training = LABEL_SETTINGS if Effect.TRAINING in stages and trains_on_labels(values) else ()
    return [key for key in values if tags.get(key, Effect.TRAINING) in stages or key in of_training]


@dataclass(frozen=True, kw_only=True)
class Plan:
    options: Options
    run: RunSettings
    values: Mapping[str, Any]
    """Every setting, as RecBole and `config.yaml` take them."""
    base_run: RunFolder | None = None
    has_stock_split: bool = False
    """Whether the data is read by stock RecBole, as it was for a base from there."""
    names_data: bool = True
    """Whether the user said where the data or its labels are. If not, a base run's copy serves."""
    notes: tuple[str, ...] = ()

    @classmethod
    def stored_in(cls, folder: RunFolder) -> Self:
        stored = folder.settings()
        values = known_settings(stored["model"]) | stored | {"use_gpu": False}
        return cls(
            run=RunSettings.pick(values),
            options=folder.options(),
            values=values,
            has_stock_split=folder.has_stock_split,
        )

    @property
    def data_folder(self) -> Path:
        return data_folder(self.run.data_path, self.run.dataset)

    @property
    def split(self) -> str:
        """The protocol in words. Figures compare only where this is the same."""
        arguments = self.values["eval_args"]
        ((kind, shares),) = ((key, own) for key, own in arguments["split"].items() if own is not None)
        text = (
            "leave-one-out" + " without validation" * (shares == "test_only")
            if kind == "LS"
            else f"the split {kind} {shares}"
        )
        text += (" by time" if arguments["order"] == "TO" else " at random") + " over all users" * (
            arguments["group_by"] != "user"
        )
        seen = "seen items are ranked too" if self.values["repeatable"] else "lists leave out seen items"
        return f"{'a ready-made split' if self.values['benchmark_filename'] else text}; {seen}"

    def config(self) -> FairConfig:
        """Of the model without protection."""
        metrics = RecBoleSettings.pick(self.values).ranking_metrics()
        return FairConfig({**self.values, "metrics": metrics, AS_IN_A_RUN: not self.has_stock_split}, self.data_folder)

    def protected_config(self) -> FairConfig:
        """A run decides after its audit, so nothing is refused before."""
        name = ProtectedName(self.run.model, list(self.options.chain) or ["none"])
        return changed(self.config(), model=name, strict=False)

    def stored_model(self, population: Population, store: Store) -> Protected:
        config = self.protected_config()
        return Protected(config, Split(base_config(config), population), store)

    def deciding(self, *stages: Effect) -> dict[str, Any]:
        """The settings with these tags, but for those of debiasers that the chain does not have."""
        idle = _idle(self.values)
        return {key: self.values[key] for key in keys_of(self.values, *stages) if key not in idle}

    def stored(self, folder: Path) -> dict[str, Any]:
        """For `config.yaml`: without absolute paths, idle settings, or a base run, which these settings train again."""
        base = self.base_run.settings()["base"] if self.base_run else self.run.base
        unread = _idle(self.values) - ChainSettings.model_fields.keys()
        return relative_to(folder, {k: v for k, v in self.values.items() if k not in unread} | {"base": base})


@undisturbed()
def make_plan(given: Mapping[str, Any], *, open_base: bool = True) -> Plan:
    """Precedence, low to high: RecBole, `properties/`, the data set's YAML, the base, files, flags."""
    said = user_layer(given)
    base_run, checkpoint, inherited = _open_base(said.get("base") if open_base else None)
    outline = shipped_defaults() | inherited | said
    model, dataset = str(outline["model"]), str(outline["dataset"])
    check_dataset_name(dataset)
    defaults = known_settings(model)
    refuse_retired([f"scaling_scope={said.get('scaling_scope')}"])
    if inherited and model != inherited["model"]:
        raise UserError(f"The base is a {inherited['model']} model, but --model is {model}.")
    inherited = {key: value for key, value in inherited.items() if key in defaults}
    unsaid = unsaid_settings(model, dataset, outline.get("data_path")) | inherited
    values = _checked(merge(unsaid, said, {"dataset": dataset}), defaults, trained=inherited.keys() - said.keys())
    add_implied(values, said, is_trained=bool(inherited))
    if inherited:
        _keep_to_base(values, _checked(unsaid, defaults, trained=inherited), said.get("model_seed"))
    else:
        _refuse_unsupported(values, defaults)

    plan = Plan(
        run=RunSettings.pick(values),
        options=Options.resolve(without_file_settings(values), said),
        values=values,
        base_run=base_run,
        has_stock_split=base_run.has_stock_split
        if base_run
        else bool(checkpoint and not checkpoint.values.get(AS_IN_A_RUN)),
        names_data=any(key in said for key in keys_of(values, Effect.PLACE, Effect.SOURCE)),
        notes=tuple(_without_effect(values, defaults, given)),
    )
    _check_combination(plan)
    plan.config()
    return plan


def _keep_to_base(values: dict[str, Any], of_base: Mapping[str, Any], said_seed: object) -> None:
    """Refuse what would change the base's model, and note its seed in `values`."""
    for key in keys_of(values, Effect.TRAINING):
        if values[key] != of_base[key]:
            raise UserError(f"The base was made with {key}={of_base[key]!r}; it cannot be changed to {values[key]!r}.")
    seed = ChainSettings.pick(of_base).training_seed
    if said_seed not in (None, seed):
        raise UserError(f"The base was made with the seed {seed}, so model_seed cannot be {said_seed}.")
    values["model_seed"] = None if seed == values["seed"] else seed


def _refuse_unsupported(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    for key in UNSUPPORTED:
        if values.get(key) != defaults.get(key):
            raise UserError(
                f"A run does not support RecBole's setting {key}. Leave it out, or train the model in stock RecBole, "
                "and give its checkpoint as --base."
            )


def _without_effect(values: Mapping[str, Any], defaults: Mapping[str, Any], flags: Mapping[str, Any]) -> Iterator[str]:
    changed = {key for key in values.keys() & defaults.keys() if values[key] != defaults[key]}
    for key in sorted(changed.intersection(keys_of(values, Effect.UNUSED))):
        yield f"{key} has no effect on a run."
    for key in sorted(changed & unread_by(values["model"])):
        yield f"{key} has no effect on {values['model']}."
    if "filter_inter_by_user_or_item" in changed and set(values["load_col"] or ["user"]) <= {"inter"}:
        yield "filter_inter_by_user_or_item has no effect unless load_col names columns of the users or the items."
    # Files often hold the settings of several debiasers, so only flags are remarked on.
    idle = _idle(values)
    if ignored := sorted(changed & idle & flags.keys()):
        form = " as published" if values["as_published"] and "as_published" not in idle else ""
        yield f"With --debias={','.join(values['debias'])}{form}, these have no effect: {list_names(ignored)}."
    if "epochs" in changed and "pretrain" in str(values.get("train_stage")) and "pretrain_epochs" in values:
        yield f"epochs has no effect in this stage of {values['model']}: see --pretrain_epochs."


def _open_base(base: object) -> tuple[RunFolder | None, Checkpoint | None, dict[str, Any]]:
    if base is None:
        return None, None, {}
    path = Path(str(base))
    if not path.exists():
        raise UserError(f"The base {path} does not exist.")
    run = RunFolder.finished(path) if path.is_dir() else None
    checkpoint = None if run else read_checkpoint(path)
    values = run.settings() if run else checkpoint.values if checkpoint else {}
    inherited = merge({key: values[key] for key in keys_of(values, *_INHERITED)})
    if checkpoint and (inherited["dataset"] == "ml-100k" or not Path(inherited["data_path"]).exists()):
        del inherited["data_path"]  # it is a folder of the machine that trained the model
    return run, checkpoint, inherited


def _checked(values: dict[str, Any], defaults: dict[str, Any], trained: Collection[str]) -> dict[str, Any]:
    """The same settings, each in its declared type. A model has been `trained` with some, so those need no guess."""
    typed: dict[str, Any] = {}
    classes = _settings_classes(values["model"])
    declared = {key for cls in classes for key in cls.model_fields}
    with Mistakes() as mistakes:
        for key in (key for key in values if key not in defaults):
            names = [*defaults, "config_files", "output_dir"]
            mistakes.add(
                retirement_of(key)
                if is_retired(key)
                else unknown_name(f"setting for {values['model']}:", key, names, show_all=False)
            )
        for cls in classes:
            with mistakes.noted():
                typed |= cls.pick(values).model_dump(mode="json", exclude_unset=True)
        for key in (key for key in values if key in defaults and key not in declared and key not in trained):
            with mistakes.noted():
                typed[key] = check_like_default(key, values[key], defaults[key])
        with mistakes.noted():
            check_names_in(values)
    return {key: typed.get(key, value) for key, value in values.items()}


def _check_combination(plan: Plan) -> None:
    model = plan.run.model
    for key in _shared_settings(model) & settings_of(plan.options.chain, plan.options.as_published):
        raise UserError(f"{model} and the debiaser both read the setting '{key}'. Rename the model's.")
    check_model_takes(find_model(model), plan.options)
    _check_protocol(plan)
    if is_context_aware(find_model(model)):
        _check_context_aware(plan)


def _check_context_aware(plan: Plan) -> None:
    values, model = plan.values, plan.run.model
    loaded = (values["load_col"] or {}).get("inter")
    usual = {values[key] for key in (*FIELD_SETTINGS, "LABEL_FIELD")} | {
        *(values["val_interval"] or ()),
        *(values["threshold"] or ()),
    }
    is_trained_here = plan.run.base is None
    if is_trained_here and isinstance(loaded, list) and (others := [name for name in loaded if name not in usual]):
        raise UserError(f"load_col.inter: {model} cannot read {list_names(others)}. {ONLY_FOR_PAIRS}")
    if is_trained_here and not values["train_neg_sample_args"]:
        raise UserError(f"{model} needs examples of what users do not like. Set train_neg_sample_args.")
    if values.get("phase", "teacher_training") != "teacher_training":
        raise UserError(f"Only the phase teacher_training of {model} is supported, since the others unpickle a file.")
    deepest = max(plan.options.candidate_count, plan.options.list_length, *values["topk"])
    if deepest > KEPT and why_no_vectors(find_model(model)):
        raise UserError(f"{model} keeps each user's {KEPT} best items, so no setting can ask for {deepest:,}.")


def _check_protocol(plan: Plan) -> None:
    model = plan.run.model
    if is_sequential(find_model(model)) and plan.values["eval_args"]["order"] != "TO":
        raise UserError(
            f"{model} reads each history in its order, so it needs times, and --eval_args.order=TO. {HOW_TO_ADD_TIMES}"
        )
    if plan.values["repeatable"] and not is_sequential(find_model(model)):
        raise UserError(
            "repeatable must be False, since a general model's lists leave out the items that a user has seen."
        )
