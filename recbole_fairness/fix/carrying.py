"""Carrying a fix over to a retrained model. The map is kept, since every fresh fit leaves a trace of its own."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from recbole_fairness.audit.results import Results
from recbole_fairness.data.by_id import Gap, Ranked
from recbole_fairness.data.interactions import Interactions
from recbole_fairness.data.source import Source, sample_rows
from recbole_fairness.errors import UserError, list_names
from recbole_fairness.fix.assembling import input_of, items_of
from recbole_fairness.fix.carry import Carry
from recbole_fairness.fix.findings import audited_part, findings_on
from recbole_fairness.fix.fitted import FittedFix
from recbole_fairness.fix.known_users import KnownUsers
from recbole_fairness.fix.options import Options
from recbole_fairness.fix.recommender import Recommender
from recbole_fairness.fix.resemblance import Resemblance
from recbole_fairness.fix.rows import Rows
from recbole_fairness.fix.variants import Variant
from recbole_fairness.methods.base import Target
from recbole_fairness.progress import Progress
from recbole_fairness.report.cautions import about_carrying, clear_leaks, leaks_in, repeated_warnings

_USERS_FOR_SPREAD = 20_000
_FIXED_BY_THE_FIT = (
    "debias",
    "as_published",
    "debias_strength",
    "label_share",
    "list_length",
    "attributes",
    "temperature",
)


@dataclass(frozen=True)
class _Carried(Recommender):
    """The new model behind the old stages, which number the items as the old model did."""

    fix: FittedFix = field(kw_only=True)

    def rescored(self, items: Tensor, scores: Tensor, rows: Rows) -> Tensor:
        item_ids, seen = pd.Index(self.source.item_ids), self.source.seen
        numbers = torch.from_numpy(self.fix.item_ids.get_indexer(item_ids))[seen.items]
        history = Interactions.of(seen.users[numbers >= 0], numbers[numbers >= 0], seen.n_users, self.fix.n_items)
        in_fit = self.fix.item_numbers(Ranked(item_ids[:0], item_ids, items, scores))
        return self.fix.rescore(in_fit, scores, replace(rows, seen=history))


def options_for(previous: FittedFix, settings: Mapping[str, Any], attributes: list[str]) -> Options:
    """The previous fix's, with changes to the audit alone."""
    previous.check_serves_anyone("--previous")
    before = previous.options.for_files()
    options = Options.of_files(before | dict(settings))
    fixed = [*_FIXED_BY_THE_FIT, *(key for own in previous.options.chain.values() for key in type(own).model_fields)]
    if changed := [key for key in fixed if options.for_files().get(key) != before[key]]:
        raise UserError(f"--previous keeps the fix's map, so these cannot change: {list_names(changed)}.")
    if attributes != previous.chain.hidden.attributes:
        raise UserError(f"The previous fix hides {','.join(previous.chain.hidden.attributes)}, so name that.")
    return options


def check_can_align(previous: FittedFix, *, has_vectors: bool, has_item_vectors: bool) -> None:
    if not previous.chain.acting_on(Target.VECTORS):
        return
    if previous.anchors is None:
        raise UserError(
            "The previous fix was fitted without --item_vectors, or by an earlier release, so it has no items to align "
            "the new model by. Fit afresh, with --item_vectors."
        )
    if not (has_vectors and has_item_vectors):
        raise UserError("--previous aligns the two models by their items, so it needs --vectors and --item_vectors.")


def carry_over(previous: FittedFix, options: Options, source: Source, noise: float, progress: Progress) -> FittedFix:
    chain, misfit, items, vectors = previous.chain, None, items_of(source), source.backbone.vectors
    if previous.anchors and items and vectors is not None:
        previous.check_takes_vectors(source.backbone.width)
        turn, misfit = previous.anchors.turn_from(items)
        some = vectors[sample_rows(source.n_users, _USERS_FOR_SPREAD)]
        in_first_space = replace(previous, chain=replace(chain, carry=None, strength=1, unit_length=False))
        chain = replace(chain, carry=Carry.of(turn, in_first_space.move_anyone(some.double() @ turn), noise))
    if chain.acting_on(Target.SCORES):
        unmet = Gap.of(pd.Index(source.item_ids), previous.item_ids, "items", source.sizes.name, "the previous fix")
        source.notes.extend(unmet.checked("The fix does not even those out."))
    fix = replace(
        previous,
        options=options,
        chain=chain,
        resemblance=Resemblance.of(input_of(Recommender(source, chain)), previous.item_ids),
        known_users=KnownUsers.nobody(),
    )

    audited = audited_part(options, replace(source, given=None))
    variant = Variant(served=_Carried(audited, chain, knows_users=False, fix=fix))

    def when_stale(results: Results) -> dict[str, list[str]]:
        return about_carrying(previous.facts.first_leaks, leaks_in(results, chain.hidden), misfit)

    def as_warnings(results: Results) -> list[str]:
        return list(dict.fromkeys(text for texts in when_stale(results).values() for text in texts))

    findings = findings_on(options, source, audited, {chain.hidden: variant}, progress, more_warnings=as_warnings)
    rises = repeated_warnings(findings.results, chain.hidden)
    stale = when_stale(findings.results)
    return replace(fix, findings=findings).with_facts(
        rises={kind: texts + stale.get(kind, []) for kind, texts in rises.items()},
        leaks_found=clear_leaks(findings.results, chain.hidden),
        columns=source.columns,
        matrix="",
    )
