"""What speaks against letting an output leave. These are facts; `report/objections.py` has the words."""

from collections.abc import Iterator, Mapping

from recbole_fairness.audit.results import Cause, Concern, Leak, Situation, VariantFigures, found_no_difference
from recbole_fairness.data.hidden import Hidden
from recbole_fairness.fix.chain import OUTPUT_OF, Chain
from recbole_fairness.methods.base import Target
from recbole_fairness.report.wording import listed

_MOST_DRIFT = 0.04
_MOST_MISFIT = 0.7


def concerns_about(chain: Chain, figures: VariantFigures | None) -> list[Concern]:
    """`figures` are those of the chain's audit, if it had one."""
    if not chain.hides:
        return []
    concerns: list[Concern] = []
    for target, output in OUTPUT_OF.items():
        of_attributes = figures.attributes if figures else {}
        leaks = {name: leak for name, own in of_attributes.items() if (leak := own.by_kind().get(output))}
        concerns += _rises(output, leaks)
        concerns += _uncleared(chain, target, leaks)
        if figures and chain.acting_on(target):
            concerns += _leaks_left(output, {name: leaks.get(name) for name in chain.hidden.attributes}, figures)
        if figures and not chain.acting_on(Target.FEATURES):
            read = [name for name in chain.hidden.attributes if figures.attributes[name].direct_use]
            concerns += [Concern(output=output, cause=Cause.MODEL_READS_LABEL, attribute=name) for name in read]
    return concerns


def about_labels_in_use(chain: Chain) -> Iterator[Concern]:
    """For a fix. A run's labels are those of its audit, but nothing can check the ones that a fix will be given."""
    for target, output in OUTPUT_OF.items():
        stages = chain.acting_on(target if target is Target.VECTORS else None)
        if reading := [name for name, stage in stages.items() if stage.label_use.is_read and not stage.per_user]:
            yield Concern(output=output, cause=Cause.READS_LABELS, detail=listed(reading))


def _rises(output: str, leaks: Mapping[str, Leak]) -> Iterator[Concern]:
    for name, leak in leaks.items():
        worse = {situation: own for situation, own in leak.readings().items() if own.worse_than_base}
        if worse:
            situation, reading = next(iter(worse.items()))
            yield Concern(
                output=output,
                cause=Cause.WORSE,
                attribute=name,
                situation=situation,
                leak=reading.bacc,
                against=reading.base_bacc,
            )


def _uncleared(chain: Chain, target: Target, leaks: Mapping[str, Leak]) -> Iterator[Concern]:
    """Lists are made from the vectors, so they carry every stage's moves."""
    moving = chain.moving_by_label(target if target is Target.VECTORS else None)
    were_tried = [name in leaks and Situation.MANY_ITEMS in leaks[name].readings() for name in chain.hidden.attributes]
    if moving and not all(were_tried):
        yield Concern(output=OUTPUT_OF[target], cause=Cause.UNCLEARED, detail=listed(moving))


def _leaks_left(output: str, leaks: Mapping[str, Leak | None], figures: VariantFigures) -> Iterator[Concern]:
    cause = Cause.NOTHING_REMOVED if found_no_difference(figures.fits) else Cause.LEAK_LEFT
    for name, leak in leaks.items():
        if leak and leak.ci[0] > (leak.floor or 1) and not leak.worse_than_base:
            yield Concern(output=output, cause=cause, attribute=name, leak=leak.bacc, against=leak.chance)


def leaks_in(figures: VariantFigures, hidden: Hidden) -> dict[str, dict[str, float]]:
    """For vectors and for lists, each hidden attribute's leak, or its floor where that is higher."""
    found: dict[str, dict[str, float]] = {output: {} for output in OUTPUT_OF.values()}
    for name in hidden.attributes:
        for output, leak in figures.attributes[name].by_kind().items():
            if output in found:
                found[output][name] = max(leak.bacc, leak.floor or 0)
    return found


def about_carrying(
    first_leaks: Mapping[str, Mapping[str, float]], now: Mapping[str, Mapping[str, float]], misfit: float | None
) -> Iterator[Concern]:
    """Why a fix that was carried over no longer does. `misfit` is how far the new model is from a rotated old one."""
    if misfit is not None and misfit > _MOST_MISFIT:
        yield Concern(output="vectors", cause=Cause.NO_ROTATION, leak=misfit)
    for output, leaks in now.items():
        for name, leak in leaks.items():
            at_first = first_leaks.get(output, {}).get(name)
            if at_first is not None and leak > at_first + _MOST_DRIFT:
                yield Concern(output=output, cause=Cause.DRIFTED, attribute=name, leak=leak, against=at_first)
