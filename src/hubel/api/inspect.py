"""`hubel.inspect`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hubel.api.arguments import is_torch_module, load_training_dataset
from hubel.api.load import resolve_model
from hubel.config.recipe import CUSTOM_MODULE_ARCH, Recipe
from hubel.core.capabilities import Capability
from hubel.data.loading import DataSource
from hubel.errors import UsageError
from hubel.inference.model import Model
from hubel.storage.directory import has_model
from hubel.utils.paths import PathArgument
from hubel.utils.process import isolate_call

if TYPE_CHECKING:
    from hubel.analysis.inspection.result import Inspection


@isolate_call
def inspect(
    network: Model | PathArgument | Recipe | Any,
    data: DataSource | None = None,
    *,
    check: bool = False,
    classes: int | None = None,
    channels: int | None = None,
    **fields: Any,
) -> "Inspection":
    """List a network's layers, with their shapes, parameter counts and receptive fields.

    Args:
        network: A trained model or its directory. Or an untrained network, given as an
            architecture name, a `Recipe`, a recipe file or a `torch.nn.Module`.
        data: A dataset on which to measure dead units, saturated units and gradient magnitudes.
        check: Whether to compare backpropagation with central differences.
        classes: The number of classes of an untrained network.
        channels: The number of input channels of an untrained network: 1 or 3.
        **fields: Recipe fields that shape an untrained network, such as `size`.

    Returns:
        One summary per layer, the first layer's filters, and any gradient checks.

    Raises:
        UsageError: If the network cannot be built, or a trained model is given a new shape.
    """
    if channels not in (None, 1, 3):
        raise UsageError(f"channels={channels} is not supported. Expected 1 or 3.")
    name = os.fspath(network) if isinstance(network, str | os.PathLike) else ""
    if recipe := _create_untrained_recipe(network, name, fields):
        dataset = None if data is None else load_training_dataset(data, None, recipe)
        module: Any = network if is_torch_module(network) else None

        from hubel.analysis.inspection.summary import inspect_untrained

        return inspect_untrained(
            recipe, module, dataset, class_count=classes, channel_count=channels, check=check
        )
    if fields or classes or channels:
        raise UsageError(
            "`size`, `channels` and `classes` cannot be changed for a trained model. Remove them."
        )
    model = resolve_model(network if isinstance(network, Model) else name, "cpu", "float32")
    model.card.require_capability(Capability.INSPECTION)
    dataset = None if data is None else model.load_labeled_dataset(data)

    from hubel.analysis.inspection.summary import inspect_model

    return inspect_model(model, name or "model", dataset, check=check)


def _create_untrained_recipe(network: object, name: str, fields: dict[str, Any]) -> Recipe | None:
    """Return None if `network` is a trained model."""
    if isinstance(network, Recipe):
        return Recipe.create(network, **fields)
    if name.lower().endswith(".toml"):
        return Recipe.create(name, **fields)
    if is_torch_module(network):
        return Recipe.create(**fields | {"arch": CUSTOM_MODULE_ARCH})
    # A name with a tag after a dot, such as `resnet50.a1_in1k`, denotes pretrained weights.
    if name.replace("_", "").isalnum() and not has_model(Path(name)):
        return Recipe.create(**fields | {"arch": name})
    return None
