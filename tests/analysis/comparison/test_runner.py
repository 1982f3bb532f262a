"""`hubel compare` with every method."""

import csv
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.commands import run_hubel
from torch import nn

import hubel
from hubel.classic import fisher, sparse
from hubel.config.comparison import METHODS
from hubel.errors import DataError

RECIPE_NAME = "=mine$<b>"


@pytest.fixture(scope="module")
def comparison(dataset_directory, tmp_path_factory):
    """All built-in methods, shortened, with one architecture that fails and one recipe."""
    directory = tmp_path_factory.mktemp("output")
    with pytest.MonkeyPatch.context() as monkeypatch, chdir(directory):
        monkeypatch.setattr(fisher, "FIT_DESCRIPTOR_COUNT", 2000)
        monkeypatch.setattr(sparse, "FIT_PATCH_COUNT", 4000)
        for name in ("mlp", "scratch"):
            monkeypatch.setitem(METHODS, name, METHODS[name] | {"epochs": 12})
        for name in ("dbn", "autoencoder"):
            monkeypatch.setitem(
                METHODS, name, METHODS[name] | {"epochs": 12, "pretraining_epochs": 2}
            )
        Path(f"{RECIPE_NAME}.toml").write_text("layers = ['linear']\nepochs = 2")
        flags = (
            "--effort",
            "fast",
            "--arch",
            "nonesuch",
            "--recipe",
            f"{RECIPE_NAME}.toml",
            "--json",
        )
        result = run_hubel("compare", dataset_directory, *flags)
    [record] = result.records
    return SimpleNamespace(
        exit_code=result.exit_code,
        record=record,
        methods={method["name"]: method for method in record["methods"]},
        directory=directory,
    )


@pytest.mark.slow
class TestAllMethods:
    def test_failure_is_reported_and_later_methods_still_run(self, comparison):
        assert comparison.exit_code == 1
        assert list(comparison.methods) == [*METHODS, "nonesuch", RECIPE_NAME]
        assert "not a timm model" in comparison.methods["nonesuch"]["error"]

    def test_predefined_test_split_is_used(self, comparison):
        assert comparison.record["count"] == 30

    @pytest.mark.parametrize("name", [*METHODS, RECIPE_NAME])
    def test_method_has_an_interval_and_costs(self, comparison, name):
        method = comparison.methods[name]
        low, high = method["interval"]
        assert low <= method["accuracy"] <= high + 1e-9
        assert min(method["seconds"], method["pictures_per_second"], method["bytes"]) > 0

    @pytest.mark.parametrize("name", ["sift-fisher", "sparse-coding", "scratch", "pretrained"])
    def test_method_with_local_features_is_accurate(self, comparison, name):
        assert comparison.methods[name]["accuracy"] >= 0.8

    def test_page_escapes_names_and_embeds_its_figures(self, comparison):
        page = (comparison.directory / comparison.record["page"]).read_text()
        assert "&lt;b&gt;" in page
        assert "<b>" not in page
        assert page.count("data:image/png") == 6

    def test_table_escapes_formulas(self, comparison):
        table = (comparison.directory / "d-comparison/results.csv").read_text()
        rows = list(csv.DictReader(table.splitlines()))
        assert len(rows) == 10
        assert rows[-1]["name"] == f"'{RECIPE_NAME}"

    def test_learned_dictionary_is_written(self, comparison):
        assert (comparison.directory / "d-comparison/sparse-coding-dictionary.png").exists()


def test_interrupt_keeps_the_finished_results(dataset_directory, run_command, interrupt):
    result = run_command("compare", dataset_directory, "--method", "linear,mlp")
    assert result.exit_code == 130
    assert "results so far" in result.stderr
    assert "linear makes the fewest" in Path("d-comparison/index.html").read_text()


def test_custom_module_with_a_convolution_counts_as_a_cnn(dataset_directory):
    module = nn.Sequential(nn.Conv2d(3, 2, 8, 8), nn.Flatten(), nn.Linear(8, 2))
    result = hubel.compare(dataset_directory, methods="linear", add=module, epochs=1, effort="fast")
    assert [method.is_convolutional for method in result.results] == [False, True]


def test_texts_are_rejected():
    with pytest.raises(DataError, match="one label each"):
        hubel.compare((["good", "bad"] * 2, list("abab")))
