"""Every public name of release 0.1.0 still exists. Additions are allowed."""

import inspect
import json
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import hubel

# This import path works in every pytest import mode, whether or not `tests` is a package.
sys.path.append(str(Path(__file__).parent))

from release_fixtures import FIXTURE_DIRECTORY
from release_scenarios import run_command, run_scenario

FLAGS, RECIPE_KEYS, SIGNATURES, OUTPUTS = (
    json.loads((FIXTURE_DIRECTORY / f"{name}.json").read_bytes())
    for name in ("flags", "recipe", "signatures", "outputs")
)
# Other fields that a recipe key is valid only with.
REQUIRED_FIELDS = {
    "task": {"arch": "autoencoder"},
    "pretraining_epochs": {"arch": "autoencoder"},
    "components": {"normalise": "pca"},
}


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("HUBEL_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("scenario", OUTPUTS)
def test_output_keeps_released_names(scenario, tmp_path):
    observed_names = run_scenario(scenario, tmp_path / "data")
    assert sorted(set(OUTPUTS[scenario]) - observed_names) == []


@pytest.mark.parametrize("command", FLAGS)
def test_command_accepts_released_flags(command):
    # The parser rejects an unknown flag or a wrong arity before it handles --help.
    flags = [f"{flag}=1" if takes_value else flag for flag, takes_value in FLAGS[command].items()]
    assert run_command(command, *flags, "--help")[0] == 0
    assert run_command(command, "-h")[0] == 0
    assert run_command(command, "--no-such-flag", "--help")[0] == 2


def test_module_entry_point_prints_version():
    stdout = subprocess.check_output([sys.executable, "-m", "hubel", "--version"], text=True)
    assert hubel.__version__ in stdout


@pytest.mark.parametrize("key", RECIPE_KEYS)
def test_recipe_accepts_released_key_and_values(key):
    assert getattr(hubel.Recipe(), key) == RECIPE_KEYS[key]["default"]
    for value in RECIPE_KEYS[key]["values"]:
        recipe = hubel.Recipe(**{key: value}, **REQUIRED_FIELDS.get(key, {}))
        is_parsed = key == "layers" or (key in ("time", "adversarial") and isinstance(value, str))
        assert getattr(recipe, key) if is_parsed else getattr(recipe, key) == value


@pytest.mark.parametrize(
    ("alias", "key", "value"),
    [
        ("optimizer", "optimiser", "sgd"),
        ("normalize", "normalise", "zca"),
        ("color", "colour", 0.5),
    ],
)
def test_recipe_accepts_alternative_spelling(alias, key, value):
    assert hubel.Recipe(**{alias: value}) == hubel.Recipe(**{key: value})


def test_bundled_recipe_is_found_by_name():
    # The recipe is read first: an unknown one exits with 2, and missing data with 1.
    assert run_command("train", "missing", "--recipe", "imagenet-resnet50")[0] == 1
    assert run_command("train", "missing", "--recipe", "no-such-recipe")[0] == 2


@pytest.mark.parametrize("name", SIGNATURES)
def test_callable_keeps_released_parameters(name):
    released = SIGNATURES[name]
    parameters = inspect.signature(pkgutil.resolve_name(name)).parameters
    positional = [key for key, one in parameters.items() if one.kind is one.POSITIONAL_OR_KEYWORD]
    assert positional[: len(released["positional"])] == released["positional"]
    assert set(released["keyword_only"]) <= set(parameters)


@pytest.mark.parametrize("name", ["HubelError", "Model", "Prediction", "Recipe"])
def test_package_exports_released_class(name):
    assert inspect.isclass(getattr(hubel, name))
