"""The folder of a fix, and that of an audit. docs/files.md describes the format."""

from pathlib import Path
from typing import Any

from pydantic import Field
from torch import Tensor

from recbole_fairness.audit.results import Results
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.data.item_groups import ItemGroups
from recbole_fairness.errors import UserError
from recbole_fairness.files import MANIFEST, FolderKind, finish_replacing, locked, whole_folder, write_json, write_text
from recbole_fairness.fix.alignment import Anchors
from recbole_fairness.fix.carry import Carry
from recbole_fairness.fix.chain import Chain
from recbole_fairness.fix.concerns import concerns_about
from recbole_fairness.fix.fitted import Findings, FittedFix, FixFacts
from recbole_fairness.fix.known_users import KnownUsers
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.resemblance import Resemblance
from recbole_fairness.formats.upgrades import RETIRED_KEY, plots_single_users, upgraded_fix, upgraded_results
from recbole_fairness.report.objections import clear
from recbole_fairness.tensors import prefixed, read_tensors, under, write_tensors

FIX_FORMAT = 3

FACTS, _TENSORS = "fix.json", "fix.safetensors"
_RESULTS, _REPORT = "results.json", "report.html"
_FIX = FolderKind(noun="fix", format=FIX_FORMAT, needed=(FACTS, _TENSORS), optional=(_RESULTS, _REPORT))
_AUDIT_FILES = {_RESULTS, _REPORT}
FIX_FILES = _AUDIT_FILES | {FACTS, _TENSORS, MANIFEST, RETIRED_KEY}


class _StoredFacts(FixFacts):
    settings: dict[str, Any]
    stages: list[str] = Field(default_factory=list)
    """Where they are more than the settings name."""
    signature_depth: int
    anchor_ids: list[str] | None
    item_group_names: list[str] | None
    unit_length: bool
    awaits_clearing: bool = Field(False, exclude=True)
    """Whether it was stored before a missing audit in use was noted among the concerns."""


def check_audit_folder(path: Path, overwrite: bool) -> None:
    _check_folder(path, overwrite, _AUDIT_FILES)


def check_fix_folder(path: Path, overwrite: bool, *, strict: bool, chain: Chain | None = None) -> None:
    """`chain` is that of the new fix, or None for one that is yet to be fitted."""
    _check_folder(path, overwrite, FIX_FILES)
    try:
        earlier = read_fix(path).chain
    except UserError:  # there is none that could still be in use
        return
    if earlier.hides and earlier.serves_anyone and not (chain and chain.keeps_the_map_of(earlier)):
        reason = (
            f"{path} holds a fix that reads no labels, and the outputs of two such fits together give the leak back. "
            "Carry it over with 'fit --previous', or use 'recbole-fair release'. Replace it only if none of its "
            "output has left."
        )
        clear([], [], [reason], strict=strict)


def _check_folder(path: Path, overwrite: bool, own_files: set[str]) -> None:
    """Only an earlier folder of the same kind is ever replaced, and only on request."""
    finish_replacing(path)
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
    for name, part in {":resemblance": fix.resemblance, ":carry": fix.chain.carry}.items():
        tensors |= prefixed(name, vars(part) if part else {})
    if fix.chain.read_out is not None:
        tensors[":read_out"] = fix.chain.read_out
    if fix.anchors:
        tensors[":anchors"] = fix.anchors.vectors
    if groups := fix.item_groups:
        tensors |= prefixed(":items", {"items": groups.items, "members": groups.members, "targets": groups.targets})
    return tensors


def write_fix(path: Path, fix: FittedFix, overwrite: bool, *, strict: bool) -> None:
    with locked(path.resolve().parent, wait=-1), whole_folder(path, private=not fix.chain.serves_anyone) as scratch:
        check_fix_folder(path, overwrite, strict=strict, chain=fix.chain)
        fill_folder(scratch, fix)


def fill_folder(folder: Path, fix: FittedFix) -> None:
    """With the fix's files, and a manifest of all that it then holds."""
    facts = _StoredFacts(
        **dict(fix.facts),
        settings=fix.options.for_files(),
        stages=list(fix.chain.stages),
        signature_depth=fix.known_users.depth,
        unit_length=fix.chain.unit_length,
        item_group_names=list(fix.item_groups.groups) if fix.item_groups else None,
        anchor_ids=fix.anchors.item_ids if fix.anchors else None,
    )
    write_tensors(folder / _TENSORS, _tensors_of(fix))
    write_json(folder / FACTS, facts.as_json())
    if fix.findings:
        _write_findings(folder, fix.findings)
    _FIX.seal(folder, sorted(folder.iterdir()))


def _write_findings(folder: Path, findings: Findings) -> None:
    write_json(folder / _RESULTS, findings.results.as_json())
    if findings.page is not None:
        write_text(folder / _REPORT, findings.page)


def read_fix(folder: Path) -> FittedFix:
    """Without its findings, which applying it does not need."""
    finish_replacing(folder)
    if not (folder / FACTS).is_file():
        raise UserError(f"{folder} is not a fix: it has no {FACTS}. Make one with 'fit', or with 'export RUN --fix'.")
    _FIX.check(folder)
    files = _FIX.read_json(folder, FACTS), read_tensors(folder / _TENSORS)[0]
    try:
        facts, tensors = upgraded_fix(*files)
        stored = _StoredFacts.model_validate(facts)
    except (ValueError, KeyError) as error:
        raise _FIX.damaged(folder, f"{FACTS} cannot be read") from error
    options = Options.stored(stored.settings)
    carry = under(":carry", tensors)
    chain = Chain(
        hidden=Hidden.of(stored.labellings),
        table=tensors["table"],
        stages={name: options.restore(name, under(name, tensors)) for name in stored.stages or options.chain},
        strength=options.debias_strength,
        unit_length=stored.unit_length,
        carry=Carry(**carry) if carry else None,
        read_out=tensors.get(":read_out"),
    )
    resemblance = under(":resemblance", tensors)
    if stored.awaits_clearing:
        stored.concerns += concerns_about(chain, None)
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
        item_groups=_item_groups(stored, under(":items", tensors)),
        resemblance=Resemblance(**resemblance) if resemblance else None,
        anchors=Anchors(item_ids=stored.anchor_ids, vectors=tensors[":anchors"]) if stored.anchor_ids else None,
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
    return Findings(results=results, page=None if plots_single_users(results.protocol.audit_version) else page)
