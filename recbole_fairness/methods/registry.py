"""The debiasers by name."""

import inspect
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from recbole_fairness.errors import UserError, unknown_name
from recbole_fairness.methods.base import Debiaser, Target
from recbole_fairness.methods.blind import (
    AdvOmega,
    AdvOmegaSettings,
    Blind,
    BlindSettings,
    MmdOmega,
    MmdOmegaSettings,
)
from recbole_fairness.methods.blind_lists import BlindLists, BlindListSettings
from recbole_fairness.methods.exposure import ExposureOffsets, ExposureSettings
from recbole_fairness.methods.item_exposure import ItemExposure, ItemExposureSettings
from recbole_fairness.methods.leace import ExactEraser, LinearEraser
from recbole_fairness.methods.mask import Mask
from recbole_fairness.methods.noise import Noise, NoiseSettings
from recbole_fairness.methods.omega import AdversarySettings, MmdSettings, ScalingWeights
from recbole_fairness.methods.pco import PcoSettings, ScoreNetwork
from recbole_fairness.methods.proxy_exposure import (
    ProxyExposure,
    ProxyExposureSettings,
    ProxyPco,
    ProxyPcoSettings,
)
from recbole_fairness.methods.tower import Tower, TowerSettings
from recbole_fairness.methods.unlearning import D2d, D2dSettings, Lego, LegoSettings, U2u, U2uSettings
from recbole_fairness.own_code import code_behind
from recbole_fairness.retired import is_retired, refuse_retired
from recbole_fairness.settings import Settings, shipped_defaults


@dataclass(frozen=True)
class Method:
    debiaser: type[Debiaser]
    settings: type[Settings]

    def source(self) -> str:
        """The code of a method from outside, which may change while the release does not."""
        return code_behind(self.debiaser)


_BUILT_IN = {
    "blind": Method(Blind, BlindSettings),
    "blind_lists": Method(BlindLists, BlindListSettings),
    "tower": Method(Tower, TowerSettings),
    "mask": Method(Mask, Settings),
    "adv": Method(AdvOmega, AdvOmegaSettings),
    "mmd": Method(MmdOmega, MmdOmegaSettings),
    "leace": Method(LinearEraser, Settings),
    "noise": Method(Noise, NoiseSettings),
    "d2d": Method(D2d, D2dSettings),
    "u2u": Method(U2u, U2uSettings),
    "lego": Method(Lego, LegoSettings),
    "exposure": Method(ProxyExposure, ProxyExposureSettings),
    "item_exposure": Method(ItemExposure, ItemExposureSettings),
    "pco": Method(ProxyPco, ProxyPcoSettings),
}
DEBIASERS = dict(_BUILT_IN)
PUBLISHED = {
    "adv": Method(ScalingWeights, AdversarySettings),
    "mmd": Method(ScalingWeights, MmdSettings),
    "leace": Method(ExactEraser, Settings),
    "exposure": Method(ExposureOffsets, ExposureSettings),
    "pco": Method(ScoreNetwork, PcoSettings),
}
"""What `as_published` puts in the place of these debiasers. Each works from the label, and not from a proxy of it."""


def register_debiaser(name: str, debiaser: type[Debiaser], settings: type[Settings] = Settings) -> None:
    """Make a debiaser available as `--debias=NAME`, with chains, saving, serving, grids and the audit.

    Args:
        name: Lower-case letters, digits and `_`. Registering your own name again replaces it.
        debiaser: A dataclass that subclasses `Debiaser`, and defines `fit` and `__call__`.
        settings: A subclass of `Settings`. Its fields become flags, and need defaults.

    Raises:
        UserError: If an argument is not as described, or the name or a setting is already taken.
    """
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name) or name in ("none", *_BUILT_IN) or is_retired(name):
        raise UserError(f"'{name}' cannot name a debiaser: use a new name of lower-case letters, digits and '_'.")
    if not (inspect.isclass(debiaser) and issubclass(debiaser, Debiaser) and "__dataclass_fields__" in vars(debiaser)):
        raise UserError(f"{debiaser!r} must subclass Debiaser, and be a @dataclass(frozen=True).")
    if not (inspect.isclass(settings) and issubclass(settings, Settings)):
        raise UserError(f"{settings!r} is no subclass of Settings.")
    _check_own(name, debiaser, settings)
    DEBIASERS[name] = Method(debiaser, settings)


def _check_own(name: str, debiaser: type[Debiaser], settings: type[Settings]) -> None:
    if debiaser.acts_on not in (Target.VECTORS, Target.SCORES):
        raise UserError(f"{debiaser!r} must act on 'vectors' or on 'scores'.")
    taken = shipped_defaults().keys() | settings_of(DEBIASERS.keys() - {name})
    for key, declared in settings.model_fields.items():
        if key in taken or is_retired(key) or declared.is_required():
            raise UserError(f"The setting '{key}' needs a default, and a name of its own such as {name}_{key}.")


def find_method(name: str, as_published: bool = False) -> Method:
    refuse_retired([name])
    if name not in DEBIASERS:
        raise UserError(f"{unknown_name('debiaser', name, DEBIASERS)} Your own needs register_debiaser first.")
    return PUBLISHED[name] if as_published and name in PUBLISHED else DEBIASERS[name]


def check_order(chain: Sequence[str]) -> None:
    if "tower" in chain[1:]:
        raise UserError("In a chain, tower comes first")
    kinds = [Target(find_method(name).debiaser.acts_on) for name in chain]
    if kinds != sorted(kinds, key=list(Target).index):
        raise UserError("In a chain, mask comes first, and the debiasers of vectors must come before those of scores")


def chain_of(names: Sequence[str]) -> list[str]:
    """`item_exposure` goes ahead of a stage that must come last, whichever is named first."""
    if len(names) > 1 and names[-1] == "item_exposure" and names[-2] == "blind_lists":
        return [*names[:-2], names[-1], names[-2]]
    return [] if list(names) == ["none"] else list(names)


def all_methods() -> list[Method]:
    """In both forms, where there are two."""
    return [*DEBIASERS.values(), *PUBLISHED.values()]


def settings_of(names: Iterable[str], as_published: bool = False) -> set[str]:
    """The settings that these debiasers read."""
    keys = set()
    for name in names:
        keys |= {"debias_strength", "label_share", *find_method(name, as_published).settings.model_fields}
        keys |= {"as_published"} if name in PUBLISHED else set()
    return keys


def all_settings() -> set[str]:
    """The settings that some debiaser reads, in some form."""
    return settings_of(DEBIASERS) | settings_of(PUBLISHED, as_published=True)


def only_published(names: Iterable[str]) -> set[str]:
    """The settings that these debiasers read only in their published form."""
    with_two_forms = [name for name in names if name in PUBLISHED]
    return settings_of(with_two_forms, as_published=True) - settings_of(with_two_forms)


def declared_defaults() -> dict[str, Any]:
    """The defaults that stand in the settings classes of methods from outside."""
    outside = (method.settings() for name, method in DEBIASERS.items() if name not in _BUILT_IN)
    return {key: value for settings in outside for key, value in settings.model_dump(mode="json").items()}
