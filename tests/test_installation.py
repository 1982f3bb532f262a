"""The package as users install it: its metadata, its extras, and the base install on 3.15.

The `slow` tests install from the package index into environments of their own.
"""

import ast
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support.images import write_class_directories

from hubel.errors import HubelError
from hubel.utils.extras import require_extra

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
UV = (sys.executable, "-m", "uv", "--quiet", "--system-certs", "--no-python-downloads")


def run_process(*arguments, expected_code=0):
    """Run a command with deprecation warnings shown, and without this checkout on its path."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    }
    environment["PYTHONWARNINGS"] = "default::DeprecationWarning,default::PendingDeprecationWarning"
    result = subprocess.run(arguments, capture_output=True, text=True, env=environment)
    assert result.returncode == expected_code, result.stderr
    return result


def get_runtime_requirements():
    extras = PROJECT["optional-dependencies"]
    groups = [extras[name] for name in extras.keys() - {"dev", "benchmarks"}]
    requirements = [
        Requirement(line) for group in (PROJECT["dependencies"], *groups) for line in group
    ]
    return [requirement for requirement in requirements if requirement.name != "hubel"]


def find_imported_modules(directory):
    modules = set()
    for path in directory.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module)
    return {module.partition(".")[0] for module in modules}


def parse_install_command(stderr):
    return stderr.strip().split("Install it with: ")[-1]


@pytest.fixture
def repository(tmp_path):
    """A git repository of the working tree's package, including uncommitted changes."""
    directory = tmp_path / "repository"
    shutil.copytree(ROOT / "src", directory / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, directory)
    settings = ("user.name=Test", "user.email=test@example.com", "commit.gpgsign=false")
    git = ("git", "-C", directory, *(part for setting in settings for part in ("-c", setting)))
    for arguments in (["init"], ["add", "."], ["commit", "--message", "Add the package"]):
        run_process(*git, *arguments)
    return directory


@pytest.fixture
def venv_directory(tmp_path):
    """A path that needs quoting. It is removed afterwards, since it can hold gigabytes."""
    directory = tmp_path / "user's venv"
    yield directory
    shutil.rmtree(directory, ignore_errors=True)


def test_every_imported_package_is_declared():
    declared = {canonicalize_name(requirement.name) for requirement in get_runtime_requirements()}
    distributions = metadata.packages_distributions()
    undeclared = {
        module
        for module in find_imported_modules(ROOT / "src") - {"hubel", *sys.stdlib_module_names}
        if declared.isdisjoint(map(canonicalize_name, distributions.get(module, [])))
    }
    assert not undeclared


def test_every_requirement_has_a_lower_bound_that_the_installed_release_meets():
    for requirement in get_runtime_requirements():
        assert ">=" in str(requirement.specifier), requirement
        assert metadata.version(requirement.name) in requirement.specifier, requirement


@pytest.mark.parametrize("extra", ["onnx", "export", "serve"])
def test_the_install_command_includes_nested_extras_and_never_names_hubel(extra):
    with pytest.raises(HubelError, match="This requires absent_module") as raised:
        require_extra(extra, "json", "absent_module")
    python, *arguments = shlex.split(parse_install_command(str(raised.value)))
    assert (python, arguments[:3]) == (sys.executable, ["-m", "pip", "install"])
    names = {Requirement(argument).name for argument in arguments[3:]}
    assert "onnxruntime" in names
    assert names.isdisjoint({"hubel", "torch", "av"})


def test_a_source_tree_without_metadata_names_the_extra(monkeypatch):
    def raise_not_found(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "requires", raise_not_found)
    with pytest.raises(HubelError, match=r"pyproject\.toml lists for the 'media' extra"):
        require_extra("media", "absent_module")


@pytest.mark.slow
def test_the_install_command_works_without_and_with_pip(repository, venv_directory):
    python = venv_directory / "bin/python"
    run_process(*UV, "venv", "--python", sys.executable, venv_directory)
    run_process(*UV, "pip", "install", "--python", python, "--no-deps", repository, "packaging")
    for extra, module, has_pip in [("media", "av", False), ("parquet", "pyarrow", True)]:
        script = (
            f"from hubel.utils.extras import require_extra; require_extra({extra!r}, {module!r})"
        )
        command = parse_install_command(run_process(python, "-c", script, expected_code=1).stderr)
        assert ("ensurepip" not in command) == has_pip
        run_process("sh", "-c", command)
        run_process(python, "-c", f"{script}; import {module}")


@pytest.mark.slow
def test_the_base_install_trains_and_predicts_on_python_315(
    repository, venv_directory, empty_cache
):
    created = subprocess.run([*UV, "venv", "--python", "3.15", venv_directory])
    assert created.returncode == 0, (
        "This test needs python3.15 on PATH. Install it with `uv python install 3.15` or from "
        "https://www.python.org/downloads/."
    )
    install = (*UV, "pip", "install", "--python", venv_directory)

    def run_hubel(*arguments, expected_code=0):
        result = run_process(venv_directory / "bin/hubel", *arguments, expected_code=expected_code)
        assert not re.search(r"(Deprecation|Future)Warning", result.stderr), result.stderr
        return result

    def predict_label(model_directory):
        return json.loads(run_hubel("predict", model_directory, image, "--json").stdout)["label"]

    image = write_class_directories(Path("images"), {"disc": 12, "cross": 12})[0]
    run_process(
        *UV, "build", "--wheel", "--python", venv_directory, "--out-dir", "dist", repository
    )
    [wheel] = Path("dist").absolute().glob("*.whl")
    run_process(*install, wheel)
    run_hubel("train", "images", "--out", "pretrained", "--effort", "fast")
    assert Path("pretrained/report.html").is_file()
    assert predict_label("pretrained") == "disc"

    Path("model.onnx").touch()
    for arguments in (["export", "pretrained"], ["predict", "model.onnx", image]):
        error = run_hubel(*arguments, expected_code=1).stderr
        assert "ONNX Runtime, which has no build for Python 3.15. Use Python 3.14" in error
    command = parse_install_command(run_hubel("serve", "pretrained", expected_code=1).stderr)
    assert "fastapi" in command
    assert "onnxruntime" not in command
    run_process(*install, "--dry-run", f"{wheel}[all]")

    run_process(*install, "--reinstall-package", "hubel", f"git+{repository.as_uri()}")
    [origin] = venv_directory.glob("lib/*/site-packages/hubel-*.dist-info/direct_url.json")
    assert json.loads(origin.read_text())["vcs_info"]["vcs"] == "git"
    run_hubel("train", "images", "--out", "scratch", "--scratch", "--size", "8", "--epochs", "1")
    assert predict_label("scratch") in ("disc", "cross")
