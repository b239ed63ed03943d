"""Why a user gets their list, typed and as tables."""

from collections.abc import Iterator, Mapping

from pydantic import Field

from recbole_fairness.audit.results import GroupSizes
from recbole_fairness.data.population import Item
from recbole_fairness.report.prototypes import Prototype
from recbole_fairness.report.tables import Table
from recbole_fairness.settings import Record

_SHOWN = 4
_PARTS_SHOWN = 10


class Entry(Item):
    rank: int | None
    base_rank: int | None

    def movement(self) -> str:
        if self.base_rank is None:
            return "entered"
        if self.rank is None:
            return f"left (was {self.base_rank})"
        return "" if self.rank == self.base_rank else f"was {self.base_rank}"


class OwnPrototype(Prototype):
    similarity: float
    debiased_similarity: float
    weight: float


class Part(Record):
    part: str
    base: float
    debiased: float


class SplitScore(Item):
    score: float
    base_score: float
    already_seen: bool
    parts: list[Part]

    def table(self) -> Table:
        rows, rest = [(p.part, p.base, p.debiased) for p in self.parts[:_PARTS_SHOWN]], self.parts[_PARTS_SHOWN:]
        if rest:
            rows.append((f"{len(rest)} others", sum(p.base for p in rest), sum(p.debiased for p in rest)))
        rows.append(("score", self.base_score, self.score))
        title = f"Score of {self.name}" + " (already seen, so never listed)" * self.already_seen
        return Table(title, ["part", "base", "debiased"], [[name, f"{a:+z.4f}", f"{b:+z.4f}"] for name, a, b in rows])


class Explanation(Record):
    user_id: str
    protection: str
    entries: list[Entry] = Field(serialization_alias="list", validation_alias="list")
    entered: list[Entry]
    left: list[Entry]
    prototypes: list[OwnPrototype]
    item: SplitScore | None

    def tables(self, sizes: Mapping[str, GroupSizes]) -> Iterator[Table]:
        rows = [[str(e.rank or ""), e.item_id, e.title or "", e.movement()] for e in self.entries + self.left]
        yield Table(f"User {self.user_id}; protection: {self.protection}", ["rank", "item", "title", "change"], rows)
        by_weight = sorted(self.prototypes, key=lambda prototype: prototype.weight)
        for title, prototypes in {
            "Closest prototypes": self.prototypes,
            "Turned down most": [p for p in by_weight if p.weight < 1],
            "Turned up most": [p for p in reversed(by_weight) if p.weight > 1],
        }.items():
            rows = [
                [str(p.prototype), f"{p.similarity:.2f}", f"{p.weight:.2f}", p.item_names(), p.leaning(sizes)]
                for p in prototypes[:_SHOWN]
            ]
            if rows:
                yield Table(title, ["no.", "similarity", "weight", "nearest items", "its closest users"], rows)
        if self.item:
            yield self.item.table()
