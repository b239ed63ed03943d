"""The debiasers by name."""

import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from recbole_fairness.debias.base import Debiaser, Target
from recbole_fairness.debias.blind.exposure import (
    GuessedExposure,
    GuessedExposureSettings,
    GuessedPco,
    GuessedPcoSettings,
)
from recbole_fairness.debias.blind.lists import BlindLists, BlindListSettings
from recbole_fairness.debias.blind.vectors import (
    AdvOmega,
    AdvOmegaSettings,
    Blind,
    BlindSettings,
    MmdOmega,
    MmdOmegaSettings,
)
from recbole_fairness.debias.mask import Mask
from recbole_fairness.debias.scores.decoy_lists import DecoyLists, DecoyListSettings
from recbole_fairness.debias.scores.exposure import ExposureOffsets, ExposureSettings
from recbole_fairness.debias.scores.item_exposure import ItemExposure, ItemExposureSettings
from recbole_fairness.debias.scores.pco import PcoSettings, ScoreNetwork
from recbole_fairness.debias.vectors.d2d import D2d, D2dSettings
from recbole_fairness.debias.vectors.decoy import Decoy, DecoySettings
from recbole_fairness.debias.vectors.leace import ExactEraser, LinearEraser
from recbole_fairness.debias.vectors.lego import Lego, LegoSettings
from recbole_fairness.debias.vectors.noise import Noise, NoiseSettings
from recbole_fairness.debias.vectors.scaling import AdversarySettings, MmdSettings, ScalingWeights
from recbole_fairness.debias.vectors.transport import Transport, TransportSettings
from recbole_fairness.debias.vectors.u2u import U2u, U2uSettings
from recbole_fairness.support.errors import UserError, unknown_name
from recbole_fairness.support.own_code import code_behind
from recbole_fairness.support.settings import Settings, shipped_defaults, split_commas


@dataclass(frozen=True)
class Method:
    debiaser: type[Debiaser]
    settings: type[Settings]

    def source(self) -> str:
        """The code of a method from outside, which may change while the release does not."""
        return code_behind(self.debiaser)


DEBIASERS: dict[str, Method] = {}
PUBLISHED = {
    "adv": Method(ScalingWeights, AdversarySettings),
    "mmd": Method(ScalingWeights, MmdSettings),
    "leace": Method(ExactEraser, Settings),
    "exposure": Method(ExposureOffsets, ExposureSettings),
    "pco": Method(ScoreNetwork, PcoSettings),
}
"""What `as_published` puts in the place of these debiasers. Each works from the label, and not from a guess of it."""
EARLIER_RELEASES = {"as_published": True}
"""What stored settings mean where they do not say otherwise."""
OTHER_NAMES = {"noise_scale": "noise_spread", "blind_tolerance": "max_above_chance"}
"""Second names of debiasers' settings. A model that has a setting of such a name keeps it for itself."""


def register_debiaser(name: str, debiaser: type[Debiaser], settings: type[Settings] = Settings) -> None:
    """Make a debiaser available as `--debias=NAME`, with chains, saving, serving, grids and the audit.

    Args:
        name: Lower-case letters, digits and `_`. Registering your own name again replaces it.
        debiaser: A dataclass that subclasses `Debiaser`, and defines `fit` and `__call__`.
        settings: A subclass of `Settings`. Its fields become flags, and need defaults.

    Raises:
        UserError: If an argument is not as described, or the name or a setting is already taken.
    """
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name) or name == "none" or _is_taken(name):
        raise UserError(f"'{name}' cannot name a debiaser: use a new name of lower-case letters, digits and '_'.")
    if not (inspect.isclass(debiaser) and issubclass(debiaser, Debiaser) and "__dataclass_fields__" in vars(debiaser)):
        raise UserError(f"{debiaser!r} must subclass Debiaser, and be a @dataclass(frozen=True).")
    if not (inspect.isclass(settings) and issubclass(settings, Settings)):
        raise UserError(f"{settings!r} is no subclass of Settings.")
    if not _is_built_in(name, debiaser):
        _check_own(name, debiaser, settings)
    DEBIASERS[name] = Method(debiaser, settings)


def _is_built_in(name: str, debiaser: type[Debiaser]) -> bool:
    return name in _BUILT_IN and debiaser is _BUILT_IN[name][0]


def _is_taken(name: str) -> bool:
    """`mask` is younger than `register_debiaser`, so a program may have a method of its own by that name."""
    return name in _BUILT_IN and name in DEBIASERS and name != "mask"


def _check_own(name: str, debiaser: type[Debiaser], settings: type[Settings]) -> None:
    if debiaser.acts_on not in (Target.VECTORS, Target.SCORES):
        raise UserError(f"{debiaser!r} must act on 'vectors' or on 'scores'.")
    taken = shipped_defaults().keys() | OTHER_NAMES.keys() | settings_of(DEBIASERS.keys() - {name})
    for key, declared in settings.model_fields.items():
        if key in taken or declared.is_required():
            raise UserError(f"The setting '{key}' needs a default, and a name of its own such as {name}_{key}.")


def find_method(name: str, as_published: bool = False) -> Method:
    if name not in DEBIASERS:
        raise UserError(f"{unknown_name('debiaser', name, DEBIASERS)} Your own needs register_debiaser first.")
    return PUBLISHED[name] if as_published and name in PUBLISHED else DEBIASERS[name]


def check_order(chain: Iterable[str]) -> None:
    kinds = [Target(find_method(name).debiaser.acts_on) for name in chain]
    if kinds != sorted(kinds, key=list(Target).index):
        raise UserError("In a chain, mask comes first, and the debiasers of vectors must come before those of scores")


def chain_of(names: Sequence[str]) -> list[str]:
    """`item_exposure` goes ahead of a stage that must come last, whichever is named first."""
    if len(names) > 1 and names[-1] == "item_exposure" and names[-2] in ("decoy_lists", "blind_lists"):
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


def with_form(said: Mapping[str, Any]) -> dict[str, Any]:
    """What the user said, with `as_published` if they did not say it but set a key that only that form reads."""
    names = split_commas(said.get("debias"))
    chain = [name for name in PUBLISHED if isinstance(names, list | tuple) and name in names]
    only_published = settings_of(chain, as_published=True) - settings_of(chain)
    implied = {"as_published": True} if only_published & said.keys() else {}
    return implied | dict(said)


def declared_defaults() -> dict[str, Any]:
    """The defaults that stand in the settings classes of methods from outside."""
    outside = (method.settings() for name, method in DEBIASERS.items() if not _is_built_in(name, method.debiaser))
    return {key: value for settings in outside for key, value in settings.model_dump(mode="json").items()}


_BUILT_IN: dict[str, tuple[type[Debiaser], type[Settings]]] = {
    "blind": (Blind, BlindSettings),
    "blind_lists": (BlindLists, BlindListSettings),
    "mask": (Mask, Settings),
    "decoy": (Decoy, DecoySettings),
    "decoy_lists": (DecoyLists, DecoyListSettings),
    "adv": (AdvOmega, AdvOmegaSettings),
    "mmd": (MmdOmega, MmdOmegaSettings),
    "leace": (LinearEraser, Settings),
    "transport": (Transport, TransportSettings),
    "noise": (Noise, NoiseSettings),
    "d2d": (D2d, D2dSettings),
    "u2u": (U2u, U2uSettings),
    "lego": (Lego, LegoSettings),
    "exposure": (GuessedExposure, GuessedExposureSettings),
    "item_exposure": (ItemExposure, ItemExposureSettings),
    "pco": (GuessedPco, GuessedPcoSettings),
}
for _name, _classes in _BUILT_IN.items():
    register_debiaser(_name, *_classes)
