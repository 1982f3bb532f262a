"""Checks for optional dependencies, with an install command that works."""

import shlex
import sys
from importlib.util import find_spec

from hubel.errors import HubelError


def require_extra(extra: str, *modules: str) -> None:
    """Raise `HubelError` with an install command if any of `modules` cannot be imported.

    Args:
        extra: The name of the optional dependency group that provides `modules`.
        modules: Top-level module names.
    """
    missing = [module for module in modules if find_spec(module) is None]
    if not missing:
        return
    if "onnxruntime" in missing and sys.version_info >= (3, 15):
        raise HubelError(
            "This requires ONNX Runtime, which has no build for Python "
            f"{sys.version_info[0]}.{sys.version_info[1]}. "
            f"Use Python 3.14, with Hubel's '{extra}' extra."
        )
    if requirements := _read_extra_requirements(extra):
        command = _format_install_command(requirements)
        raise HubelError(f"This requires {missing[0]}. Install it with: {command}")
    raise HubelError(
        f"This requires {missing[0]}. Install the packages that Hubel's pyproject.toml lists for "
        f"the '{extra}' extra."
    )


def _read_extra_requirements(extra: str) -> list[str]:
    """Return what `extra` requires on this interpreter, or [] if Hubel is not installed."""
    from importlib import metadata

    from packaging.requirements import Requirement

    try:
        declared = metadata.requires("hubel") or []
    except metadata.PackageNotFoundError:  # imported from a source tree through PYTHONPATH
        return []
    requirements = []
    for requirement in map(Requirement, declared):
        if requirement.marker and requirement.marker.evaluate({"extra": extra}):
            requirement.marker = None
            requirements.append(str(requirement))
    return requirements


def _format_install_command(requirements: list[str]) -> str:
    """Return a shell command that installs `requirements` for the running interpreter.

    It does not name `hubel[extra]`, because Hubel is not published on a package index.
    """
    command = shlex.join([sys.executable, "-m", "pip", "install", *requirements])
    if find_spec("pip") is None:  # as in an environment that uv created
        return f"{shlex.join([sys.executable, '-m', 'ensurepip'])} && {command}"
    return command
