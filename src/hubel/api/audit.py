"""`hubel.audit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from hubel.api.arguments import announce_dataset
from hubel.config.recipe import Recipe
from hubel.core.dataset import ReadOptions
from hubel.data.loading import DataSource
from hubel.data.partly_labeled import load_partly_labeled_dataset
from hubel.utils.logging import format_count, logger
from hubel.utils.process import isolate_call

if TYPE_CHECKING:
    from hubel.analysis.audit import AuditResult


@isolate_call
def audit(
    data: DataSource, *, recipe: Recipe | str | Path | None = None, **fields: Any
) -> "AuditResult":
    """Find unreadable files, duplicates, leaks between splits, suspect labels and outliers.

    Args:
        data: A dataset, in any form that `hubel.train` accepts. Some or all of its inputs may lack
            a label. No file in it is changed.
        recipe: A `Recipe`, or the path of a TOML file.
        **fields: Recipe fields, which take precedence over `recipe`.

    Returns:
        The findings. `to_json()` lists them, and `write_labels(path)` writes a table to correct.

    Raises:
        DataError: If `data` cannot be read as a dataset.
        UsageError: If a recipe field is invalid.
    """
    recipe = Recipe.create(recipe, **fields)
    dataset = load_partly_labeled_dataset(data, ReadOptions.from_recipe(recipe))
    if dataset.samples:
        announce_dataset(dataset, recipe)
    if count := len(dataset.unlabeled_samples):
        logger.info(f"Found {format_count(count, dataset.modality.noun)} without a label.")

    from hubel.analysis.audit import audit_dataset

    return audit_dataset(dataset, recipe)
