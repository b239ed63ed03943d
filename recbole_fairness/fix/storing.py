"""The folder of a fix, and that of an audit. docs/files.md describes the format."""

from pathlib import Path
from typing import Any

from torch import Tensor

from recbole_fairness.audit.results import Results
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.data.item_groups import ItemGroups
from recbole_fairness.errors import UserError, caution
from recbole_fairness.files import MANIFEST, FolderKind, locked, whole_folder, write_json, write_text
from recbole_fairness.fix.agreement import Agreement
from recbole_fairness.fix.alignment import Anchors
from recbole_fairness.fix.carry import Carry
from recbole_fairness.fix.chain import Chain
from recbole_fairness.fix.fitted import Findings, FittedFix, FixFacts
from recbole_fairness.fix.known_users import KnownUsers
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.resemblance import Resemblance
from recbole_fairness.methods.decoy_key import KEY, key_in, write_key
from recbole_fairness.tensors import prefixed, read_tensors, under, write_tensors
from recbole_fairness.upgrades import upgraded_fix, upgraded_results

FIX_FORMAT = 2

FACTS, _TENSORS = "fix.json", "fix.safetensors"
_RESULTS, _REPORT = "results.json", "report.html"
_FIX = FolderKind(noun="fix", format=FIX_FORMAT, needed=(FACTS, _TENSORS))
_AUDIT_FILES = {_RESULTS, _REPORT}
_FIX_FILES = _AUDIT_FILES | {FACTS, _TENSORS, MANIFEST, KEY}


class _StoredFacts(FixFacts):
    settings: dict[str, Any]
    signature_depth: int
    anchor_ids: list[str] | None
    item_group_names: list[str] | None
    unit_length: bool


def check_audit_folder(path: Path, overwrite: bool) -> None:
    _check_folder(path, overwrite, _AUDIT_FILES)


def check_fix_folder(path: Path, overwrite: bool) -> None:
    _check_folder(path, overwrite, _FIX_FILES)


def _check_folder(path: Path, overwrite: bool, own_files: set[str]) -> None:
    """Only an earlier folder of the same kind is ever replaced, and only on request."""
    names = {entry.name for entry in path.iterdir()} if path.exists() else set()
    if names - own_files:
        raise UserError(f"{path} holds other files, so it will not be replaced. Choose another folder.")
    if names and not overwrite:
        raise UserError(f"{path} exists. Choose another folder, or add --overwrite to replace it.")
    if Path.cwd() == path.resolve():
        raise UserError(f"{path} is the working directory. Choose a folder inside it.")


def write_audit(path: Path, findings: Findings, overwrite: bool) -> None:
    with locked(path.resolve().parent, wait=-1), whole_folder(path) as scratch:
        check_audit_folder(path, overwrite)
        _write_findings(scratch, findings)


def _tensors_of(fix: FittedFix) -> dict[str, Tensor]:
    known = fix.known_users
    tensors = {"table": fix.chain.table, "hashes": known.hashes, "signatures": known.signatures}
    for name, stage in fix.chain.stages.items():
        tensors |= prefixed(name, stage.tensors())
    # A debiaser's name has no colon, so these cannot clash with one.
    tensors |= prefixed(":known", {"shared": known.shared})
    for name, part in {":resemblance": fix.resemblance, ":agreement": fix.agreement, ":carry": fix.chain.carry}.items():
        tensors |= prefixed(name, vars(part) if part else {})
    if fix.anchors:
        tensors[":anchors"] = fix.anchors.vectors
    if groups := fix.item_groups:
        tensors |= prefixed(":items", {"items": groups.items, "members": groups.members, "targets": groups.targets})
    return tensors


def write_fix(path: Path, fix: FittedFix, overwrite: bool) -> None:
    known = fix.known_users
    gives_labels_away = any(stage.gives_labels_away for stage in fix.chain.stages.values())
    facts = _StoredFacts(
        **dict(fix.facts),
        settings=fix.options.for_files(),
        signature_depth=known.depth,
        unit_length=fix.chain.unit_length,
        item_group_names=list(fix.item_groups.groups) if fix.item_groups else None,
        anchor_ids=fix.anchors.item_ids if fix.anchors else None,
    )
    with locked(path.resolve().parent, wait=-1), whole_folder(path) as scratch:
        check_fix_folder(path, overwrite)
        if fix.key and key_in(path) not in (None, fix.key):
            caution(f"{path} had another {KEY}, which is replaced. Releases under different keys add up to a leak.")
        write_tensors(scratch / _TENSORS, _tensors_of(fix))
        write_json(scratch / FACTS, facts.as_json())
        if fix.key:
            write_key(scratch, fix.key)
        if fix.findings:
            _write_findings(scratch, fix.findings)
        _FIX.seal(scratch, [scratch / FACTS, scratch / _TENSORS])
        if gives_labels_away:
            _keep_private(scratch)
    if gives_labels_away:  # a folder that is replaced passes on its mode
        _keep_private(path)


def _keep_private(folder: Path) -> None:
    folder.chmod(0o700)
    for file in folder.iterdir():
        file.chmod(0o600)


def _write_findings(folder: Path, findings: Findings) -> None:
    write_json(folder / _RESULTS, findings.results.as_json())
    if findings.page is not None:
        write_text(folder / _REPORT, findings.page)


def read_fix(folder: Path) -> FittedFix:
    """Without its findings, which applying it does not need."""
    if not (folder / FACTS).is_file():
        raise UserError(f"{folder} is not a fix: it has no {FACTS}. Make one with 'fit', or with 'export RUN --fix'.")
    _FIX.check(folder)
    files = _FIX.read_json(folder, FACTS), read_tensors(folder / _TENSORS)[0]
    try:
        facts, tensors = upgraded_fix(*files)
        stored = _StoredFacts.model_validate(facts)
    except (ValueError, KeyError) as error:
        raise _FIX.damaged(folder, f"{FACTS} cannot be read") from error
    options = Options.of_files(stored.settings)
    carry = under(":carry", tensors)
    chain = Chain(
        hidden=Hidden.of(stored.labellings),
        table=tensors["table"],
        stages={name: options.restore(name, under(name, tensors)) for name in options.chain},
        strength=options.debias_strength,
        unit_length=stored.unit_length,
        carry=Carry(**carry) if carry else None,
    )
    resemblance, agreement = under(":resemblance", tensors), under(":agreement", tensors)
    return FittedFix(
        options=options,
        chain=chain,
        facts=FixFacts(**{name: getattr(stored, name) for name in FixFacts.model_fields}),
        known_users=KnownUsers(
            hashes=tensors["hashes"],
            signatures=tensors["signatures"],
            depth=stored.signature_depth,
            **under(":known", tensors),
        ),
        agreement=Agreement(**agreement) if agreement else None,
        item_groups=_item_groups(stored, under(":items", tensors)),
        resemblance=Resemblance(**resemblance) if resemblance else None,
        anchors=Anchors(item_ids=stored.anchor_ids, vectors=tensors[":anchors"]) if stored.anchor_ids else None,
        key=key_in(folder),
    )


def _item_groups(stored: _StoredFacts, tensors: dict[str, Tensor]) -> ItemGroups | None:
    if stored.item_group_names is None:
        return None
    name, groups = stored.settings["item_attribute"], tuple(stored.item_group_names)
    return ItemGroups(name=name, groups=groups, n_items=len(stored.item_ids), **tensors)


def read_findings(folder: Path) -> Findings | None:
    if not (folder / _RESULTS).is_file():
        return None
    try:
        results = Results.model_validate(upgraded_results(_FIX.read_json(folder, _RESULTS)))
        page = (folder / _REPORT).read_text("utf-8") if (folder / _REPORT).is_file() else None
    except (ValueError, KeyError) as error:
        raise _FIX.damaged(folder, f"{_RESULTS} or {_REPORT} cannot be read") from error
    return Findings(results=results, page=page)
