"""The audit's settings. Serving reads them, so they stand apart from the attackers, which are slow to import."""

from pydantic import Field, field_validator

from recbole_fairness.audit.own import code_of
from recbole_fairness.settings import Effect, Names, Settings

_ENOUGH_IN_USE = ("linear", "lda", "mlp")
_LEAST_REFITS = 19


class AttackSettings(Settings):
    stage = Effect.AUDIT

    attackers: Names = Field(min_length=1)
    """The attackers to run. The headline is the strongest of them."""
    attack_folds: int = Field(ge=2, le=20)
    """Cross-validation folds. More folds give each attacker more users to learn from."""
    few_labels: bool = False
    """Whether to try, too, an attacker who knows only a tenth of the labels."""
    floor_refits: int = Field(ge=0, le=10_000)
    """Repeats of each whole attack on shuffled labels, for an exact floor. 0 estimates it, at no cost."""

    @field_validator("floor_refits")
    @classmethod
    def _enough(cls, count: int) -> int:
        if 0 < count < _LEAST_REFITS:
            raise ValueError(f"a 95th percentile needs at least {_LEAST_REFITS}")
        return count


class InUseSettings(AttackSettings):
    in_use: bool
    """Whether to attack what is hidden as it is used: with known items, a deep list and a second release."""
    in_use_attackers: Names | None = Field(min_length=1)
    """Those that are given known items. Empty: whichever of `linear`, `lda` and `mlp` are among `attackers`."""

    measures: Names
    """Your own measures to take, by the names that `register_measure` gave them."""

    def own_code(self) -> list[str]:
        return code_of([*self.attackers, *(self.in_use_attackers or ())], self.measures)

    def attacks_in_use(self) -> AttackSettings:
        usual = [name for name in self.attackers if name in _ENOUGH_IN_USE]
        attackers = self.in_use_attackers or usual or self.attackers
        return AttackSettings.pick(dict(self) | {"attackers": attackers})


class ProbeSettings(Settings):
    stage = Effect.AUDIT

    probe_epochs: int = Field(ge=0)
    """Passes of the published probe over the training interactions; 0 leaves the probe out."""
    probe_floor: bool
    """Whether to train the probe on shuffled labels too, which shows what it reads where there is nothing to find."""
    probe_batch_size: int = Field(ge=1)
    """Interactions in one step of the probe."""
    probe_hidden_size: int = Field(ge=1, le=65_536)
    """Units in the probe's hidden layer."""
    probe_learning_rate: float = Field(gt=0)
    """The probe's AdamW learning rate; it decays along a cosine."""
    probe_weight_decay: float = Field(ge=0)
    """The probe's AdamW weight decay."""


class AuditSettings(ProbeSettings, InUseSettings):
    list_length: int = Field(ge=1, le=1000)
    """The k of the top-k lists that the list attackers see and the top-k gap is taken over."""
    chunk_cells: int = Field(ge=1)
    """The most users x items scores held at once. It bounds memory."""
