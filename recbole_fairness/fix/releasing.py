"""`release`: from tonight's files to its outputs, the series' next state, and a line in its record."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from recbole_fairness.audit.refusals import clear
from recbole_fairness.audit.results import Cause, GroupSizes, Results
from recbole_fairness.audit.settings import AuditSettings
from recbole_fairness.data.by_id import Gap
from recbole_fairness.data.hidden import BASE
from recbole_fairness.data.user_labels import about_labels_in_paths
from recbole_fairness.data.vector_files import check_same_form
from recbole_fairness.data.writing import list_table, write_table
from recbole_fairness.errors import ProtectionLostError, UserError, list_names
from recbole_fairness.files import check_writable, clear_leftovers, locked, whole_file
from recbole_fairness.fix.cluster import Workers
from recbole_fairness.fix.fitted import FittedFix
from recbole_fairness.fix.from_files import Files, apply_to_vectors
from recbole_fairness.fix.from_recommender import check_inputs, with_validation
from recbole_fairness.fix.night import Limits, Proposal, Tonight, judged_leaks
from recbole_fairness.fix.nightly import LIST_STAGE, behind_series
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.parts import apply_to_parts, check_parts_output
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.fix.series import Past, is_started, read_series, record, write_series
from recbole_fairness.fix.storing import Page, fill_folder
from recbole_fairness.methods.base import Target
from recbole_fairness.progress import Progress
from recbole_fairness.settings import split_commas

_OF_ONE_NIGHT = {*AuditSettings.model_fields, "audit_users", "max_loss"} - {"list_length"}
_OF_THE_FIRST_FIT = ("as_published", "debias_strength", "label_share", "list_length", "temperature")
_WORN_OUT = (
    "The series has worn out. A new one would give the leak back to someone who also keeps this one's releases, so "
    "start one only for receivers who have deleted those, or never had them."
)


@dataclass(frozen=True, kw_only=True)
class ReleaseCall:
    """Named as the command's flags are, but for `page`."""

    series: Path
    files: Files
    attribute: str
    settings: Mapping[str, Any]
    output: Path
    lists_output: Path | None
    limits: Limits
    workers: Workers
    new: bool
    forget_missing: bool
    dry_run: bool
    strict: bool
    page: Page

    @property
    def outputs(self) -> list[str]:
        return ["vectors", "lists"] if self.lists_output else ["vectors"]


def release(call: ReleaseCall, show: Callable[[Results, bool], None]) -> None:
    """`show` is given the night's audit, and whether the series now holds it."""
    series = call.series.resolve()
    if Path.cwd().is_relative_to(series):
        raise UserError(f"{series} holds the working directory. Choose a folder inside it.")
    if not (call.new or is_started(series)):
        raise UserError(f"{call.series} is not a series. Check its name and its volume or, to start one, add --new.")
    with ExitStack() as stack:
        if not call.dry_run:  # two calls at once would each miss the other's release
            stack.enter_context(locked(series.with_name(f"{series.name}.night")))
        previous, past = read_series(series)
        entry = {} if call.dry_run else stack.enter_context(_recorded(series))
        _release(call, _read_tonight(call, previous, past, entry), entry, show)


@contextmanager
def _recorded(series: Path) -> Iterator[dict[str, Any]]:
    entry: dict[str, Any] = {"release": None, "passed": False, "reasons": [], "tightened": False, "leaks": []}
    entry |= {"ndcg_before": None, "ndcg_after": None}
    try:
        yield entry
    except BaseException as error:
        otherwise = "bad_input" if isinstance(error, UserError) else "failed"
        entry |= {"release": None, "passed": False, "reasons": entry["reasons"] or [otherwise]}
        raise
    finally:
        record(series, entry)


def _read_tonight(call: ReleaseCall, previous: FittedFix | None, past: Past, entry: dict[str, Any]) -> Tonight:
    options, names = _options(call, previous), split_commas(call.attribute)
    hidden_so_far = previous.chain.hidden.attributes if previous else []
    if lacking := [name for name in hidden_so_far if name not in names]:
        raise UserError(f"The series hides {','.join(lacking)}, so name that too, as in {','.join(lacking + names)}.")
    _check_outputs(call)
    names = list(dict.fromkeys(hidden_so_far + names))
    base = call.files.read_base(options, ",".join(names), whole=bool(call.lists_output))
    base = with_validation(base) if options.has_budget else base
    for name, attribute in base.population.attributes.items():
        if (call.limits.max_leak or 1) <= (chance := GroupSizes.of(attribute).chance):
            raise UserError(
                f"--max_leak is a balanced accuracy, so it must lie above {chance:.3f}, which is chance for {name}."
            )

    clear([], [], about_labels_in_paths(call.files.vectors, base.population.labellings), strict=call.strict)
    present = pd.Index(base.population.user_ids)
    if call.files.has_parts and not call.lists_output:  # only a sample was read
        present = replace(call.files, notes=[]).read_users(options.columns(names)).values.index
    missing = Gap.of(past.ids, present, "users", "the series", "tonight's files")
    if missing.is_most and not call.forget_missing:
        entry["reasons"] = ["users_missing"]
        remedy = "Check the files and how the ids are spelt. If those users were erased, add --forget_missing."
        clear([], [], [missing.said(remedy)], strict=call.strict)
    remaining = past.of(past.ids.difference(missing.missing, sort=False))
    tonight = Tonight(
        options=options,
        base=base,
        previous=previous,
        past=remaining,
        limits=call.limits,
        outputs=call.outputs,
        progress=Progress(True),
    )
    if call.new and previous and not (tonight.is_a_repeat and past.nights[-1].number == 1):
        raise UserError(f"{call.series} is a series already, so leave out --new.")
    if previous and len(missing.missing) and not call.dry_run:  # whatever becomes of this night
        write_series(call.series, previous, remaining, call.page)
    return tonight


def _release(call: ReleaseCall, tonight: Tonight, entry: dict[str, Any], show: Callable[[Results, bool], None]) -> None:
    if mismatches := list(tonight.mismatches()):
        entry["reasons"] = [Cause.MISMATCH]
        clear([], [], mismatches, strict=call.strict)
    proposal, is_kept = tonight.propose(), False
    entry |= _figures_of(proposal, call)
    try:
        clear(proposal.fix.facts.concerns, call.outputs, strict=call.strict)
        if not call.dry_run:
            _publish(call, proposal, tonight.base)
            is_kept = True
    except ProtectionLostError as refusal:
        raise ProtectionLostError([*refusal.reasons, *[_WORN_OUT] * proposal.has_worn_out]) from None
    finally:
        show(proposal.results, is_kept)


def _figures_of(proposal: Proposal, call: ReleaseCall) -> dict[str, Any]:
    most, variants = call.limits.max_leak or 1, proposal.results.variants
    leaks = [
        {"attribute": name, "output": kind, "users": situation.value, "leak": reading.bacc, "limit": min(limit, most)}
        for name, kind, situation, reading, limit in judged_leaks(proposal.figures, proposal.fix.chain)
    ]
    return {
        "release": proposal.fix.facts.release,
        "passed": not proposal.reasons(call.outputs),
        "reasons": proposal.reasons(call.outputs),
        "tightened": proposal.is_tightened,
        "leaks": leaks,
        "ndcg_before": variants[BASE].ranking.get("ndcg@10"),
        "ndcg_after": proposal.figures.ranking.get("ndcg@10"),
    }


def _publish(call: ReleaseCall, proposal: Proposal, base: Recommender) -> None:
    """The series moves on once the outputs are whole, and before they get their names. So none goes unrecorded."""
    fix, keep = proposal.fix, partial(write_series, call.series, proposal.fix, proposal.past, call.page)
    files = Files(users=None, vectors=call.files.vectors, seen=call.files.seen, encoding=call.files.encoding)
    for path in filter(None, (call.output, call.lists_output)):
        clear_leftovers(path.resolve())
    with ExitStack() as stack:
        if call.lists_output:
            write_table(stack.enter_context(whole_file(call.lists_output)), _lists(fix, base))
        if files.has_parts:
            for_workers = Path(
                stack.enter_context(tempfile.TemporaryDirectory(prefix=".partial-", dir=call.series.resolve().parent))
            )
            fill_folder(for_workers, fix.changed(), call.page)
            apply_to_parts(for_workers, files, call.output, call.workers, strict=call.strict, before_keeping=keep)
        else:
            apply_to_vectors(fix, files, stack.enter_context(whole_file(call.output)), strict=call.strict)
            keep()


def _lists(fix: FittedFix, base: Recommender) -> pd.DataFrame:
    served, k = behind_series(fix, base), fix.options.list_length
    protection = fix.chain.outcomes(served.rows(served.users), None, k).sentences()
    return list_table(base.population.user_ids, base.population.item_ids, *served.lists(served.users, k), protection)


def _options(call: ReleaseCall, previous: FittedFix | None) -> Options:
    """Those of the first fit, with tonight's for the audit."""
    before = (
        {key: own for key, own in previous.options.for_files().items() if key not in _OF_ONE_NIGHT} if previous else {}
    )
    names = split_commas(call.settings.get("debias", before.get("debias", "blind")))
    on_vectors = ["tower", *(name for name in names if name not in ("tower", LIST_STAGE))]
    has_lists = bool(call.lists_output) or LIST_STAGE in [*names, *before.get("debias", [])]
    settings = before | dict(call.settings) | {"debias": on_vectors + [LIST_STAGE] * has_lists}
    options = Options.of_files(settings)
    if previous is None and "max_loss" in options.for_files():
        options = Options.of_files(settings | {"max_loss": call.limits.max_loss})
    check_inputs(options, has_vectors=True, has_item_vectors=True, has_seen=True)
    if not options.in_use:
        raise UserError("A release is judged together with the earlier ones, so in_use cannot be false.")
    if options.acting_on(Target.VECTORS) != on_vectors or not options.serves_anyone or not _hides_vectors(options):
        raise UserError("release takes a debiaser of vectors that reads no labels: blind, adv, mmd or leace.")
    if previous:
        _check_unchanged(previous.options, options)
    return options


def _hides_vectors(options: Options) -> bool:
    return any(options.debiasers[name].hides for name in options.acting_on(Target.VECTORS))


def _check_unchanged(first: Options, tonight: Options) -> None:
    before, now = first.for_files(), tonight.for_files()
    fixed = {
        *_OF_THE_FIRST_FIT,
        *(key for own in first.chain.values() for key in type(own).model_fields),
    } - _OF_ONE_NIGHT
    changed = [key for key in sorted(fixed) if now.get(key) != before[key]]
    changed += ["debias"] * (first.acting_on(Target.VECTORS) != tonight.acting_on(Target.VECTORS))
    changed += ["attributes"] * any(tonight.attributes.get(name) != own for name, own in first.attributes.items())
    if now.get("max_above_chance", 0) < before.get("max_above_chance", 0):  # a further stage may reach that
        changed.remove("max_above_chance")
    if changed:
        raise UserError(f"A series keeps its first fit, so these cannot change: {list_names(changed)}.")


def _check_outputs(call: ReleaseCall) -> None:
    files, output = call.files, call.output
    assert files.vectors is not None
    check_writable(call.series)
    for path in filter(None, (output, call.lists_output)):
        files.check_output(path, call.series)
    if call.lists_output and (call.lists_output.is_dir() or call.lists_output.resolve() == output.resolve()):
        raise UserError("--lists_output names a file of its own.")
    if files.has_parts:
        check_parts_output(output, [call.series, *files.paths])
    elif output.is_dir():
        raise UserError(f"{output} is a folder, and the vectors came as a file.")
    else:
        check_same_form(files.vectors, output)
