"""`hubel compare --search`."""

from types import SimpleNamespace
from unittest import mock

import pytest
from support.commands import run_hubel

import hubel
from hubel.analysis.comparison import search
from hubel.config.comparison import METHODS

INITIAL_FIELDS = {"arch": "mlp", "epochs": 2}


@pytest.fixture(scope="module")
def search_run(dataset_directory, tmp_path_factory):
    flags = (
        "--method",
        "mlp",
        "--search",
        "9m",
        "--json",
        "--out",
        tmp_path_factory.mktemp("search"),
    )
    with (
        mock.patch.object(search, "MAX_TRIAL_COUNT", 4),
        mock.patch.dict(METHODS, mlp=INITIAL_FIELDS),
        mock.patch.object(search, "prepare_run", wraps=search.prepare_run) as prepare_run,
    ):
        [record] = run_hubel("compare", dataset_directory, *flags).records
    datasets = [call.args[0] for call in prepare_run.call_args_list]
    return SimpleNamespace(record=record, trials=record["search"]["trials"], datasets=datasets)


def test_first_trial_is_the_initial_recipe(search_run):
    assert len(search_run.trials) == 4
    assert not search_run.trials[0]["changes"]


def test_trials_never_use_the_test_split(search_run):
    paths = {sample.source.origin for dataset in search_run.datasets for sample in dataset.samples}
    assert {path.parent.parent.name for path in paths} == {"train", "valid"}


def test_best_trial_is_written_as_a_recipe(search_run):
    best = min(
        search_run.trials, key=lambda trial: trial["error"] + search.LOSS_WEIGHT * trial["loss"]
    )
    expected = hubel.Recipe.create(**INITIAL_FIELDS | best["changes"])
    assert hubel.Recipe.create(search_run.record["recipe"]) == expected


def test_written_recipe_reproduces_the_accuracy(search_run, dataset_directory):
    model = hubel.train(dataset_directory, recipe=search_run.record["recipe"])
    expected = search_run.record["methods"][-1]["accuracy"]
    assert model.evaluate(dataset_directory).accuracy == expected


def test_any_exception_in_a_trial_becomes_a_failed_result(dataset_directory, monkeypatch):
    monkeypatch.setattr(search, "MAX_TRIAL_COUNT", 1)
    monkeypatch.setattr(search, "train_prepared", mock.Mock(side_effect=ZeroDivisionError))
    comparison = hubel.compare(dataset_directory, methods="linear", search="9m", effort="fast")
    assert comparison.results[-1].error == "No trial finished."
