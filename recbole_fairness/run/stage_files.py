"""The fitted debiasers of a run folder: a file for each stage of each fit."""

from dataclasses import dataclass
from pathlib import Path

import torch

from recbole_fairness.audit.results import Fit
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.data.source import Source
from recbole_fairness.fix.chain import Chain
from recbole_fairness.fix.fitting import Purpose, Slot, segments_of
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.variants import variants_of
from recbole_fairness.methods.base import Debiaser
from recbole_fairness.run.folder import RunFolder
from recbole_fairness.tensors import read_tensors, write_tensors


@dataclass(frozen=True, kw_only=True)
class StageFiles:
    folder: RunFolder
    options: Options
    device: torch.device

    def _path(self, slot: Slot) -> Path:
        """Numbered, since an attribute's name may not be a valid file name."""
        variant = variants_of(self.options).index(slot.hidden)
        stage = list(self.options.chain).index(slot.name)
        ending = "" if slot.purpose is Purpose.SERVING else f"-held-out{slot.purpose.value}"
        return self.folder.path / "debiasers" / f"variant{variant}-stage{stage}{ending}.safetensors"

    def has(self, slot: Slot) -> bool:
        return self._path(slot).exists()

    def read(self, slot: Slot) -> tuple[Debiaser, Fit]:
        tensors, facts = read_tensors(self._path(slot))
        on_device = {name: tensor.to(self.device) for name, tensor in tensors.items()}
        return self.options.restore(slot.name, on_device), Fit(**facts)

    def write(self, slot: Slot, stage: Debiaser, fit: Fit) -> None:
        write_tensors(self._path(slot), stage.tensors(), fit.as_json() | {"curve": fit.curve, "seconds": fit.seconds})

    def state_file(self, slot: Slot) -> Path:
        return self.folder.state_file(self._path(slot))

    def served_chain(self, source: Source, hidden: Hidden) -> Chain:
        slots = [Slot(hidden=hidden, name=name, purpose=Purpose.SERVING) for name in self.options.chain]
        return Chain(
            hidden=hidden,
            table=segments_of(source, hidden).table,
            stages={slot.name: self.read(slot)[0] for slot in slots},
            strength=self.options.debias_strength,
        )
