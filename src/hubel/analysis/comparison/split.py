"""The train-test split that all compared methods share."""

from dataclasses import replace
from typing import NamedTuple

from hubel.config.recipe import Recipe
from hubel.core.dataset import Dataset
from hubel.data.suggestions import remove_suggestions
from hubel.errors import DataError, ModelError
from hubel.training.preparation import prepare_run
from hubel.training.prepared import PreparedRun
from hubel.training.validation import split_samples
from hubel.utils.logging import format_count, logger

DEFAULT_TEST_FRACTION = 0.2


class ComparisonSplit(NamedTuple):
    """Each sample's `group_id` marks its near-duplicates, for a method's own validation split.

    Attributes:
        train: The samples that a method may use, for training or for validation.
        test: The samples that every method is scored on.
        test_digests: The content digests of `test`.
    """

    train: Dataset
    test: Dataset
    test_digests: frozenset[bytes]


def create_comparison_split(dataset: Dataset, recipe: Recipe) -> ComparisonSplit:
    """Hold out the test split of `dataset`, or else its validation split, or else a random part.

    Raises:
        DataError: If there are too few distinct images to hold any out.
    """
    dataset = remove_suggestions(dataset)
    predefined = dataset.get_split("test") or dataset.get_split("valid")
    predefined_ids = {id(sample.source) for sample in predefined}
    original_splits = {id(sample.source): sample.split for sample in dataset.samples}
    # Marking the test samples as validation samples applies training's leak check to them.
    marked_samples = [
        sample._replace(split="valid" if id(sample.source) in predefined_ids else "train")
        for sample in dataset.samples
    ]
    prepared = _group_duplicates(replace(dataset, samples=marked_samples), recipe)
    train_indices, test_indices = split_samples(prepared).folds[0]
    if not len(test_indices):
        raise DataError(f"{dataset.name} has too few distinct images for a test split. Add more.")

    decoded, groups = prepared.data.decoded, prepared.data.groups
    is_predefined = all(id(decoded.samples[i].source) in predefined_ids for i in test_indices)
    # Similar images on both sides of the user's validation split must not count as a leak.
    has_validation = is_predefined and dataset.get_split("test") and dataset.get_split("valid")
    group_ids = groups.related_ids if has_validation else groups.similar_ids
    samples = [
        sample._replace(
            split=original_splits[id(sample.source)] if is_predefined else "train",
            group_id=str(group_id),
        )
        for sample, group_id in zip(decoded.samples, group_ids, strict=True)
    ]
    logger.info(
        f"Each method is trained on {format_count(len(train_indices), 'image')}, "
        f"and tested on {len(test_indices):,}."
    )
    return ComparisonSplit(
        train=Dataset(dataset.name, [samples[index] for index in train_indices]),
        test=Dataset(dataset.name, [samples[index] for index in test_indices]),
        test_digests=frozenset(decoded.digests[index] for index in test_indices),
    )


def _group_duplicates(dataset: Dataset, recipe: Recipe) -> PreparedRun:
    logger.info("Finding duplicates with a small backbone, to keep them out of the test split.")
    fast_recipe = Recipe.create(
        seed=recipe.seed,
        device=recipe.device,
        effort="fast",
        valid_share=recipe.valid_share or DEFAULT_TEST_FRACTION,
    )
    try:
        return prepare_run(dataset, fast_recipe)
    except ModelError:
        logger.warning("Without pretrained weights, the split can only group close duplicates.")
        return prepare_run(dataset, Recipe.create(fast_recipe, scratch=True))
