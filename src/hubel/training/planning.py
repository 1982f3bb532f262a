"""Chooses the plan of a run, and builds the network that the plan describes."""

import math
from functools import partial
from typing import TYPE_CHECKING

from hubel.config.recipe import Recipe
from hubel.config.registry import TASKS
from hubel.config.validation import FrozenConfig
from hubel.core.capabilities import Capability, require_capability
from hubel.core.dataset import Dataset
from hubel.core.modality import get_modalities
from hubel.core.plan import NetworkRequest, PlanRequest, TrainingPlan
from hubel.core.task import Task
from hubel.errors import UsageError
from hubel.inference.features import measure_seconds_per_input
from hubel.nn.network import Network
from hubel.runtime.device import DeviceContext
from hubel.runtime.random_state import fork_generators
from hubel.training.budget import limit_unlabeled_count, select_affordable_plan
from hubel.training.context import RunContext

if TYPE_CHECKING:
    from torch import nn

_PLAN_FILE = "plan.json"


class ResolvedPlan(FrozenConfig):
    """The choices that depend on the hardware. Every rank and every resumed run follows them."""

    plan: TrainingPlan
    uses_bfloat16: bool
    allows_int8: bool = False


def resolve_plan(
    dataset: Dataset,
    request: PlanRequest,
    device_context: DeviceContext,
    context: RunContext,
    module: "nn.Module | None",
) -> ResolvedPlan:
    """Return the saved plan of a resumed run, or create and save one. Call on rank 0 only."""
    if text := context.directory.read_text(_PLAN_FILE):
        return ResolvedPlan.model_validate_json(text)
    plan = create_plan(dataset, request.recipe, device_context, request.max_image_size)
    if request.recipe.time:
        measure = partial(measure_plan, dataset.task_type, request.recipe, device_context, module)
        plan = select_affordable_plan(plan, request, measure, context.deadline)
        plan = limit_unlabeled_count(plan, dataset.unlabeled_samples, context.deadline)
    resolved = ResolvedPlan(
        plan=plan,
        uses_bfloat16=device_context.uses_bfloat16,
        allows_int8=device_context.allows_int8,
    )
    context.directory.write_text(_PLAN_FILE, resolved.model_dump_json())
    return resolved


def create_plan(
    dataset: Dataset,
    recipe: Recipe,
    device_context: DeviceContext,
    max_image_size: float = math.inf,
) -> TrainingPlan:
    """Let the task and the modality of `dataset` make the choices that `recipe` leaves open.

    Raises:
        UsageError: If `recipe` has a setting that does not apply to them.
    """
    if recipe.adversarial or recipe.fooling:
        require_capability(Capability.ADVERSARIAL_TRAINING, dataset.task_type)
    _check_recipe_fields(dataset, recipe)
    request = PlanRequest(
        recipe=recipe,
        samples=dataset.samples,
        is_cpu=device_context.is_cpu,
        max_image_size=max_image_size,
    )
    plan = dataset.task_type.create_plan(dataset.modality, request)
    return plan.model_copy(update={"preprocessor": plan.preprocessor.apply_recipe(recipe)})


def build_network(
    task_type: type[Task], request: NetworkRequest, device_context: DeviceContext
) -> Network:
    """Return the network of `request` on the device, initialized from the recipe's seed."""
    with fork_generators(request.recipe.seed, device_context.device):
        network = task_type.build_network(request.plan.preprocessor.modality, request)
    device_context.move_module(network)
    return network


def _check_recipe_fields(dataset: Dataset, recipe: Recipe) -> None:
    """Reject the recipe keys that only other modalities or tasks accept."""
    accepted_fields = dataset.task_type.get_recipe_fields(dataset.modality)
    specific_fields = {
        name
        for task_type in TASKS.load_classes()
        for modality in get_modalities()
        for name in task_type.get_recipe_fields(modality)
    }
    for name, value in recipe:
        if value is not None and name in specific_fields - accepted_fields:
            raise UsageError(
                f"`{name}` does not apply to task={dataset.task_name} with "
                f"medium={dataset.modality_name}. Remove it from the recipe."
            )


def measure_plan(
    task_type: type[Task],
    recipe: Recipe,
    device_context: DeviceContext,
    module: "nn.Module | None",
    plan: TrainingPlan,
) -> float:
    """Return the seconds per input of feature extraction with the network of `plan`."""
    request = NetworkRequest(plan=plan, recipe=recipe, module=module)
    network = build_network(task_type, request, device_context)
    return measure_seconds_per_input(network, plan.preprocessor, device_context)
