"""Bounds and types for RecBole's own settings, which RecBole does not check."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, PositiveInt, model_validator

from recbole_fairness.data.features import FeatureSettings
from recbole_fairness.errors import UserError, unknown_name
from recbole_fairness.plugin.catalogue import find_model, is_context_aware, is_sequential, lineage, settings_read_by
from recbole_fairness.plugin.config import ranking_metrics, recbole_defaults
from recbole_fairness.plugin.metrics import METRICS
from recbole_fairness.plugin.models.protomf import ProtoMFSettings
from recbole_fairness.settings import Effect, Names, Settings

_END = r"\s*([-+]?(?:inf|\d*\.?\d+(?:e[-+]?\d+)?))\s*"
_SIZE_NAMES = r"size|^n_|num|dim|len|^k$|rank|steps"
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}  # as RecBole's YAML 1.1 reads them
_LEARNERS = ("adam", "adamw", "sgd", "adagrad", "rmsprop", "sparse_adam")
UNSUPPORTED = (
    "additional_feat_suffix",
    "alias_of_item_id",
    "alias_of_user_id",
    "discretization",
    "preload_weight",
    "seq_len",
)
"""These would change a stock run, and a run's own reader of the data knows nothing of them."""
_OF_KNOWLEDGE_GRAPHS = r"entity|relation|kg_"
_OF_SEQUENCES = {"ITEM_LIST_LENGTH_FIELD", "LIST_SUFFIX", "MAX_ITEM_LIST_LENGTH", "transform"}


def _interval(text: str) -> str:
    for part in text.split(";"):
        ends = re.fullmatch(rf"\s*[\[(]{_END},{_END}[\])]\s*", part)
        if not ends or float(ends[1]) > float(ends[2]):
            raise ValueError("it must be an interval such as '[5,inf)' or '(3.5,5]'")
    return text


def _as_list(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) else [value] if isinstance(value, int) else value


Interval = Annotated[str, AfterValidator(_interval)]
_Unused = Annotated[bool | int | str | None, Effect.UNUSED]
Ratios = Annotated[list[NonNegativeFloat], Field(min_length=3, max_length=3)]


class _Split(Settings):
    CS: Ratios | None = None
    RS: Ratios | None = None
    TS: Ratios | None = None
    LS: Literal["valid_and_test", "test_only"] | None = None

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        chosen = [value for value in self.model_dump().values() if value is not None]
        if len(chosen) != 1 or (isinstance(chosen[0], list) and not (chosen[0][0] and chosen[0][2])):
            raise ValueError("it takes one of CS, RS, TS and LS, and must leave data to train and to test on")
        return self


class _EvalArgs(Settings):
    split: _Split
    order: Literal["TO", "RO"]
    group_by: Literal["user", "none"] | None
    mode: Any

    @model_validator(mode="after")
    def _ranks_all_items(self) -> Self:
        if any(mode != "full" for mode in (self.mode.values() if isinstance(self.mode, dict) else [self.mode])):
            raise ValueError("mode must be full, since the audit attacks real top-k lists")
        if self.split.CS and self.group_by != "user":
            raise ValueError("the split CS is for each user; use RS with another group_by")
        return self


class _Sampling(Settings):
    distribution: Literal["uniform", "popularity"] | None = "uniform"
    sample_num: PositiveInt = 1
    alpha: float = 1.0
    dynamic: bool = False
    candidate_num: int = Field(0, ge=0)


class _Clipping(Settings):
    max_norm: float = Field(gt=0)
    norm_type: float = Field(2, gt=0)


class RecBoleSettings(Settings):
    """RecBole's other settings, and those of its models, are tagged like the class."""

    stage = Effect.TRAINING

    use_gpu: Annotated[bool, Effect.MACHINE]
    gpu_id: Annotated[int | str, Effect.NO_FIGURE]
    worker: Annotated[int, Effect.NO_FIGURE] = Field(ge=0)
    log_wandb: Annotated[bool, Effect.NO_FIGURE]
    wandb_project: Annotated[str, Effect.NO_FIGURE]
    checkpoint_dir: _Unused
    save_dataset: _Unused
    dataset_save_path: _Unused
    save_dataloaders: _Unused
    dataloaders_save_path: _Unused
    eval_batch_size: _Unused
    metric_decimal_place: int = Field(ge=0, le=16)
    valid_metric_bigger: _Unused
    loss_decimal_place: _Unused
    state: _Unused
    epochs: PositiveInt
    train_batch_size: PositiveInt
    learner: str
    learning_rate: float = Field(gt=0)
    weight_decay: NonNegativeFloat
    train_neg_sample_args: _Sampling | None
    eval_step: int = Field(ge=0)
    stopping_step: int = Field(ge=0)
    clip_grad_norm: _Clipping | None
    eval_args: _EvalArgs
    repeatable: bool
    metrics: Annotated[Names, Effect.RANKING] = Field(min_length=1)
    topk: Annotated[list[Annotated[int, Field(ge=1, le=10_000)]], BeforeValidator(_as_list), Effect.RANKING] = Field(
        min_length=1
    )
    tail_ratio: Annotated[float | None, Effect.RANKING] = Field(gt=0)
    valid_metric: str
    field_separator: Annotated[str, Effect.SOURCE] = Field(min_length=1, max_length=1)
    encoding: Annotated[str | None, Effect.SOURCE]
    load_col: dict[str, list[str] | Literal["*"]] | None
    unload_col: dict[str, list[str]] | None
    unused_col: dict[str, list[str]] | None
    threshold: dict[str, float] | None
    rm_dup_inter: Literal["first", "last"] | bool | None
    RATING_FIELD: str | None
    TIME_FIELD: str | None
    val_interval: dict[str, Interval | list[str | int]] | None
    user_inter_num_interval: Interval | None
    item_inter_num_interval: Interval | None
    benchmark_filename: Annotated[Names, Field(min_length=3, max_length=3)] | None

    @model_validator(mode="after")
    def _known_names(self) -> Self:
        if self.learner.lower() not in _LEARNERS:
            raise unknown_name("learner", self.learner, _LEARNERS)
        if self.rm_dup_inter is True:
            raise ValueError("rm_dup_inter takes first, last, False or nothing")
        metrics = ranking_metrics()
        for name in self.metrics:
            if name.lower() not in metrics:
                raise unknown_name("metric", name, [metric.__name__ for metric in metrics.values()])
        choices = [f"{name}@{k}" for name in self.ranking_metrics() for k in self.topk]
        if self.valid_metric.lower() not in map(str.lower, choices):
            raise unknown_name("valid_metric", self.valid_metric, choices)
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError as error:
            raise ValueError(str(error)) from error
        return self

    def ranking_metrics(self) -> list[str]:
        """Without the audit's own metrics, which every run has anyway."""
        return [name for name in self.metrics if ranking_metrics()[name.lower()] not in METRICS]


def model_settings_classes(model: str) -> list[type[Settings]]:
    if is_context_aware(find_model(model)):
        return [RecBoleSettings, FeatureSettings]
    return [RecBoleSettings, *([ProtoMFSettings] if "ProtoMF" in lineage(model) else [])]


def unread_by(model: str) -> set[str]:
    """RecBole's settings that are for other kinds of model. They do nothing in stock RecBole either."""
    kind = find_model(model)
    unread = {key for key in recbole_defaults(model) if re.search(_OF_KNOWLEDGE_GRAPHS, key, re.IGNORECASE)}
    unread |= {"POSITION_FIELD", "double_tower", "require_pow"}
    unread |= set() if is_sequential(kind) else _OF_SEQUENCES
    unread |= set() if is_context_aware(kind) else {"numerical_features"}
    return unread - set(settings_read_by(model))


def check_like_default(key: str, value: Any, default: Any) -> Any:
    """For a setting that has no declared type: it must be of its default's kind, and in a sane range."""
    if isinstance(value, str) and (default is None or isinstance(default, bool)):
        value = _SWITCHES.get(value.lower(), value)
    is_switched_off = value is None and (isinstance(default, bool | list | dict) or key.endswith("_interval"))
    if default is None or is_switched_off:
        return value
    if isinstance(default, bool) or isinstance(value, bool):
        fits, kind = isinstance(default, bool) == isinstance(value, bool), type(default).__name__
    elif isinstance(default, int | float):
        is_count = isinstance(default, int) and re.search(_SIZE_NAMES, key) is not None
        least, most = (min(default, 1), 2**31) if is_count else (0, 1 if "dropout" in key else 1e30)
        fits = isinstance(value, int if is_count else int | float) and least <= value <= most
        kind = f"a whole number of at least {least}" if is_count else f"a number from 0{' to 1' if most == 1 else ''}"
    elif isinstance(default, list):
        fits, kind = isinstance(value, list), "a list"
        for entry in value if fits and default else ():
            check_like_default(key, entry, default[0])
    else:
        fits, kind = isinstance(value, Mapping if isinstance(default, dict) else str), "of the same kind"
    if not fits:
        raise UserError(f"Setting {key}={value!r}: it must be {kind}, like its default, {default!r}.")
    return value
