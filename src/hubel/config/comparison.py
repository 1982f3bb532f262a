"""The methods that `hubel compare` trains."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hubel.config.recipe import CUSTOM_MODULE_ARCH, Recipe
from hubel.errors import UsageError

# The recipe fields of each built-in method. The methods with hand-crafted features (`linear`,
# `sift-fisher` and `sparse-coding`) use only `seed` and `time`.
METHODS: dict[str, dict[str, Any]] = {
    "linear": {},
    "mlp": {"arch": "mlp"},
    "sift-fisher": {},
    "sparse-coding": {},
    "dbn": {"arch": "dbn"},
    "autoencoder": {"arch": "autoencoder"},
    "scratch": {"scratch": True},
    "pretrained": {},
}
# The name of the hyperparameter search's result.
SEARCH_NAME = "search"

# Seconds, or a duration such as `10m`.
TimeLimit = str | float


class MethodConfig(NamedTuple):
    """One method to train. `module` is the user's own `torch.nn.Module`, if there is one."""

    name: str
    recipe: Recipe
    module: Any = None


def create_method_configs(
    method_names: Sequence[str],
    added: Sequence[Any],
    time_limits: TimeLimit | Mapping[str, TimeLimit] | None,
    fields: dict[str, Any],
) -> list[MethodConfig]:
    """Resolve the arguments of `hubel.compare` to one recipe per method.

    Args:
        method_names: Keys of `METHODS`, or parts of them. If it is empty, all are used.
        added: Further architecture names, recipes, recipe files and modules.
        time_limits: One limit for each method, or limits by name with the default under `""`.
        fields: Recipe fields that apply to every method.

    Returns:
        The methods in the order in which they run, with unique names.

    Raises:
        UsageError: If a name is unknown, or a recipe is invalid.
    """
    if conflicts := {"arch", "layers", "scratch"} & set(fields):
        raise UsageError(
            f"`{min(conflicts)}` would apply to every method. "
            "Put it in a recipe, and pass that recipe as `add`."
        )
    names = dict.fromkeys(_resolve_name(name, list(METHODS)) for name in method_names or METHODS)
    methods = [MethodConfig(name, Recipe.create(**METHODS[name])) for name in names]
    for value in added:
        method = _create_added_method(value)
        used_names = {SEARCH_NAME, *METHODS, *(other.name for other in methods)}
        methods.append(method._replace(name=_find_unused_name(method.name, used_names)))

    all_names = [method.name for method in methods]
    requested = time_limits if isinstance(time_limits, Mapping) else {"": time_limits}
    limits = {name and _resolve_name(name, all_names): limit for name, limit in requested.items()}
    configs = []
    for method in methods:
        limit = limits.get(method.name, method.recipe.time or limits.get(""))
        overrides = fields if limit is None else fields | {"time": limit}
        configs.append(method._replace(recipe=Recipe.create(method.recipe, **overrides)))
    return configs


def _resolve_name(query: str, names: list[str]) -> str:
    """Match a whole name or one hyphenated part of it, such as `fisher` for `sift-fisher`."""
    key = query.strip().lower().replace("_", "-")
    matches = [name for name in names if name.lower().replace("_", "-") == key]
    matches = matches or [name for name in names if key in name.lower().split("-")]
    if len(matches) != 1:
        raise UsageError(f"The method '{query}' is unknown. Expected {', '.join(names)}.")
    return matches[0]


def _find_unused_name(name: str, used_names: set[str]) -> str:
    candidate, suffix_number = name, 1
    while candidate in used_names:
        suffix_number += 1
        candidate = f"{name}-{suffix_number}"
    return candidate


def _create_added_method(value: Any) -> MethodConfig:
    if isinstance(value, Recipe):
        return MethodConfig(value.arch or "recipe", value)
    if not isinstance(value, str | os.PathLike):
        return MethodConfig(type(value).__name__, Recipe(arch=CUSTOM_MODULE_ARCH), value)
    path = Path(value)
    if path.suffix.lower() == ".toml":
        return MethodConfig(path.stem, Recipe.create(path))
    return MethodConfig(path.name, Recipe.create(arch=os.fspath(value)))
