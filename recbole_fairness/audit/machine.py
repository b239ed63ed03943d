"""What a figure was measured with."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path

import torch

from recbole_fairness import __version__
from recbole_fairness.settings import Record

_PACKAGES = ("torch", "numpy", "scipy", "pandas", "scikit-learn", "lightgbm")
_LINUX_PROCESSORS = Path("/proc/cpuinfo")


class Machine(Record):
    processor: str
    cores: int
    threads: int
    gpu: str | None
    system: str

    @classmethod
    def here(cls, device: torch.device) -> "Machine":
        return cls(
            processor=_processor_name(),
            cores=os.cpu_count() or 1,
            threads=torch.get_num_threads(),
            gpu=torch.cuda.get_device_name(device) if device.type == "cuda" else None,
            system=f"{platform.system()} {platform.machine()}",
        )


def versions() -> dict[str, str]:
    of_packages = {name: metadata.version(name) for name in _PACKAGES}
    return {"recbole-fairness": __version__, "python": platform.python_version(), **of_packages}


def _processor_name() -> str:
    """On Linux, Python knows only the architecture."""
    listed = _LINUX_PROCESSORS.read_text("utf-8") if _LINUX_PROCESSORS.is_file() else ""
    name = re.search(r"^model name\s*: (.+)$", listed, re.MULTILINE)
    return name[1] if name else platform.processor() or platform.machine()
