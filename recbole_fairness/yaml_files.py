"""Reading and writing settings as YAML."""

import copy
import functools
import re
from io import StringIO
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, ScalarNode, SequenceNode, YAMLError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.representer import SafeRepresenter

from recbole_fairness.errors import LIMITS, UserError, check_limit
from recbole_fairness.files import write_text

_PACKAGE = Path(__file__).parent
# A wheel holds `properties/` and `dataset_configs/` inside the package, a checkout beside it.
SHIPPED = _PACKAGE if (_PACKAGE / "properties").is_dir() else _PACKAGE.parent


_TEXT_LISTS = ("labels", "unknown")


class _AsTyped(SafeConstructor):
    """Names of groups, dates and numbers with a leading zero stay the text that was typed."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        pending = [value for key, value in node.value if str(key.value).rpartition(".")[2] in _TEXT_LISTS]
        for _ in range(2):  # a grid has lists of such lists
            pending = [entry for own in pending if isinstance(own, SequenceNode) for entry in own.value]
            for entry in (entry for entry in pending if isinstance(entry, ScalarNode)):
                entry.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)

    def whole_number(self, node: Any) -> Any:
        return node.value if re.fullmatch(r"0\d+", node.value) else self.construct_yaml_int(node)


_AsTyped.add_constructor("tag:yaml.org,2002:int", _AsTyped.whole_number)
_AsTyped.add_constructor("tag:yaml.org,2002:timestamp", _AsTyped.construct_yaml_str)


class _Plain(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, value: str) -> Any:
        """RecBole reads YAML 1.1, in which `no` is false and `1:30` a number."""
        is_misread = value.lower() in ("y", "n", "yes", "no", "on", "off", "=") or value[:1] in set("+-.0123456789")
        return self.represent_scalar("tag:yaml.org,2002:str", value, style="'" if is_misread else None)


_Plain.add_representer(str, _Plain.text)


def parse_yaml(text: str | bytes, where: object) -> Any:
    """YAML 1.2, in which `no` is a word and `1e-3` a number."""
    reader = YAML(typ="safe", pure=True)
    reader.Constructor = _AsTyped
    try:
        value = reader.load(text)
    except (YAMLError, RecursionError, ValueError, TypeError) as error:
        reason = re.sub(r"duplicate key \"(.*?)\" with.*", r"the key '\1' stands twice", str(error), flags=re.DOTALL)
        raise UserError(f"{where} is not valid YAML: {reason}") from error
    # Aliases let a small file stand for a huge or endless value.
    pending, count = [value], 0
    while pending and count <= LIMITS["YAML values"]:
        current = pending.pop()
        if isinstance(current, dict | list):
            pending.extend(current.values() if isinstance(current, dict) else current)
            count += len(current)
    check_limit("YAML values", count, where)
    return value


_parsed = functools.lru_cache(64)(parse_yaml)  # the defaults are read many times over


def read_yaml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(f"The file {path} does not exist.")
    check_limit("YAML bytes", path.stat().st_size, path)
    value = copy.deepcopy(_parsed(path.read_bytes(), path))
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise UserError(f"{path} must hold settings, one 'name: value' a line.")
    return {str(key): entry for key, entry in value.items()}


def format_yaml(value: Any, *, one_line: bool = False) -> str:
    writer, text = YAML(typ="safe", pure=True), StringIO()
    writer.Representer = _Plain
    writer.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    writer.default_flow_style = True if one_line else None
    writer.width = 1 << 30
    writer.dump(value, text)
    return text.getvalue().removesuffix("...\n").strip()


def write_yaml(path: Path, settings: dict[str, Any]) -> None:
    write_text(path, format_yaml(settings) + "\n")
