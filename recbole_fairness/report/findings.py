"""What a variant's figures mean, in sentences. The terminal, the page and the sheet for signing off all use these."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from recbole_fairness.audit.cautions import change_text, missed_targets
from recbole_fairness.audit.refusals import refusals_of
from recbole_fairness.audit.results import OUTPUTS, Cause, KnownItems, Leak, Results, Situation, VariantFigures, Verdict
from recbole_fairness.audit.verdicts import is_hidden, word_for
from recbole_fairness.data.hidden import BASE, Hidden
from recbole_fairness.errors import listed
from recbole_fairness.report.tables import Table

_REMEDIES = {"vectors": "blind", "lists": "blind_lists"}
_LEFT_BY_THRICE_THE_LABELS = 0.75
_MOST_ITEM_GROUPS = 4


class Topic(StrEnum):
    """The values are the page's headings."""

    DECISION = "What may leave"
    RESERVATION = "What to keep in mind"
    LEAK = "Who is protected less"
    IN_USE = "An attacker who has more"
    COST = "What it costs"
    GROUP_COST = "What it costs each group"
    CONDITION = "On what conditions"
    ADVICE = "What to do next"


@dataclass(frozen=True)
class Findings:
    results: Results
    variant: Hidden

    @cached_property
    def sentences(self) -> dict[Topic, list[str]]:
        found = {
            Topic.DECISION: self._decisions(),
            Topic.RESERVATION: self._reservations(),
            Topic.LEAK: self._leaks_left(),
            Topic.IN_USE: self._in_use(),
            Topic.COST: self._costs(),
            Topic.GROUP_COST: self._group_costs(),
            Topic.CONDITION: self._conditions(),
            Topic.ADVICE: self._advice(),
        }
        return {topic: list(dict.fromkeys(sentences)) for topic, sentences in found.items()}

    @property
    def figures(self) -> VariantFigures:
        return self.results.variants[self.variant]

    @property
    def hidden(self) -> list[str]:
        """With their conjunction."""
        return [name for name in self.figures.attributes if self.results.protocol.hides and self.variant.covers(name)]

    @property
    def protected(self) -> list[str]:
        return self.results.protocol.outputs if self.hidden else []

    @property
    def refused(self) -> list[str]:
        return [output for output in self._outputs if not self.figures.decision[output].may_leave]

    @cached_property
    def leaks(self) -> dict[tuple[str, str], Leak]:
        """By attribute and output, the hidden attributes first."""
        names = sorted(self.figures.attributes, key=lambda name: name not in self.hidden)
        by_kind = {name: self.figures.attributes[name].by_kind() for name in names}
        return {(name, output): leak for name in names for output, leak in by_kind[name].items() if output != "both"}

    @property
    def _outputs(self) -> list[str]:
        return list(dict.fromkeys(output for _, output in self.leaks))

    @property
    def _aimed_at(self) -> dict[tuple[str, str], Leak]:
        """The leaks that the protection is meant to remove or, without one, all."""
        aimed = {key: leak for key, leak in self.leaks.items() if key[0] in self.hidden and key[1] in self.protected}
        return aimed if self.hidden else self.leaks

    def table(self) -> Table:
        """A row for each attribute and output."""
        rows = []
        for (name, output), leak in self.leaks.items():
            others = leak.new_users.bacc if leak.new_users else None
            figures = leak.chance, leak.floor, leak.base_bacc, leak.bacc, others
            is_aimed_at = (name, output) in self._aimed_at or leak.verdict is Verdict.WORSE
            verdict = word_for(leak) if is_aimed_at else "not protected"
            rows.append([name, output, *("" if own is None else f"{own:.1%}" for own in figures), verdict])
        header = [
            "",
            "from",
            "chance",
            "floor",
            "before",
            "fit's users" if self.hidden else "now",
            "other users",
            "verdict",
        ]
        used = [place for place in range(len(header)) if any(row[place] for row in rows)]
        return Table("", [header[place] for place in used], [[row[place] for place in used] for row in rows])

    def _decisions(self) -> Iterator[str]:
        yield from self.results.mismatches * (not self.hidden)
        for output in self._outputs if self.hidden else ():
            subject = OUTPUTS[output].capitalize()
            if output in self.refused:
                yield f"{subject} may not leave."
                yield from refusals_of(self.figures.concerns, [output])
            elif output in self.protected:
                yield f"{subject} may leave."
            else:
                yield f"{subject} may leave, but are not protected."

    def _reservations(self) -> Iterator[str]:
        """These change the meaning of a verdict."""
        if self.results.has_learnt_little:
            yield "The model has learnt little more than popularity, so a better one may leak more."
        yield from missed_targets(self.variant, self.figures.fits)
        if left_out := self.results.protocol.attackers_left_out:
            yield f"Not tested: {len(left_out)} of the default attackers, who may find more."

    def _leaks_left(self) -> Iterator[str]:
        for (name, output), leak in self._aimed_at.items():
            where = f"{name} in {OUTPUTS[output]}"
            leaking = {
                situation: reading
                for situation, reading in leak.readings().items()
                if reading in leak.for_everyone and not is_hidden(reading, leak.chance)
            }
            if leaking.pop(Situation.NEW_USERS, None) and leak.new_users:
                hoped = leak.chance + _LEFT_BY_THRICE_THE_LABELS * (leak.new_users.bacc - leak.chance)
                yield (
                    f"Other users, whom the fit never saw, keep a leak of {where}. Three times the labelled users "
                    f"would bring it from {leak.new_users.bacc:.0%} to about {hoped:.0%}."
                )
            leaking.pop(Situation.PLAIN, None)
            yield from (f"{own.words.capitalize()}, {where} reads {one.bacc:.1%}." for own, one in leaking.items())
            if (few := leak.worst_slice) and few.is_exposed and is_hidden(leak.plain, leak.chance):
                yield f"Among {few.name} ({few.users:,} users), {where} reads {few.bacc:.1%}."
        if (opt_in := self.results.opt_in) is not None:
            told = [f"{leak.bacc:.1%} from {OUTPUTS[kind]}" for kind, leak in opt_in.who_hides.by_kind().items()]
            yield "Only those who opted in are judged." + (f" Who did is guessed right {listed(told)}." if told else "")

    def _in_use(self) -> Iterator[str]:
        for (name, output), leak in self._aimed_at.items():
            readings, where = leak.readings(), f"{name} in {OUTPUTS[output]}"
            if isinstance(known := readings.get(Situation.MANY_ITEMS), KnownItems):
                yield f"With 20 of a user's items, {where} reads {known.bacc:.0%}; those give {known.alone_bacc:.0%}."
            for situation in filter(readings.__contains__, (Situation.DEEP_LIST, Situation.TWO_RELEASES)):
                yield f"{situation.words.capitalize()}, {where} reads {readings[situation].bacc:.0%}."
        for name in self.figures.attributes:
            if use := self.figures.attributes[name].direct_use:
                yield f"The model reads {name}. Changing that alone changes {use.changed_share:.1%} of a top ten."

    def _costs(self) -> Iterator[str]:
        for name, items in self.figures.item_groups.items():
            groups = sorted(items.shares, key=lambda group: items.shares[group] - items.targets[group])
            shares = [f"{own} {items.shares[own]:.1%} (target {items.targets[own]:.1%})" for own in groups]
            which = "the items" if len(groups) <= _MOST_ITEM_GROUPS else "the groups furthest from their targets"
            yield f"By {name}, {which} get these shares of the lists: {listed(shares[:_MOST_ITEM_GROUPS])}."
            if name == "popularity":
                yield "The head is the most seen fifth of the items, and the tail is the rest."
        cost = self.figures.cost
        if cost and cost.relative is not None and cost.relative_ci:
            change = _change(cost.relative, cost.relative_ci[1] - cost.relative)
            yield f"The lists' quality (NDCG@10) {change}."
            if self.hidden and "item_exposure" in self.results.protocol.debias:
                yield "That is for hiding and for the items' shares together."
        elif self.variant != BASE and not self.figures.ranking:
            yield "The cost was not measured. That takes --test, and --item_vectors or --candidates."

    def _group_costs(self) -> Iterator[str]:
        for name in self.variant.attributes:
            for group, cost in (self.figures.attributes[name].cost_by_group or {}).items():
                if cost:
                    yield f"For the {name} {group}, it {_change(cost.share, cost.margin)}."

    def _conditions(self) -> Iterator[str]:
        protocol = self.results.protocol
        leaving = [output for output in self.protected if output not in self.refused]
        for (name, output), leak in self._aimed_at.items():
            if output in leaving and leak.verdict is not Verdict.AT_CHANCE:
                yield f"You accept that {name} can still be guessed from {OUTPUTS[output]}, and do not call it hidden."
            if output in leaving and protocol.release and leak.plain.base_leaks:
                limit = min(leak.plain.limit(leak.chance), protocol.max_leak or 1)
                yield f"A later night is refused if {name} clearly reads over {limit:.0%} from {OUTPUTS[output]}."
        if leaving and protocol.release:
            yield "The receiver gets this series' releases, and no others. Each night is attacked again."
        elif "vectors" in leaving:
            yield "The receiver never gets these users' vectors from another fit, since two give the leak back."
            yield "The model stays as it is. This does not cover later nights of a model that is retrained."
        if "lists" in leaving:
            yield f"A list has at most {protocol.list_length} items, and is made with the user's history."
        if leaving and protocol.moves_by_label:
            yield "Only the users of this fit are served, with their labels."

    def _advice(self) -> Iterator[str]:
        """The most pressing comes first."""
        protocol = self.results.protocol
        causes = {concern.cause for concern in self.figures.concerns if concern.output in self.refused}
        if self.results.mismatches:
            yield "Check that all files are of one model, and hold its own ids."
        elif self.refused:
            yield from self._after_a_refusal(causes)
        elif self.results.has_learnt_little and all(leak.at_chance for leak in self.leaks.values()):
            yield "Train a better model first: try a higher --learning_rate, or more --epochs."
        else:
            yield from self._to_hide_more()
        if "mask" in protocol.debias:
            yield f"If you can, train without {listed(self.variant.attributes)}, as a mask does not undo the training."
        if protocol.attackers_left_out:
            yield "Audit with the default attackers before you rely on this."

    def _after_a_refusal(self, causes: set[Cause]) -> Iterator[str]:
        protocol = self.results.protocol
        if causes & {Cause.ABOVE_LIMIT, Cause.OVER_BUDGET}:
            yield "Decide whether your own limit can be raised."
        elif protocol.debias_strength < 1:
            yield "Leave out --debias_strength, so that the protection has its full strength."
        elif (
            (Cause.TOO_FEW_LABELS not in causes or Cause.WORSE in causes)
            and not protocol.release
            and (flags := self._flags(self.refused, self.variant.attributes))
        ):
            yield f"Use {flags}{', without --as_published' * protocol.as_published}."
        elif not ("mask" in protocol.debias and Cause.WORSE in causes):
            yield "Collect more labels, or merge small groups."

    def _to_hide_more(self) -> Iterator[str]:
        """What is hidden must stay so, and in the same fit, since a second one would give it back."""
        leaking = [
            key for key, leak in self.leaks.items() if not is_hidden(leak.plain, leak.chance) and "+" not in key[0]
        ]
        open_leaks = [key for key in leaking if not self.hidden or key not in self._aimed_at]
        for name, _ in open_leaks[:1]:
            outputs = [output for own, output in open_leaks if own == name]
            names = list(dict.fromkeys([*(self.variant.attributes if self.hidden else []), name]))
            aim = f"If others see {listed([OUTPUTS[output] for output in outputs])}, hide {name} there with"
            if self.results.protocol.release:
                yield f"{aim} {shlex.quote('--attribute=' + ','.join(names))} in the next release."
            elif flags := self._flags(outputs, names):
                yield f"{aim} {flags}." + " Publish that in place of this, and not beside it." * bool(self.hidden)

    def _flags(self, outputs: Sequence[str], names: Sequence[str]) -> str:
        """Those of the recommended chain. Empty, if that is what was run."""
        protocol, base = self.results.protocol, self.results.variants[BASE]
        masks = ["mask"] if any(base.attributes[name].direct_use for name in names) else []
        chain = masks + [remedy for output, remedy in _REMEDIES.items() if output in (*outputs, *self.protected)]
        if chain == protocol.debias and list(names) == self.variant.attributes:
            return ""
        return shlex.join([f"--debias={','.join(chain)}", f"--attribute={','.join(names)}"])


def _change(loss: float, margin: float) -> str:
    """A figure within its margin is neither a gain nor a loss."""
    if abs(loss) <= margin:
        return f"shows no clear change ({change_text(loss, margin)})"
    return f"{'falls' if loss > 0 else 'rises'} by {abs(loss):.1%} (give or take {margin:.1%})"
