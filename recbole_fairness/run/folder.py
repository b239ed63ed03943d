"""The run folder: its settings, data and results. docs/runs.md describes the format."""

from pathlib import Path
from typing import Any

from torch import Tensor

from recbole_fairness.audit.results import Results
from recbole_fairness.data.corpus import PARTS, Corpus
from recbole_fairness.data.features import Feature, Kind, Side
from recbole_fairness.data.groups import Attribute
from recbole_fairness.files import write_json
from recbole_fairness.fix.options import FileSettings, Options
from recbole_fairness.formats.upgrades import upgraded_data_facts, upgraded_results, upgraded_run_settings
from recbole_fairness.run.manifest import CONFIG, DATA, DATA_FACTS, FORMAT, RESULTS, RunFiles
from recbole_fairness.run.settings_file import read_settings
from recbole_fairness.tensors import prefixed, read_tensors, under, write_tensors


class RunFolder(RunFiles):
    def settings(self) -> dict[str, Any]:
        return upgraded_run_settings(read_settings(self.path / CONFIG))

    def options(self) -> Options:
        """A model may have a setting of the same name as one for files."""
        return Options.stored(
            {key: value for key, value in self.settings().items() if key not in FileSettings.model_fields}
        )

    def results(self) -> Results:
        return Results.model_validate(upgraded_results(self.json(RESULTS)))

    def state_file(self, of: Path) -> Path:
        """Where the trainer that will write the file `of` keeps its last epoch."""
        return self.path / "unfinished" / of.name

    @property
    def has_corpus(self) -> bool:
        return self.has(DATA_FACTS)

    def write_corpus(self, corpus: Corpus, stock_split: bool) -> None:
        tensors: dict[str, Tensor] = prefixed(
            "attribute", {name: a.codes.int() for name, a in corpus.attributes.items()}
        )
        tensors |= prefixed("number", {name: a.values for name, a in corpus.attributes.items() if a.values is not None})
        for part, columns in corpus.rows.items():
            tensors |= prefixed(part, {k: v if v.is_floating_point() else v.int() for k, v in columns.items()})
        tensors |= prefixed("feature", {name: feature.values for name, feature in corpus.features.items()})
        write_tensors(self.path / DATA, tensors)
        plain = ("name", "fingerprint", "notes", "warnings", "user_ids", "item_ids", "repeatable")
        facts = {"format": FORMAT, "stock_split": stock_split, **{key: getattr(corpus, key) for key in plain}}
        facts["titles"] = corpus.item_attributes.get("title")
        facts["item_columns"] = {name: own for name, own in corpus.item_attributes.items() if name != "title"}
        facts["groups"] = {name: attribute.groups for name, attribute in corpus.attributes.items()}
        facts["features"] = [[name, own.side, own.kind, own.size] for name, own in corpus.features.items()]
        write_json(self.path / DATA_FACTS, facts, indent=None)

    @property
    def has_stock_split(self) -> bool:
        return bool(self.json(DATA_FACTS)["stock_split"])

    def corpus(self) -> Corpus:
        facts, (stored, _) = upgraded_data_facts(self.json(DATA_FACTS)), read_tensors(self.path / DATA)
        tensors = {name: value if value.is_floating_point() else value.long() for name, value in stored.items()}
        attributes = {
            name: Attribute(name, tuple(groups), tensors[f"attribute/{name}"], tensors.get(f"number/{name}"))
            for name, groups in facts.pop("groups").items()
        }
        del facts["format"], facts["stock_split"]
        columns = facts.pop("item_columns") | ({"title": titles} if (titles := facts.pop("titles")) else {})
        rows = {part: under(part, tensors) for part in PARTS}
        features = {
            name: Feature(side=Side(side), kind=Kind(kind), size=size, values=tensors[f"feature/{name}"])
            for name, side, kind, size in facts.pop("features")
        }
        return Corpus(rows=rows, features=features, attributes=attributes, item_attributes=columns, **facts)
