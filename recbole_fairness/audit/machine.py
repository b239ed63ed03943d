"""What a figure was measured with."""

import os
import platform
from importlib import metadata

import torch

from recbole_fairness import __version__
from recbole_fairness.process import processor_name
from recbole_fairness.settings import Record

_PACKAGES = ("torch", "numpy", "scipy", "pandas", "scikit-learn", "lightgbm")


class Machine(Record):
    processor: str
    cores: int
    threads: int
    gpu: str | None
    system: str

    @classmethod
    def here(cls, device: torch.device) -> "Machine":
        return cls(
            processor=processor_name(),
            cores=os.cpu_count() or 1,
            threads=torch.get_num_threads(),
            gpu=torch.cuda.get_device_name(device) if device.type == "cuda" else None,
            system=f"{platform.system()} {platform.machine()}",
        )


def versions() -> dict[str, str]:
    of_packages = {name: metadata.version(name) for name in _PACKAGES}
    return {"recbole-fairness": __version__, "python": platform.python_version(), **of_packages}
