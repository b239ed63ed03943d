"""The state of the whole process: random generators and threads. Each is put back afterwards."""

import functools
import os
import random
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

_SHAPES_KEPT = "24"  # oneDNN and torch would keep the code for a thousand shapes of product, at nearly 1 MB each


@contextmanager
def own_randomness() -> Iterator[None]:
    """RecBole seeds every global generator, and sets cuDNN's flags with them."""
    cudnn, states = torch.backends.cudnn, (random.getstate(), np.random.get_state())
    flags = cudnn.benchmark, cudnn.deterministic
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized())):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        cudnn.benchmark, cudnn.deterministic = flags


@contextmanager
def undisturbed() -> Iterator[None]:
    """For all work with RecBole, whose use of pandas and torch also raises warnings that a user cannot act on."""
    with own_randomness(), warnings.catch_warnings():
        for category in (FutureWarning, UserWarning):
            warnings.filterwarnings("ignore", category=category, module=r"recbole\.")
        yield


def generator_states(device: torch.device) -> dict[str, Tensor]:
    """Of Python's, NumPy's and torch's global generators."""
    _, words, *position = np.random.get_state()
    states = {
        "python": torch.from_numpy(np.array(random.getstate()[1])),
        "numpy": torch.from_numpy(np.concatenate([words, position], dtype=np.float64)),
        "torch": torch.get_rng_state(),
    }
    return states | ({"cuda": torch.cuda.get_rng_state(device)} if device.type == "cuda" else {})


def restore_generators(states: Mapping[str, Tensor], device: torch.device) -> None:
    *words, position, has_normal, normal = states["numpy"].tolist()
    random.setstate((random.getstate()[0], tuple(states["python"].tolist()), None))
    np.random.set_state(("MT19937", np.array(words, np.uint32), int(position), int(has_normal), normal))
    torch.set_rng_state(states["torch"].cpu())
    if device.type == "cuda" and "cuda" in states:
        torch.cuda.set_rng_state(states["cuda"].cpu(), device)


def seed_generators(seed: int, device: torch.device) -> None:
    """torch.manual_seed takes milliseconds, to note the call for each kind of device that is not in use."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed_all(seed)


@functools.lru_cache(1)
def _thread_pools(modules: int) -> ThreadpoolController:
    """Finding the pools takes longer than a small attack. Only an import can add one."""
    return ThreadpoolController()


def one_thread() -> AbstractContextManager[object]:
    return _thread_pools(len(sys.modules)).limit(limits=1)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def quick_products() -> Iterator[None]:
    """On AMD's recent processors, oneDNN multiplies twice as fast as torch's usual library.

    torch hands it a product only if that may be rounded to bfloat16, which oneDNN does only where there is AMX.
    """
    # Older versions of torch do not tell.
    capabilities = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    if not capabilities.get("avx512_bf16") or capabilities["amx_bf16"]:
        yield
        return
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, _SHAPES_KEPT)
    products = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, products.fp32_precision = products.fp32_precision, "bf16"
    try:
        yield
    finally:
        products.fp32_precision = before


@contextmanager
def limited_threads(count: int | None) -> Iterator[None]:
    """For torch and the matrix libraries alike. None leaves them as they are."""
    with torch_threads(count or torch.get_num_threads()), _thread_pools(len(sys.modules)).limit(limits=count):
        yield


@contextmanager
def repeatable_torch(threads: int | None, deterministic: bool) -> Iterator[None]:
    """Without deterministic algorithms, torch adds gradients up in any order, on a CPU too."""
    before = torch.get_deterministic_debug_mode()
    filling = torch.utils.deterministic.fill_uninitialized_memory  # type: ignore[attr-defined]
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.set_deterministic_debug_mode("warn" if deterministic else "default")
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        with limited_threads(threads):
            yield
    finally:
        torch.set_deterministic_debug_mode(before)
        torch.utils.deterministic.fill_uninitialized_memory = filling  # type: ignore[attr-defined]


@contextmanager
def usual_torch() -> Iterator[None]:
    """With gradients and in single precision, whatever the caller has switched to for their own model."""
    kind = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            yield
    finally:
        torch.set_default_dtype(kind)
