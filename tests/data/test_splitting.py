import numpy as np
from hypothesis import given, strategies

from hubel.data.splitting import create_folds

IMBALANCED_CLASSES = np.repeat([0, 1, 2], [400, 200, 20])


def create_digests(indices):
    return [b"%d" % index for index in indices]


def split_without_groups(classes, seed=0):
    indices = np.arange(len(classes))
    return create_folds(classes, indices, create_digests(indices), 0.15, seed)


@strategies.composite
def draw_split(draw):
    """Return the class and the group of each sample, and the folds."""
    class_counts = draw(strategies.lists(strategies.integers(1, 120), min_size=2, max_size=6))
    seed = draw(strategies.integers(0, 99))
    classes = np.repeat(np.arange(len(class_counts)), class_counts)
    group_count = draw(strategies.integers(1, 400))
    group_keys = np.random.default_rng(seed).integers(group_count, size=len(classes))
    group_ids = np.unique(group_keys, return_inverse=True)[1]
    is_multi_hot = draw(strategies.booleans())
    strata = np.eye(len(class_counts), dtype=bool)[classes] if is_multi_hot else classes
    digests = create_digests(range(len(classes)))
    return classes, group_ids, create_folds(strata, group_ids, digests, 0.15, seed)


@given(draw_split())
def test_each_fold_partitions_the_samples(split):
    classes, _, folds = split
    for train_indices, validation_indices in folds:
        assert sorted([*train_indices, *validation_indices]) == list(range(len(classes)))


@given(draw_split())
def test_groups_stay_on_one_side(split):
    _, group_ids, folds = split
    for train_indices, validation_indices in folds:
        assert set(group_ids[train_indices]).isdisjoint(group_ids[validation_indices])


@given(draw_split())
def test_every_class_is_trained_on(split):
    classes, _, folds = split
    for fold in folds:
        assert set(classes[fold.train_indices]) == set(classes)


@given(draw_split())
def test_no_sample_is_validated_twice(split):
    *_, folds = split
    indices = [index for fold in folds for index in fold.validation_indices]
    assert len(indices) == len(set(indices))


def test_split_is_stratified():
    [fold] = split_without_groups(IMBALANCED_CLASSES)
    assert np.bincount(IMBALANCED_CLASSES[fold.validation_indices]).tolist() == [60, 30, 3]


def test_split_is_independent_of_the_sample_order():
    [expected] = split_without_groups(IMBALANCED_CLASSES)
    order = np.random.default_rng(0).permutation(620)
    [fold] = create_folds(IMBALANCED_CLASSES[order], np.arange(620), create_digests(order), 0.15, 0)
    assert sorted(order[fold.validation_indices]) == expected.validation_indices.tolist()


def test_split_depends_on_the_seed():
    [first] = split_without_groups(IMBALANCED_CLASSES, seed=0)
    [second] = split_without_groups(IMBALANCED_CLASSES, seed=1)
    assert first.validation_indices.tolist() != second.validation_indices.tolist()


def test_small_dataset_is_cross_validated():
    folds = split_without_groups(np.repeat([0, 1], 20))
    assert [len(fold.validation_indices) for fold in folds] == [10] * 4


def test_rare_class_has_a_validation_sample():
    [fold] = split_without_groups(np.repeat([0, 1], [400, 3]))
    assert (fold.validation_indices >= 400).sum() == 1
