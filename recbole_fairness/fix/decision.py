"""Whether an output may leave. It may only if its protection is shown; docs/privacy.md gives the rule."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from recbole_fairness.audit.results import (
    Cause,
    Concern,
    Fit,
    Leak,
    Reading,
    Situation,
    VariantFigures,
    can_tell,
)
from recbole_fairness.audit.statistics import standard_error
from recbole_fairness.audit.verdicts import is_hidden
from recbole_fairness.data.groups import SMALLEST_GROUP
from recbole_fairness.data.population import Population
from recbole_fairness.errors import listed
from recbole_fairness.fix.chain import OUTPUT_OF, Chain
from recbole_fairness.fix.options import Options
from recbole_fairness.methods.base import LabelUse, Target

_ERRORS_TO_THE_FLOOR = 3
"""About how far the best of the default attackers gets by luck."""


def decide(
    chain: Chain, figures: VariantFigures, mismatches: Sequence[str] = (), *, series: bool = False
) -> list[Concern]:
    """Everything that speaks against the outputs of an audited chain. In a `series`, earlier releases are real."""
    if not chain.hides:
        return []
    concerns = list(moves_by_label(chain, figures))
    for output in OUTPUT_OF.values():
        for name, leak in _leaks_in(figures, output).items():
            concerns += _rise(output, name, leak)
    if not any(concern.cause is Cause.WORSE for concern in concerns):
        for name, leak in _leaks_in(figures, "both").items():
            concerns += _rise("lists", name, leak, " That is together with the vectors.")
    for output in chain.outputs:
        concerns += [Concern(output=output, cause=Cause.MISMATCH, detail=sign) for sign in mismatches]
        concerns += _unproven(chain, output, figures, series)
    read = [name for name in chain.hidden.attributes if figures.attributes[name].direct_use]
    return concerns + _unmasked(chain, read)


def decide_without_audit(chain: Chain, fits: Sequence[Fit], population: Population) -> list[Concern]:
    """What can be known without an attack."""
    if not chain.hides:
        return []
    concerns = [*moves_by_label(chain, None), *_too_few_labels(population, chain.hidden.attributes, chain.outputs)]
    idle = [output for output in chain.outputs if _removed_nothing(chain, output, fits)]
    concerns += [Concern(output=output, cause=Cause.NOTHING_REMOVED) for output in idle]
    return concerns + _unmasked(
        chain, [name for name in chain.hidden.attributes if name in population.inputs_by_attribute]
    )


def before_training(options: Options, population: Population) -> Iterator[Concern]:
    """The part of that which the settings and the labels alone show."""
    if not options.hides:
        return
    yield from _too_few_labels(
        population, options.attribute, [own for target, own in OUTPUT_OF.items() if options.acting_on(target)]
    )
    uses = {name: own.label_use for name, own in options.debiasers.items()}
    if moving := [name for name, use in uses.items() if isinstance(use, LabelUse) and use.moves_users]:
        yield Concern(output="lists", cause=Cause.UNCLEARED, detail=listed(moving))


def _too_few_labels(population: Population, names: Sequence[str], outputs: Sequence[str]) -> Iterator[Concern]:
    """By the floor that an attack on the labels of the fit would have."""
    for name in names:
        sizes = np.array([size for size in population.given_attributes[name].sizes.values() if size >= SMALLEST_GROUP])
        chance = 1 / len(sizes)
        floor = chance + _ERRORS_TO_THE_FLOOR * standard_error(np.full(len(sizes), chance), sizes)
        for output in () if can_tell(floor, chance) else outputs:
            yield Concern(output=output, cause=Cause.TOO_FEW_LABELS, attribute=name, leak=floor, against=chance)


def as_a_fix(chain: Chain, concerns: Sequence[Concern] | None) -> list[Concern]:
    """A run's labels are those of its audit, but nothing can check the ones that a fix will be given.

    `concerns` is None where the user has done without an audit.
    """
    found = list(moves_by_label(chain, None) if concerns is None else concerns)
    for target, output in OUTPUT_OF.items():
        stages = chain.acting_on(target if target is Target.VECTORS else None)
        if reading := [name for name, stage in stages.items() if stage.label_use.is_read and not stage.per_user]:
            found.append(Concern(output=output, cause=Cause.READS_LABELS, detail=listed(reading)))
    return found


def _leaks_in(figures: VariantFigures, kind: str) -> dict[str, Leak]:
    return {name: leak for name, own in figures.attributes.items() if (leak := own.by_kind().get(kind))}


def moves_by_label(chain: Chain, figures: VariantFigures | None) -> Iterator[Concern]:
    """Lists are made from the vectors, so they carry every stage's moves."""
    for target, output in OUTPUT_OF.items():
        moving = chain.moving_by_label(target if target is Target.VECTORS else None)
        leaks = _leaks_in(figures, output) if figures else {}
        tried = [name for name, leak in leaks.items() if Situation.MANY_ITEMS in leak.readings()]
        if moving and not set(chain.hidden.attributes) <= set(tried):
            yield Concern(output=output, cause=Cause.UNCLEARED, detail=listed(moving))


def _unmasked(chain: Chain, read: Sequence[str]) -> list[Concern]:
    outputs = [] if chain.acting_on(Target.FEATURES) else chain.outputs
    return [Concern(output=own, cause=Cause.MODEL_READS_LABEL, attribute=name) for own in outputs for name in read]


def _removed_nothing(chain: Chain, output: str, fits: Sequence[Fit]) -> bool:
    """Whether every stage on this output learns a proxy of the label, and found none to learn."""
    stages = [
        name for name, stage in chain.stages.items() if stage.hides and OUTPUT_OF.get(Target(stage.acts_on)) == output
    ]
    served = [dict(fit) for fit in fits if fit.held_out_half is None and fit.method in stages]
    has_protected_input = (
        output == "lists" and "vectors" in chain.outputs and not _removed_nothing(chain, "vectors", fits)
    )
    return bool(served) and all(fit.get("leans") == 0 for fit in served) and not has_protected_input


def _rise(output: str, name: str, leak: Leak, remark: str = "") -> Iterator[Concern]:
    worse = [(situation, reading) for situation, reading in leak.readings().items() if reading.worse_than_base]
    for situation, reading in worse[:1]:
        is_by_hits = reading.bacc <= (reading.base_bacc or 0)
        yield Concern(
            output=output,
            cause=Cause.WORSE,
            attribute=name,
            situation=situation,
            leak=reading.bacc,
            against=reading.base_bacc,
            detail=remark + " But it now picks out far more users with near certainty." * is_by_hits,
        )


def _unproven(chain: Chain, output: str, figures: VariantFigures, series: bool) -> Iterator[Concern]:
    joint = _leaks_in(figures, "both") if output == "lists" and "vectors" in chain.outputs else {}
    for name, leak in _leaks_in(figures, output).items():
        about = partial(Concern, output=output, attribute=name)
        if not chain.hidden.covers(name):
            continue
        if "+" not in name and not leak.plain.can_tell(leak.chance):
            yield about(cause=Cause.TOO_FEW_LABELS, leak=leak.floor, against=leak.chance)
        elif (
            leak.plain.base_leaks
            and not is_hidden(leak.plain, leak.chance)
            and _removed_nothing(chain, output, figures.fits)
        ):
            yield about(cause=Cause.NOTHING_REMOVED)
        elif left := _left_of(leak, series):
            yield about(cause=Cause.LEAK_LEFT, **left)
        elif name in joint and (left := _left_of(joint[name], series, is_joint=True)):
            yield about(cause=Cause.LEAK_LEFT, detail=" together with the vectors", **left)
        if leak.scores and _is_too_much(leak.scores, leak.chance):
            yield about(cause=Cause.SCORES_LEAK, leak=leak.scores.bacc)


def judged_in(leak: Leak, series: bool) -> Mapping[Situation, Reading]:
    """The readings in which half of the leak must be gone. Known items tell something by themselves."""
    situations = [Situation.PLAIN, Situation.NEW_USERS, Situation.NEWCOMERS, Situation.UNLABELLED, Situation.NEXT_ITEM]
    situations += [Situation.TWO_RELEASES] * series
    return {situation: reading for situation, reading in leak.readings().items() if situation in situations}


def _left_of(leak: Leak, series: bool, *, is_joint: bool = False) -> dict[str, Any]:
    """The first reading that shows too much, as the fields of a concern."""
    for situation, reading in judged_in(leak, series).items():
        # The fits on half of the users leak more than the served one, so their fall need not be clear.
        # Nor need that of both outputs together, which is the luckiest of thrice the attacks. Each has had to fall.
        must_fall = situation in (Situation.PLAIN, Situation.NEWCOMERS) and not is_joint
        if _is_too_much(reading, leak.chance, must_fall) and not reading.worse_than_base:
            return {"situation": situation, "leak": reading.bacc, "against": reading.limit(leak.chance)}
    return {}


def _is_too_much(reading: Reading, chance: float, must_fall: bool = False) -> bool:
    if is_hidden(reading, chance) or not reading.base_leaks or reading.bacc <= reading.limit(chance):
        return False
    # A figure that a series of release 0.4 carries over has no interval, and so stands as it is.
    is_shown = reading.ci is None or reading.ci[0] > reading.limit(chance)
    return is_shown or (must_fall and reading.has_fallen is False)
