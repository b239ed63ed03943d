"""Finding, making, saving and restoring RecBole's general, sequential and context-aware recommenders."""

import functools
import inspect
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

import psutil
import torch
from recbole.data.transform import construct_transform
from recbole.model import context_aware_recommender, general_recommender
from recbole.model.abstract_recommender import ContextRecommender, GeneralRecommender, SequentialRecommender
from recbole.utils import init_seed
from torch import Tensor

from recbole_fairness.errors import UserError, unknown_name
from recbole_fairness.own_code import code_behind
from recbole_fairness.plugin.compat import import_sequential_models
from recbole_fairness.process import undisturbed

_EXTRA = "extra/"
_TRAINING_STATE = ("update", "update_count", "update_count_vae", "Lt_history", "Lt_count")
"""What the autoencoders and the diffusion models keep outside their `state_dict`."""
_NO_PRETRAINING = {
    "use_pretrain": False,
    "pretrain_path": None,
    "train_method": "no_pretrain",
    "train_stage": "actor_pretrain",
}
UNSUPPORTED = {
    **dict.fromkeys(["FDSA", "GRU4RecF", "SASRecF", "S3Rec"], "it reads features of the items"),
    **dict.fromkeys(["GRU4RecKG", "KSR"], "it reads a knowledge graph"),
    **dict.fromkeys(["DIN", "DIEN"], "it predicts clicks from features, and ranks no catalogue"),
}
# Models that hold dense items x items matrices, and the bytes that a cell takes at their peak.
_BYTES_PER_ITEM_PAIR = {"EASE": 32, "ADMMSLIM": 64}


def _models_in(family: ModuleType, kind: type) -> dict[str, type]:
    return {name: cls for name, cls in vars(family).items() if inspect.isclass(cls) and issubclass(cls, kind)}


def general_models() -> dict[str, type]:
    return _models_in(general_recommender, GeneralRecommender)


def sequential_models() -> dict[str, type]:
    return _models_in(import_sequential_models(), SequentialRecommender)


def context_aware_models() -> dict[str, type]:
    return _models_in(context_aware_recommender, ContextRecommender)


def is_context_aware(model: type) -> bool:
    return issubclass(model, ContextRecommender)


def is_sequential(model: type) -> bool:
    return issubclass(model, SequentialRecommender)


def make_findable(name: str, model: type) -> None:
    """RecBole finds a model by the spec of a module that has its name in lower case."""
    path = f"{general_recommender.__name__}.{name.lower()}"
    module = sys.modules.setdefault(path, ModuleType(path))
    module.__spec__ = module.__spec__ or ModuleSpec(path, None)
    setattr(module, name, model)


def register_model(model: type) -> None:
    make_findable(model.__name__, model)
    setattr(general_recommender, model.__name__, model)


def find_model(name: str) -> type:
    models = context_aware_models() | general_models()
    if name in models:
        return models[name]
    if name in UNSUPPORTED:
        raise UserError(f"{name} is not supported: {UNSUPPORTED[name]}. See: recbole-fair models")
    if name in (models := models | sequential_models()):
        return models[name]
    families = Path(general_recommender.__file__).parents[1].glob("*_recommender/*.py")
    if any(path.stem == name.lower() for path in families) and name.lower() not in map(str.lower, models):
        raise UserError(f"{name} is no general, sequential or context-aware recommender. See: recbole-fair models")
    raise UserError(
        f"{unknown_name('model', name, sorted(models), show_all=False)} See 'recbole-fair models'; "
        "your own model needs register_backbone first."
    )


def is_supported(model: type) -> bool:
    """Whether a run would find this very class by its name."""
    family = sequential_models() if is_sequential(model) else context_aware_models() | general_models()
    return family.get(model.__name__) is model and model.__name__ not in UNSUPPORTED


def trains_on_labels(values: Mapping[str, Any]) -> bool:
    """Whether the model of these settings says so or, being the user's own, is given columns of the users' table."""
    model = find_model(values["model"])
    is_given_columns = may_read_labels(values["model"]) and bool((values.get("load_col") or {}).get("user"))
    return bool(getattr(model, "trains_on_labels", is_given_columns and not is_context_aware(model)))


def may_read_labels(name: str) -> bool:
    """The user's own code may find them in any way, unless its class sets `trains_on_labels = False`."""
    model = find_model(name)
    return bool(getattr(model, "trains_on_labels", code_behind(model)))


def lineage(model: str) -> list[str]:
    """The names of the models that `model` extends, and last its own."""
    others = context_aware_models() | general_models()
    known = (sequential_models() if is_sequential(find_model(model)) else others).values()
    return [cls.__name__ for cls in reversed(find_model(model).__mro__) if cls in known]


def settings_read_by(model: str) -> list[str]:
    """Found in the source, as RecBole has no list of a model's settings, and users' models no YAML."""
    return settings_read_by_class(find_model(model))


@functools.cache
def settings_read_by_class(model: type) -> list[str]:
    names: list[str] = []
    for cls in model.__mro__:
        if hasattr(cls, "calculate_loss"):
            functions = [member for member in vars(cls).values() if inspect.isfunction(member)]
            try:
                source = "".join(map(inspect.getsource, functions))
            except OSError:  # typed into a prompt: any name among its constants may be a setting
                constants = [c for function in functions for c in function.__code__.co_consts]
                source = "".join(f"config['{constant}']" for constant in constants)
            names += re.findall(r"""config\[["']([\w-]+)["']\]""", source)
    return names


def check_memory(name: str, n_items: int) -> None:
    pair_bytes = max(_BYTES_PER_ITEM_PAIR.get(model, 0) for model in lineage(name))
    needed, free = pair_bytes * n_items**2, psutil.virtual_memory().available
    if needed > free:
        raise UserError(
            f"{name} needs about {needed / 1e9:,.0f} GB for {n_items:,} items, and {free / 1e9:,.0f} GB are "
            "free. Raise item_inter_num_interval to keep fewer items, or choose another model."
        )


def _comes_from_recbole(error: Exception, model: type) -> bool:
    """Whether the last frame that is no library's is RecBole's. If it is ours or the user's, the fault is in code."""
    packages = {"recbole", "recbole_fairness", model.__module__.partition(".")[0]}
    frames = (
        frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in traceback.walk_tb(error.__traceback__)
    )
    return [package for package in frames if package in packages][-1] == "recbole"


@contextmanager
def explaining_refusals(config: Any) -> Iterator[None]:
    """RecBole's models check their settings and import their extras only as they go."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        explanation = _explanation_of(error, config)
        if explanation is None:
            raise
        raise UserError(explanation) from error


def _explanation_of(error: Exception, config: Any) -> str | None:
    """None for an error that is not the user's."""
    name, message = config["model"], str(error)
    if isinstance(error, ImportError):
        return f"{name} needs a package that is not installed: {error}"
    if isinstance(error, ValueError | AssertionError | NotImplementedError | FileNotFoundError):
        is_refusal = _comes_from_recbole(error, config.model_class)
        return f"{name} cannot run with these settings on this data: {error!r}" if is_refusal else None
    is_about_gradients = "does not support dense gradients" in message or "does not support sparse" in message
    if isinstance(error, RuntimeError) and is_about_gradients:
        return f"--learner={config['learner']} cannot train {name}: {error}. Use --learner=adam."
    if isinstance(error, TypeError) and "NoneType" in message:
        unset = sorted({key for key in settings_read_by(name) if config[key] is None})
        return f"{name} reads settings that have no value: {', '.join(unset)}. It raised {error!r}" if unset else None
    return None


def make_model(config: Any, train: Any) -> Any:
    construct_transform(config)  # it adds its fields' names, which BERT4Rec and SHAN read; a loader has its own copy
    with explaining_refusals(config):
        return config.model_class(config, train).to(config["device"])


@undisturbed()
def rebuild_model(config: Any, train: Any, tensors: dict[str, Tensor]) -> Any:
    """The stored model, frozen. Pretrained files are not opened: they are pickles, and the weights are here."""
    for key, off in _NO_PRETRAINING.items():
        if key in config:
            config[key] = off
    init_seed(config["seed"], config["reproducibility"])  # some constructors draw what the model keeps
    model = make_model(config, train)
    restore_model(model, tensors, config["device"])
    return model.requires_grad_(False).eval()


def model_tensors(model: Any) -> dict[str, Tensor]:
    """A copy of the model's state.

    Counters such as MultiVAE's annealing step are included. Arrays outside torch, such as EASE's
    matrix, are not: the model's constructor computes them from the histories whenever it is made.
    """
    tensors = dict(model.state_dict())
    for name in (*getattr(model, "other_parameter_name", ()), *_TRAINING_STATE):
        value = getattr(model, name, None)
        if isinstance(value, Tensor | int) and not name.startswith("restore_"):
            tensors[_EXTRA + name] = torch.as_tensor(value)
    return {name: value.detach().to("cpu", copy=True).contiguous() for name, value in tensors.items()}


def restore_model(model: Any, tensors: dict[str, Tensor], device: torch.device) -> None:
    model.load_state_dict({name: value for name, value in tensors.items() if not name.startswith(_EXTRA)})
    for name in getattr(model, "other_parameter_name", ()):
        if name.startswith("restore_"):  # a graph model's cache of embeddings that it no longer has
            setattr(model, name, None)
    for key, value in tensors.items():
        if (name := key.removeprefix(_EXTRA)) != key:
            setattr(model, name, int(value) if isinstance(getattr(model, name), int) else value.to(device, copy=True))
