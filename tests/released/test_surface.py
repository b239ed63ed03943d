"""Programs written against a release keep working. The fixtures record each release; never remake them."""

import inspect
import json
from functools import reduce
from pathlib import Path

import pytest
import yaml
from helpers import QUICK

import recbole_fairness
from recbole_fairness.cli import parsing
from recbole_fairness.fix.options import Options
from recbole_fairness.retired import is_retired
from recbole_fairness.run.layers import flag_settings
from recbole_fairness.run.plan import make_plan

FIXTURES = Path(__file__).parents[1] / "fixtures"
SURFACES = {
    release: json.loads((FIXTURES / f"surface_{release}.json").read_text()) for release in ("0.1", "0.2", "0.3", "0.4")
}

CUT_TO_TEN = {
    *((name, "k") for name in ("Fix.transform", "Run.recommend", "Run.recommend_for_history", "Run.explain")),
    *((name, "--k") for name in ("recommend", "explain")),
}
CORRECTED = {*CUT_TO_TEN, ("Fix", "debias"), ("apply", "--strict")}
"""Defaults that gave a wrong result: lists of another length than was audited, or a leak."""


RETIRED = ("erase_vectors", "constrain_scores", "decoy", "transport")


def is_kept(name):
    return not name.startswith(RETIRED)


def released(part):
    """Each entry of this part of the surface, with its release."""
    return [(release, name) for release, surface in SURFACES.items() for name in surface.get(part, ()) if is_kept(name)]


def test_every_name_is_still_public():
    assert {name for _, name in released("names")} <= set(recbole_fairness.__all__)
    assert issubclass(recbole_fairness.UserError, ValueError)


@pytest.mark.parametrize(("release", "name"), released("calls"))
def test_every_argument_keeps_its_place_and_default(release, name):
    found = inspect.signature(reduce(getattr, name.split("."), recbole_fairness)).parameters
    arguments = [entry for entry in SURFACES[release]["calls"][name] if entry[0] not in ("places", "numbers")]
    found = {"supervision" if key == "callbacks" else key: own for key, own in found.items()}  # no manual showed it
    for place, (argument, kind, *default) in enumerate(arguments):
        if argument == "labels" and "y" in found:  # scikit-learn's name has its place, and both ways to give it work
            assert list(found)[place] == "y"
            continue
        assert found[argument].kind.name == kind
        assert kind != "POSITIONAL_OR_KEYWORD" or list(found)[place] == argument
        assert not default or (name, argument) in CORRECTED or [found[argument].default] == default
    added = [p for key, p in found.items() if key not in {entry[0] for entry in SURFACES[release]["calls"][name]}]
    assert all(parameter.default is not parameter.empty for parameter in added)


@pytest.mark.parametrize(("release", "command"), released("flags"))
def test_every_flag_keeps_its_default(cli, monkeypatch, release, command):
    found = {}

    def note_flags(parser, arguments, **_):
        found.update({flag: action.default for flag, action in parser._option_string_actions.items()})
        raise SystemExit

    monkeypatch.setattr(parsing.Parser, "parse", note_flags)
    cli(*command.split())
    for flag, default in SURFACES[release]["flags"][command].items():
        if is_retired(flag.lstrip("-")):
            continue
        assert flag in found
        assert default is None or (command, flag) in CORRECTED or str(found[flag]) == str(default)


@pytest.mark.parametrize("way", ["file", "flags"])
@pytest.mark.parametrize("release", SURFACES)
def test_every_setting_is_taken(release, way):
    settings = {key: value for key, value in SURFACES[release]["settings"].items() if not is_retired(key)}
    Path("old.yaml").write_text(yaml.safe_dump(settings))
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in settings.items()}
    taken = make_plan({"config_files": "old.yaml"} if way == "file" else flag_settings(texts)).values
    assert {key: taken[key] for key in settings} == settings


@pytest.mark.parametrize(("release", "chain"), released("file_settings"))
def test_every_setting_of_a_fix_is_taken(release, chain):
    settings = {key: value for key, value in SURFACES[release]["file_settings"][chain].items() if not is_retired(key)}
    taken = Options.of_files(settings | {"as_published": True}).for_files()
    assert {key: taken[key] for key in settings} == settings


def key_paths(value, above=()):
    entries = value.items() if isinstance(value, dict) else ()
    return {path for key, entry in entries for path in ((*above, key), *key_paths(entry, (*above, key)))}


def test_results_keep_every_key(base):
    settings = QUICK | {"debias": "leace,exposure", "attribute": "gender,age", "attackers": ["linear"]}
    old = json.loads((FIXTURES / "format1" / "results.json").read_text())
    assert key_paths(old) <= key_paths(recbole_fairness.run_experiment(base=base.path, **settings).results)
