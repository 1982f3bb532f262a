import re
from pathlib import Path

import pytest

from hubel import Recipe
from hubel.errors import UsageError


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("10m", 600), ("1h 30 min", 5400)])
def test_a_duration_is_parsed_to_seconds(text, seconds):
    assert Recipe.create(time=text).time == seconds


def test_keyword_fields_override_the_file():
    Path("recipe.toml").write_text("epochs = 3\nseed = 4")
    assert Recipe.create("recipe.toml", epochs=5) == Recipe(epochs=5, seed=4)


def test_a_bundled_recipe_is_found_by_name():
    assert Recipe.create("imagenet-resnet50").arch == "resnet50"


def test_a_misspelled_key_gets_a_suggestion():
    with pytest.raises(UsageError, match="Did you mean epochs"):
        Recipe.create(epoch=3)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"size": 4}, "size: .* 8, not 4"),
        ({"task": "boxes"}, "task: expected one of label, .* not 'boxes'"),
        ({"medium": "smell"}, "medium: expected one of image, .* not 'smell'"),
        ({"components": 3}, "components=3 requires `normalise`"),
    ],
)
def test_an_error_names_the_key_its_value_and_the_constraint(fields, message):
    with pytest.raises(UsageError, match=message):
        Recipe.create(**fields)


def test_every_field_is_documented():
    documented = re.findall(r"^\s+(\w+): ", Recipe.__doc__, re.MULTILINE)
    assert documented == list(Recipe.model_fields)
