"""Reading the tensors of a RecBole checkpoint without running any of its code.

torch's own `weights_only` cannot: it knows neither the `Config` nor the pickle protocol that RecBole writes.
"""

import pickle
from types import SimpleNamespace
from typing import Any

import torch

_MAKERS_OF_TENSORS = {
    ("collections", "OrderedDict"),
    ("torch._utils", "_rebuild_tensor_v2"),
    ("torch._utils", "_rebuild_parameter"),
}


class _Inert(dict[Any, Any]):
    """Stands for any other class or function, and takes whatever it is given."""

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__()

    def __setstate__(self, _: Any) -> None:
        pass


class _OnlyTensors(pickle.Unpickler):  # noqa: S301 (it is the restricted one)
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(module, name) if (module, name) in _MAKERS_OF_TENSORS else _Inert


def load_tensors(file: Any, map_location: Any = None) -> Any:
    """They come on the CPU, and the model copies them to its device."""
    careful = SimpleNamespace(
        __name__=__name__, Unpickler=_OnlyTensors, load=lambda stream, **options: _OnlyTensors(stream, **options).load()
    )
    return torch.load(file, "cpu", pickle_module=careful, weights_only=False)
