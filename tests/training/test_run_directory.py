from pathlib import Path

import pytest

from hubel import Recipe
from hubel.errors import DataError, ModelError, UsageError
from hubel.training.run_directory import lock_run_directory, read_unfinished_recipe

OUTPUT_DIRECTORY = Path("m")
RECIPE = Recipe(epochs=3)


def start_run(*, resume=False, overwrite=False):
    return lock_run_directory(OUTPUT_DIRECTORY, RECIPE, resume=resume, overwrite=overwrite)


def fail_run(error, checkpoint_count):
    with pytest.raises(type(error)), start_run() as directory:
        for index in range(checkpoint_count):
            directory.write_text(f"{index}.pt", "")
        raise error


@pytest.fixture
def unfinished_run():
    fail_run(KeyboardInterrupt(), checkpoint_count=1)
    return OUTPUT_DIRECTORY / ".unfinished"


def test_resume_may_change_the_time_limit(unfinished_run):
    assert read_unfinished_recipe(OUTPUT_DIRECTORY, Recipe(time=60)) == Recipe(epochs=3, time=60)


def test_resume_may_not_change_the_epochs(unfinished_run):
    with pytest.raises(UsageError, match="began with epochs = 3"):
        read_unfinished_recipe(OUTPUT_DIRECTORY, Recipe(epochs=4))


def test_run_of_a_newer_format_is_rejected(unfinished_run):
    (unfinished_run / "version").write_text("99")
    with pytest.raises(ModelError, match=r"another version.*run format 99.*--overwrite"):
        read_unfinished_recipe(OUTPUT_DIRECTORY, RECIPE)


def test_run_without_a_version_is_rejected(unfinished_run):
    (unfinished_run / "version").unlink()
    with pytest.raises(ModelError, match=r"another version.*run format 1,"):
        read_unfinished_recipe(OUTPUT_DIRECTORY, RECIPE)


def test_checkpoints_are_not_replaced_by_default(unfinished_run):
    with pytest.raises(ModelError, match="--resume"), start_run():
        pass


def test_overwrite_deletes_checkpoints(unfinished_run):
    with start_run(overwrite=True) as directory:
        assert not directory.has_files("*.pt")


def test_concurrent_run_is_rejected():
    with start_run(), pytest.raises(ModelError, match="Another run"), start_run(resume=True):
        pass


@pytest.mark.parametrize("checkpoint_count", [0, 1])
def test_failed_run_is_kept_only_if_it_has_a_checkpoint(checkpoint_count):
    fail_run(DataError(), checkpoint_count)
    assert OUTPUT_DIRECTORY.exists() == bool(checkpoint_count)
