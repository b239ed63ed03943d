"""Write docs/settings.md from the code and the shipped defaults: python docs/generate_settings.py"""

from pathlib import Path
from typing import Any

from recbole_fairness.data.attributes import AttributeSpec
from recbole_fairness.data.features import FeatureSettings
from recbole_fairness.fix.options import FileSettings
from recbole_fairness.methods.registry import DEBIASERS, PUBLISHED
from recbole_fairness.plugin.defaults import known_settings
from recbole_fairness.plugin.models.protomf import ProtoMFSettings
from recbole_fairness.plugin.settings import UNSUPPORTED
from recbole_fairness.run.plan import GENERAL_SETTINGS, keys_of
from recbole_fairness.settings import Effect, Settings
from recbole_fairness.yaml_files import SHIPPED, format_yaml, read_yaml

PAGE = Path(__file__).with_name("settings.md")

REFUSED = ", ".join(f"`{key}`" for key in UNSUPPORTED)
UNUSED = ", ".join(f"`{key}`" for key in keys_of(known_settings("ProtoMF"), Effect.UNUSED))
INTRODUCTION = f"""\
# Settings

<!-- Written by generate_settings.py. Change the settings classes or properties/, then run it. -->

Every setting is a flag (`--key=value` or `--key value`), a YAML key and an argument of `run_experiment`.
Nested ones are dotted: `--eval_args.order=RO`. Values are YAML, never Python.

From low to high, the layers are RecBole's defaults, `properties/`, the data set's YAML, `--config_files` and flags.
Nested settings merge key by key; `~` clears one. In a file, `{{here}}` in a path stands for the file's folder.
Models' defaults are in `properties/model/`. The published settings are in `properties/paper/`, and
`--config_files=paper/scaling.yaml` finds them from anywhere.

RecBole's own settings keep their meaning, with these exceptions:

- `eval_args.split` also takes `CS`, the paper's split ([data](data.md#the-protocol)).
- `eval_args.mode` must be `full`, and `repeatable` false for all but sequential models. Metrics must be computable
  from top-k lists, so not GAUC.
- A run says so if you change one that it has no use for: {UNUSED}.
  It also says so for those of another kind of model.
- A run refuses {REFUSED}. A stock checkpoint that was trained with them can be its `--base`.
"""


def _row(name: str, default: Any, meaning: str = "") -> str:
    value = "~" if default is None else format_yaml(default, one_line=True)
    return f"| `{name}` | `{value}` | {' '.join(meaning.split())} |"


def page() -> str:
    defaults = read_yaml(SHIPPED / "properties" / "files.yaml") | known_settings("FM") | known_settings("ProtoMF")
    debiasers = {f"`{name}`": [method.settings] for name, method in DEBIASERS.items()}
    debiasers |= {f"`{name}` as published": [method.settings] for name, method in PUBLISHED.items()}
    sections: dict[str, list[type[Settings]]] = {
        "Runs and the audit": GENERAL_SETTINGS,
        "ProtoMF": [ProtoMFSettings],
        "Models that read features": [FeatureSettings],
        **debiasers,
        "`audit`, `fit` and `Fix` on files": [FileSettings],
    }
    lines, owner = [INTRODUCTION], dict[str, str]()
    header = ["| Setting | Default | Meaning |", "|---|---|---|"]
    for title, classes in sections.items():
        fields = {name: field for cls in classes for name, field in cls.model_fields.items()}
        if not fields:
            continue
        lines += [f"## {title}", ""]
        if shared := [name for name in fields if name in owner]:
            above = " and ".join(dict.fromkeys(owner[name] for name in shared))
            lines += [f"It shares settings with {above}.", ""]
        if rows := [_row(n, defaults[n], f.description or "") for n, f in fields.items() if n not in owner]:
            lines += [*header, *rows, ""]
        owner = dict.fromkeys(fields, title) | owner
    lines += ["## Inside `attributes.NAME`", "", *header]
    lines += [
        _row(name, getattr(AttributeSpec(), name), f.description or "")
        for name, f in AttributeSpec.model_fields.items()
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
