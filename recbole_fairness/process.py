"""The state of the whole process: random generators, threads and matrix products. Each is put back afterwards."""

import functools
import platform
import random
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import ThreadpoolController, threadpool_limits

_TRIAL_SIZE = 256
_LINUX_PROCESSORS = Path("/proc/cpuinfo")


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


def random_states(device: torch.device) -> list[object]:
    """A value that changes whenever a global generator is drawn from."""
    of_torch = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
    _, words, place, *_ = np.random.get_state()
    return [random.getstate(), np.asarray(words).tobytes(), place, *(state.numpy().tobytes() for state in of_torch)]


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
def limited_threads(count: int | None) -> Iterator[None]:
    """For torch and the matrix libraries alike. None leaves them as they are."""
    with torch_threads(count or torch.get_num_threads()), threadpool_limits(count):
        yield


def quick_products() -> AbstractContextManager[None]:
    """On AMD's processors, oneDNN multiplies up to twice as fast as torch's usual library. On Intel's it is slower.

    torch hands it a product only if that may be rounded to bfloat16. So it is used where it does not round.
    """
    return _by_onednn() if _is_amd() and _onednn_is_exact() else nullcontext()


@functools.cache
def _is_amd() -> bool:
    return "AMD" in processor_name()


@contextmanager
def _by_onednn() -> Iterator[None]:
    products = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = products.fp32_precision
    products.fp32_precision = "bf16"
    try:
        yield
    finally:
        products.fp32_precision = before


@functools.cache
def _onednn_is_exact() -> bool:
    if not hasattr(torch.backends.mkldnn, "matmul"):  # before torch 2.9
        return False
    fine = torch.full((_TRIAL_SIZE, _TRIAL_SIZE), 1 + 2**-16)  # bfloat16 would make 1 of it
    with _by_onednn():
        return torch.equal(fine @ torch.eye(_TRIAL_SIZE), fine)


def processor_name() -> str:
    """On Linux, Python knows only the architecture."""
    listed = _LINUX_PROCESSORS.read_text("utf-8") if _LINUX_PROCESSORS.is_file() else ""
    name = re.search(r"^model name\s*: (.+)$", listed, re.MULTILINE)
    return name[1] if name else platform.processor() or platform.machine()
