import numpy as np
import pytest

from hubel import Recipe
from hubel.core.dataset import Dataset, Sample
from hubel.core.input_source import InputSource
from hubel.core.plan import PlanRequest, TrainingMode
from hubel.errors import UsageError
from hubel.runtime.device import DeviceContext
from hubel.training.context import RunContext
from hubel.training.planning import create_plan, resolve_plan
from hubel.training.run_directory import RunDirectory
from hubel.training.selection import STRATEGIES

SAMPLES = [Sample(InputSource("#0", np.zeros((32, 32, 3), np.uint8)), ("disc",))] * 20
DATASET = Dataset("data", SAMPLES)


@pytest.mark.parametrize("fields", [{"frames": 4}, {"beams": 2}, {"word_dropout": 0.1}])
def test_recipe_key_of_another_modality_or_task_is_rejected(fields):
    [key] = fields
    with pytest.raises(UsageError, match=f"`{key}` does not apply"):
        create_plan(DATASET, Recipe(**fields), DeviceContext.select("cpu"))


def test_resumed_run_follows_the_saved_plan_and_precision(tmp_path):
    context = RunContext(directory=RunDirectory(tmp_path))

    def resolve(recipe, precision):
        request = PlanRequest(recipe=recipe, samples=SAMPLES, is_cpu=True)
        return resolve_plan(DATASET, request, DeviceContext.select("cpu", precision), context, None)

    saved = resolve(Recipe(scratch=True), "float32")
    assert resolve(Recipe(), "bfloat16") == saved


def test_every_training_mode_has_a_strategy():
    assert set(STRATEGIES) == set(TrainingMode)
