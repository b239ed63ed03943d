"""The folder of a fix, and that of an audit. docs/production.md describes the format."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field
from torch import Tensor

from recbole_fairness.audit.refusals import clear
from recbole_fairness.audit.results import Results
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.data.items import ItemGroups
from recbole_fairness.errors import UserError
from recbole_fairness.files import (
    MANIFEST,
    FolderKind,
    check_writable,
    finish_replacing,
    read_whole,
    whole_folder,
    write_json,
    write_text,
)
from recbole_fairness.fix.chain import Chain
from recbole_fairness.fix.decision import moves_by_label
from recbole_fairness.fix.drift import DriftDetector
from recbole_fairness.fix.fitted import FittedFix, FixFacts
from recbole_fairness.fix.known_users import KnownUsers
from recbole_fairness.fix.options import Options
from recbole_fairness.formats.upgrades import RETIRED_KEY, upgraded_fix, upgraded_results, with_stored_fields
from recbole_fairness.settings import Record
from recbole_fairness.tensors import prefixed, read_tensors, under, write_tensors
from recbole_fairness.yaml_files import SHIPPED, read_yaml

FIX_FORMAT = 4

FACTS, _TENSORS = "fix.json", "fix.safetensors"
_RESULTS, _REPORT = "results.json", "report.html"
_FIX = FolderKind(noun="fix", format=FIX_FORMAT, needed=(FACTS, _TENSORS), optional=(_RESULTS, _REPORT))
_AUDIT_FILES = {_RESULTS, _REPORT}
FIX_FILES = _AUDIT_FILES | {FACTS, _TENSORS, MANIFEST, RETIRED_KEY}

Page = Callable[[Results, Mapping[str, Any]], str]
"""From an audit and its settings to the text of `report.html`."""


class _Layout(Record):
    """What `fix.json` holds beside the facts."""

    settings: dict[str, Any]
    stages: list[str]
    unit_length: bool
    signature_depth: int
    item_group_names: list[str] | None
    awaits_clearing: bool = Field(False, exclude=True)
    """Whether it was stored before a missing audit in use was noted among the concerns."""


def check_audit_folder(path: Path, overwrite: bool) -> None:
    finish_replacing(path)
    _check_folder(path, overwrite, _AUDIT_FILES)


def check_fix_folder(path: Path, overwrite: bool, *, strict: bool, chain: Chain | None = None) -> None:
    """`chain` is that of the new fix, or None for one that is yet to be fitted."""
    finish_replacing(path)
    _check_folder(path, overwrite, FIX_FILES)
    try:
        earlier = _read_without_results(path).chain
    except UserError:  # there is none that could still be in use
        return
    if earlier.hides and earlier.serves_anyone and not (chain and chain.hash == earlier.hash):
        reason = (
            f"{path} holds a fix that reads no labels, and the outputs of two such fits together give the leak back. "
            "For a model that is retrained, use 'recbole-fair release'. Replace it only if none of its output has left."
        )
        clear([], [], [reason], strict=strict)


def _check_folder(path: Path, overwrite: bool, own_files: set[str]) -> None:
    """Only an earlier folder of the same kind is ever replaced, and only on request."""
    check_writable(path)
    names = {entry.name for entry in path.iterdir()} if path.exists() else set()
    if names - own_files:
        raise UserError(f"{path} holds other files, so it will not be replaced. Choose another folder.")
    if names and not overwrite:
        raise UserError(f"{path} exists. Choose another folder, or add --overwrite to replace it.")
    if Path.cwd() == path.resolve():
        raise UserError(f"{path} is the working directory. Choose a folder inside it.")


def write_audit(path: Path, results: Results, settings: Mapping[str, Any], overwrite: bool, page: Page) -> None:
    with whole_folder(path) as scratch:
        check_audit_folder(path, overwrite)
        _write_results(scratch, results, settings, page)


def _tensors_of(facts: FixFacts) -> dict[str, Tensor]:
    known = facts.known_users
    tensors = {"hashes": known.hashes, "signatures": known.signatures, ":known/shared": known.shared}
    tensors |= prefixed(":resemblance", vars(facts.drift) if facts.drift else {})
    if groups := facts.item_groups:
        tensors |= prefixed(":items", {"items": groups.items, "members": groups.members, "targets": groups.targets})
    return tensors


def write_fix(path: Path, fix: FittedFix, overwrite: bool, page: Page, *, strict: bool) -> None:
    with whole_folder(path, private=not fix.chain.serves_anyone) as scratch:
        check_fix_folder(path, overwrite, strict=strict, chain=fix.chain)
        fill_folder(scratch, fix, page)


def fill_folder(folder: Path, fix: FittedFix, page: Page) -> None:
    """With the fix's files, and a manifest of all that it then holds."""
    facts, (of_chain, about_chain) = fix.facts, fix.chain.stored()
    layout = _Layout(
        **about_chain,
        settings=fix.options.for_files(),
        signature_depth=facts.known_users.depth,
        item_group_names=list(facts.item_groups.groups) if facts.item_groups else None,
    )
    write_tensors(folder / _TENSORS, of_chain | _tensors_of(facts))
    write_json(folder / FACTS, facts.as_json() | layout.as_json())
    if fix.results:
        _write_results(folder, fix.results, layout.settings, page)
    _FIX.seal(folder, sorted(folder.iterdir()))


def _write_results(folder: Path, results: Results, settings: Mapping[str, Any], page: Page) -> None:
    write_json(folder / _RESULTS, results.as_json())
    write_text(folder / _REPORT, page(results, settings))


def read_fix(folder: Path) -> FittedFix:
    return read_whole(folder, lambda: replace(_read_without_results(folder), results=_read_results(folder)))


def _read_without_results(folder: Path) -> FittedFix:
    if not (folder / FACTS).is_file():
        raise UserError(f"{folder} is not a fix: it has no {FACTS}. Make one with 'fit', or with 'export RUN --fix'.")
    _FIX.check(folder)
    files = _FIX.read_json(folder, FACTS), read_tensors(folder / _TENSORS)[0]
    try:
        stored, tensors = upgraded_fix(*files)
        layout = _Layout.model_validate(stored)
        facts = FixFacts.model_validate(stored | _parts_in(tensors, layout, len(stored["item_ids"])))
    except (ValueError, KeyError) as error:
        raise _FIX.damaged(folder, f"{FACTS} cannot be read") from error
    options = Options.stored(read_yaml(SHIPPED / "properties" / "files.yaml") | layout.settings)
    about_chain = stored | {"stages": layout.stages or list(options.chain)}
    chain = Chain.restored(tensors, about_chain, Hidden.of(facts.labellings), options)
    if layout.awaits_clearing:
        facts.concerns += moves_by_label(chain, None)
    return FittedFix(options, chain, facts)


def _parts_in(tensors: dict[str, Tensor], layout: _Layout, n_items: int) -> dict[str, Any]:
    """The facts that are stored as tensors."""
    known = {"hashes": tensors["hashes"], "signatures": tensors["signatures"], **under(":known", tensors)}
    parts: dict[str, Any] = {"known_users": KnownUsers(depth=layout.signature_depth, **known)}
    if drift := under(":resemblance", tensors):
        parts["drift"] = with_stored_fields(DriftDetector, drift)
    if layout.item_group_names is not None:
        name, groups = layout.settings["item_attribute"], tuple(layout.item_group_names)
        parts["item_groups"] = ItemGroups(name=name, groups=groups, n_items=n_items, **under(":items", tensors))
    return parts


def _read_results(folder: Path) -> Results | None:
    if not (folder / _RESULTS).is_file():
        return None
    try:
        return Results.model_validate(upgraded_results(_FIX.read_json(folder, _RESULTS)))
    except (ValueError, KeyError) as error:
        raise _FIX.damaged(folder, f"{_RESULTS} cannot be read") from error
