import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.stats import binomtest
from support.browser import wait_until
from support.labeling import (
    CLASS_NAMES,
    PixelExtractor,
    assign_labels,
    get_true_label,
    label_grids,
    open_pixel_session,
    open_store,
    write_tinted_images,
)

from hubel.config.recipe import Recipe
from hubel.core.dataset import ReadOptions
from hubel.data.loading import load_dataset
from hubel.errors import UsageError
from hubel.labeling.edits import SetOption
from hubel.labeling.grids import GridQuery
from hubel.labeling.session import LabelingSession
from hubel.labeling.source import load_images


@pytest.fixture
def session(photos):
    with open_pixel_session(photos) as running_session:
        yield running_session


def get_tiles(session, **query):
    return session.get_grid(GridQuery(**query))["tiles"]


def read_table():
    return load_dataset("labels.csv", ReadOptions()).samples


def test_first_images_cover_all_clusters(session):
    labels = {get_true_label(tile["name"]) for tile in get_tiles(session, size=3)}
    assert labels == set(CLASS_NAMES)


def test_first_grid_is_available_before_all_features(photos):
    can_continue = threading.Event()

    class BlockingExtractor(PixelExtractor):
        is_first_batch = True

        def extract_batch(self, samples):
            assert self.is_first_batch or can_continue.wait(60)
            self.is_first_batch = False
            return super().extract_batch(samples)

    dataset, _ = load_images(str(photos), ReadOptions())
    with LabelingSession(dataset, [], open_store(photos), BlockingExtractor(), Recipe()) as session:
        tiles = wait_until(lambda: get_tiles(session))
        status = session.get_status()
        can_continue.set()
    assert (len(tiles), status["is_indexing"], status["processed_count"]) == (18, True, 64)


def test_each_image_is_asked_once_and_suggestions_become_right(session):
    grids = label_grids(session, 7)
    expected_kinds = ["representative", *["uncertain"] * 2, *["random"] * 2, *["uncertain"] * 2]
    assert [grid["kind"] for grid in grids] == expected_kinds
    assert len({tile["index"] for grid in grids for tile in grid["tiles"]}) == 7 * 18
    assert all(tile["labels"] == (get_true_label(tile["name"]),) for tile in grids[-1]["tiles"])


def test_active_selection_leaves_the_random_sample_for_last(session):
    random_indices = {tile["index"] for tile in get_tiles(session, view="random", size=100)}
    [grid] = label_grids(session, 1, size=50)
    tiles = grid["tiles"] + get_tiles(session, size=100) + get_tiles(session, view="similar")[1:]
    assert len(random_indices) == 42
    assert random_indices.isdisjoint(tile["index"] for tile in tiles)


def test_estimate_scores_the_random_sample_without_learning_from_it(session):
    label_grids(session, 1)
    assert session.get_status()["estimate"] is None
    [grid] = label_grids(session, 1, lambda name: ["red"], view="random", size=30)
    correct_count = sum(get_true_label(tile["name"]) == "red" for tile in grid["tiles"])
    estimate = session.get_status()["estimate"]
    expected_interval = binomtest(correct_count, 30).proportion_ci(method="wilson")
    assert (estimate["accuracy"], estimate["count"]) == (correct_count / 30, 30)
    assert estimate["interval"] == pytest.approx(list(expected_interval))


@pytest.mark.parametrize("is_noisy", [False, True])
def test_more_labels_help_only_while_they_change_the_suggestions(session, is_noisy):
    rng = np.random.default_rng(0)
    label_grids(session, 4, lambda n: [rng.choice(CLASS_NAMES) if is_noisy else get_true_label(n)])
    assert session.get_status()["estimate"]["more_labels_help"] == is_noisy


def test_table_marks_suggestions_and_validates_on_the_random_sample(session):
    grids = label_grids(session, 5)
    session.save_suggestions()
    samples = read_table()
    user_names = {tile["name"] for grid in grids for tile in grid["tiles"]}
    random_names = {tile["name"] for grid in grids[3:] for tile in grid["tiles"]}
    assert len(samples) == 210
    assert {sample.source.name for sample in samples if not sample.is_suggestion} == user_names
    assert {sample.source.name for sample in samples if sample.split == "valid"} == random_names


def test_no_suggestions_are_saved_without_a_validation_split(session):
    label_grids(session, 2)
    session.save_suggestions()
    assert len(read_table()) == 36


def test_suggestions_can_be_turned_off(session):
    label_grids(session, 5)
    session.save_suggestions()
    session.apply_edit(SetOption(name="saves_suggestions", value=False))
    session.save_suggestions()
    assert len(read_table()) == 90


def test_restart_continues_with_the_same_estimate(photos):
    with open_pixel_session(photos) as session:
        label_grids(session, 5)
        expected = session.get_status()["estimate"], get_tiles(session)
    with open_pixel_session(photos) as session:
        assert (session.get_status()["estimate"], get_tiles(session)) == expected


def test_several_labels_are_suggested(session):
    def get_labels(name):
        return {"red": ("green", "red"), "green": ("green",), "blue": ()}[get_true_label(name)]

    session.apply_edit(SetOption(name="is_multilabel", value=True))
    label_grids(session, 2, get_labels)
    assert all(tile["labels"] == get_labels(tile["name"]) for tile in get_tiles(session))


@pytest.mark.parametrize("query", [{"view": "similar"}, {"view": "suggested", "class_name": "red"}])
def test_view_shows_the_images_of_one_class(session, query):
    label_grids(session, 1)
    assert {get_true_label(tile["name"]) for tile in get_tiles(session, **query)} == {"red"}


def test_skipped_image_is_not_asked_again(session):
    [tile] = get_tiles(session, size=1)
    assign_labels(session, {tile["index"]: None})
    assert tile["index"] not in [other["index"] for other in get_tiles(session, size=100)]
    assert [other["index"] for other in get_tiles(session, view="skipped")] == [tile["index"]]


def test_stale_tab_does_not_overwrite_a_label(session):
    assign_labels(session, {0: ["red"]})
    assert assign_labels(session, {0: ["blue"], 1: ["green"]}).conflicts == (0,)
    assert [sample.labels for sample in read_table()] == [("red",), ("green",)]


def test_stale_tab_does_not_undo_a_later_edit(session):
    assign_labels(session, {0: ["red"]})
    revision = session.get_status()["revision"]
    assign_labels(session, {1: ["green"]})
    with pytest.raises(UsageError, match="another tab"):
        session.undo_edit(revision)


def test_duplicate_group_is_labeled_once_and_unreadable_files_never():
    photos = write_tinted_images("photos", 4)
    shutil.copy(photos / "0.png", photos / "30.png")
    Image.open(photos / "0.png").save(photos / "33.bmp")
    Path(photos / "5.png").write_text("plain text")
    with open_pixel_session(photos) as session:
        grids = label_grids(session, 2)
        assert not get_tiles(session)
    group_sizes = [tile["group_size"] for grid in grids for tile in grid["tiles"]]
    assert sorted(group_sizes) == [1, 1, 1, 3]
    assert {"0.png", "30.png", "33.bmp"} <= {Path(s.source.name).name for s in read_table()}


def test_earlier_suggestions_start_a_session_and_yield_to_a_new_class(photos):
    old_labels = {"red": "red", "green": "green", "blue": "green"}
    rows = [f"{path},{old_labels[get_true_label(path)]},suggestion" for path in photos.iterdir()]
    Path("predictions.csv").write_text("\n".join(["path,label,label_source", *rows]))
    with open_pixel_session("predictions.csv") as session:
        [grid] = label_grids(session, 1)
        assert all(t["labels"] == (old_labels[get_true_label(t["name"])],) for t in grid["tiles"])
        tiles = get_tiles(session, view="random")
    assert [tile["labels"] for tile in tiles] == [(get_true_label(t["name"]),) for t in tiles]
