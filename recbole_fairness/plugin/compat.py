"""Every workaround for RecBole 1.2.0 and 1.2.1 under current libraries, each with its cause."""

import builtins
import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import recbole
import torch
from scipy import sparse

from recbole_fairness.plugin.pretrained import load_tensors
from recbole_fairness.process import undisturbed


def repair_recbole() -> None:
    _restore_numpy_aliases()
    _restore_dok_update()
    _import_without_optional_packages()
    _let_recbole_read_its_checkpoints()
    _collect_plain_numbers()
    _give_hyperopt_a_generator()
    _switch_off_ngcf_dropout_at_evaluation()


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


class _NoTensorboard:
    def __getattr__(self, name: str) -> Any:
        return lambda *args, **kwargs: None


@contextmanager
def no_stray_folders(tensorboard: object = None) -> Iterator[None]:
    """Making a trainer creates `log_tensorboard/` and `saved/` in the working directory. Here it gets this writer."""
    module = importlib.import_module("recbole.trainer.trainer")
    writer = tensorboard or _NoTensorboard()
    with replaced(module, "get_tensorboard", lambda _: writer), replaced(module, "ensure_dir", str):
        yield


def _restore_numpy_aliases() -> None:
    """`Config` copies `np.float_` and friends, which NumPy 2 removed; later code needs the copies.

    The context-aware models also use `np.long`, which NumPy 1.26 lacks.
    """
    from recbole.config import Config

    def set_aliases(_: Config) -> None:
        aliases = {
            "bool": np.bool_,
            "int": np.int_,
            "long": np.int64,
            "float": np.float64,
            "object": np.object_,
            "str": np.str_,
        }
        for name, kind in aliases.items():
            vars(np).setdefault(name, kind)

    Config.compatibility_settings = set_aliases
    # A reloaded checkpoint brings its Config without running that method.
    set_aliases(None)


def _let_recbole_read_its_checkpoints() -> None:
    """Checkpoints pickle the `Config`, which torch now refuses; and a GPU's do not open on a CPU.

    RecBole's own modules get a copy of `torch` with another `load`, so the real one stays safe for all other code.
    A model's pretrained file may be named by settings that came from elsewhere, so models get only its tensors.
    """
    import recbole.trainer
    from recbole.model.abstract_recommender import AbstractRecommender

    own_torch, for_models = ModuleType("torch"), ModuleType("torch")
    vars(own_torch).update(vars(torch), load=load_checkpoint)
    vars(for_models).update(vars(torch), load=load_tensors)

    def hand_to(name: str) -> None:
        if name.startswith("recbole.") and getattr(sys.modules[name], "torch", None) is torch:
            vars(sys.modules[name])["torch"] = for_models if name.startswith("recbole.model") else own_torch

    for name in list(sys.modules):
        hand_to(name)
    AbstractRecommender.__init_subclass__ = classmethod(lambda model: hand_to(model.__module__))  # those imported later

    # This one imports torch inside its body, so it gets an import of its own.
    stock = recbole.quick_start.load_data_and_model
    own_import = {"__import__": lambda name, *rest: own_torch if name == "torch" else __import__(name, *rest)}
    loader = FunctionType(stock.__code__, stock.__globals__ | {"__builtins__": vars(builtins) | own_import})
    recbole.quick_start.load_data_and_model = recbole.quick_start.quick_start.load_data_and_model = loader


def load_checkpoint(file: Any, map_location: Any = None, **options: Any) -> Any:
    """Unpickle a RecBole checkpoint. That can run code, so it is only for files that the user names."""
    gpu = torch.cuda.is_available()
    options.setdefault("weights_only", False)
    checkpoint = torch.load(file, map_location if gpu else "cpu", **options)
    if not gpu and isinstance(checkpoint, dict) and hasattr(checkpoint.get("config"), "final_config_dict"):
        checkpoint["config"]["device"] = torch.device("cpu")
    return checkpoint


def _restore_dok_update() -> None:
    """LightGCN, NGCF and other graph models fill their adjacency with `dok_matrix._update`, now gone."""
    if not hasattr(sparse.dok_matrix, "_update"):
        sparse.dok_matrix._update = lambda matrix, entries: matrix._dict.update(entries)


class _OnFirstUse:
    """Stands for `module.name`, and imports it only when it is used."""

    def __init__(self, module: str, name: str) -> None:
        self._module, self._name = module, name

    def _real(self) -> Any:
        return getattr(__import__(self._module, fromlist=[self._name]), self._name)

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        return getattr(self._real(), attribute)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._real()(*args, **kwargs)


class _Tune(_OnFirstUse):
    def report(self, **figures: float) -> None:
        """`objective_function` always reports to ray, also under `HyperTuning`, which does not use it."""
        if "ray.tune" in sys.modules:
            self._real().report(**figures)


def _import_without_optional_packages() -> None:
    """Two modules import a package at the top that one function needs.

    `quick_start` imports ray, which is absent or cannot be imported beside NumPy 2. In 1.2.0,
    LDiffRec imports the undeclared kmeans_pytorch, and with that every model look-up fails.
    """
    for user, package, name, kind in (
        ("recbole.quick_start", "ray", "tune", _Tune),
        ("recbole.model.general_recommender", "kmeans_pytorch", "kmeans", _OnFirstUse),
    ):
        if package in sys.modules:
            continue
        stand_in = sys.modules[package] = ModuleType(package)
        setattr(stand_in, name, kind(package, name))
        try:
            importlib.import_module(user)
        finally:
            del sys.modules[package]


def _collect_plain_numbers() -> None:
    """1.2.1 calls `.cpu()` on everything collected, also on the counts that ItemCoverage needs."""
    from recbole.evaluator import Collector

    hand_over = Collector.get_data_struct

    def get_data_struct(collector: Collector) -> Any:
        entries = collector.data_struct._data_dict
        plain = {key: entries.pop(key) for key in list(entries) if not torch.is_tensor(entries[key])}
        struct = hand_over(collector)
        entries.update(plain)
        struct._data_dict.update(plain)
        return struct

    Collector.get_data_struct = get_data_struct


def _give_hyperopt_a_generator() -> None:
    """The exhaustive search of `HyperTuning` hands hyperopt a `RandomState`, and since 0.2.6 it needs a `Generator`."""
    from recbole.trainer import hyper_tuning

    own_numpy = ModuleType("numpy")
    vars(own_numpy).update(vars(np), random=SimpleNamespace(RandomState=np.random.default_rng))
    hyper_tuning.np = own_numpy


def _switch_off_ngcf_dropout_at_evaluation() -> None:
    """1.2.0 makes a new dropout layer, which is in training mode, in every forward pass."""
    if recbole.__version__ != "1.2.0":
        return
    from recbole.model.general_recommender import NGCF

    forward = NGCF.forward

    def forward_by_mode(model: NGCF) -> Any:
        with replaced(model, "message_dropout", model.message_dropout if model.training else 0.0):
            return forward(model)

    NGCF.forward = forward_by_mode


@functools.cache
def import_sequential_models() -> ModuleType:
    """Importing SINE switches on torch's slow anomaly mode for the whole process."""
    with torch.autograd.set_detect_anomaly(torch.is_anomaly_enabled()), undisturbed():
        return importlib.import_module("recbole.model.sequential_recommender")


class _Guarded(torch.Tensor):
    check: Callable[[int], None]

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **kwargs or {})
        check = getattr(args[0], "check", None) if args else None
        if check and func in (torch.topk, torch.Tensor.topk):
            check(result.indices.shape[-1])
        keeps_scores = func in (torch.Tensor.view, torch.Tensor.reshape, torch.Tensor.cpu, torch.Tensor.detach)
        return guarded(result, check) if check and keeps_scores else result


def guarded(scores: torch.Tensor, check: Callable[[int], None]) -> torch.Tensor:
    """`full_sort_topk` never tells the model how long its lists are. These scores tell `check` when it cuts them."""
    scores = scores.as_subclass(_Guarded)
    scores.check = check
    return scores
