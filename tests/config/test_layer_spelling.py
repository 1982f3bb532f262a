"""Alternative spellings in a recipe file."""

from pathlib import Path

import pytest

from hubel import Recipe


@pytest.fixture
def recipe():
    Path("r.toml").write_text(
        'optimizer = "AdamW"\ncolor = 0.2\n[[layers]]\ntype = "Max-Pool"\n[[layers]]\ntype = "ReLU"'
    )
    return Recipe.create("r.toml")


def test_keys_values_and_layer_types_are_normalized(recipe):
    assert recipe == Recipe(optimiser="adamw", colour=0.2, layers=["maxpool", "relu"])


def test_layers_survive_an_override(recipe):
    assert Recipe.create(recipe, seed=1).layers == recipe.layers
