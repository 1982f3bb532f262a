"""Knowledge distillation: trains a small student network on a teacher model's predictions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from hubel.config.effort import DEFAULT_BACKBONE, SMALL_BACKBONE
from hubel.config.hyperparameters import MIN_PRETRAINED_IMAGE_SIZE
from hubel.config.recipe import Recipe
from hubel.core.class_names import get_class_key
from hubel.core.dataset import Dataset, Sample
from hubel.core.task import Task
from hubel.core.types import FloatArray
from hubel.data.decoding import decode_samples
from hubel.errors import DataError, UsageError
from hubel.inference.engines.pytorch import require_torch_engine
from hubel.inference.features import compute_logits_from_cache
from hubel.inference.model import Model
from hubel.nn.backbones.timm_cnn import load_timm_model
from hubel.nn.factory import get_input_stride
from hubel.nn.hooks import count_flops
from hubel.nn.network import Network
from hubel.training.pipeline import train_prepared
from hubel.training.preparation import prepare_run
from hubel.utils.logging import format_list, logger

STUDENT_ARCHITECTURE = SMALL_BACKBONE
MAX_STUDENT_IMAGE_SIZE = 224
# The student's FLOPs as a fraction of the teacher's.
MAX_RELATIVE_COST = 0.5
MAX_ACCURACY_DROP = 0.01
TARGET_SAMPLES_SEEN = 8000


def distill_model(teacher: Model, samples: Sequence[Sample], architecture: str | None) -> Model:
    """Return a model that imitates `teacher` with at most half of its computation.

    Args:
        teacher: A trained image classifier.
        samples: Its training and validation samples.
        architecture: The student's timm backbone. With None, a small backbone is tried first, and
            if that loses accuracy, the teacher's own backbone at a lower resolution, whose broader
            pretraining a small dataset cannot transfer.

    Returns:
        The student.

    Raises:
        UsageError: If `teacher` was not trained by Hubel, or is too small already.
        DataError: If the classes of `samples` are not those of `teacher`.
    """
    teacher_config = teacher.card.network
    if teacher_config is None:
        raise UsageError(
            "--shrink does not apply to an unmodified timm classifier. "
            "Train a model on your own classes first."
        )
    student_architecture = architecture or STUDENT_ARCHITECTURE
    size = _select_image_size(teacher, student_architecture)
    if size is None:
        raise UsageError(
            f"This model is small already: {student_architecture} would save too little. "
            "Remove --shrink, or try --int8."
        )
    student = _train_student(
        teacher,
        samples,
        arch=student_architecture,
        size=size,
        depth=0.9,
        epochs=min(max(round(TARGET_SAMPLES_SEEN / len(samples)), 2), 20),
        learning_rate=5e-4,
        augment=True,
    )
    accuracy_drop = _get_accuracy(teacher) - _get_accuracy(student)
    has_default_backbone = (
        teacher_config.architecture == DEFAULT_BACKBONE and not teacher_config.scratch
    )
    if architecture or accuracy_drop <= MAX_ACCURACY_DROP or not has_default_backbone:
        return student
    size = _select_image_size(teacher, DEFAULT_BACKBONE)
    if size is None:
        return student
    logger.info(
        f"The student loses {100 * accuracy_drop:.1f} points of accuracy. "
        "Trying the model's own backbone at a lower resolution."
    )
    return max(student, _train_student(teacher, samples, size=size), key=_get_accuracy)


def _get_accuracy(model: Model) -> float:
    return float(model.scores.get("accuracy", 0))


def _train_student(teacher: Model, samples: Sequence[Sample], **recipe_fields: Any) -> Model:
    card = teacher.card
    recipe = Recipe.create(
        task=card.task.name,
        seed=card.recipe.seed,
        device=str(require_torch_engine(teacher.engine).device_context.device),
        mirror=card.recipe.mirror,
        bands=card.recipe.bands,
        learn_from_valid=True,
        **recipe_fields,
    )
    dataset = Dataset("the training data", list(samples), card.task.name, card.modality.name)
    prepared = prepare_run(dataset, recipe)
    columns = _match_classes(prepared.data.task, card.task)
    probabilities = _compute_probabilities(teacher, prepared.data.decoded.samples)[:, columns]
    data = replace(prepared.data, teacher_probabilities=probabilities)
    return train_prepared(replace(prepared, data=data)).model


def _match_classes(student_task: Task, teacher_task: Task) -> list[int]:
    """Return the index of the teacher's output for each of the student's classes."""
    student_keys = [get_class_key(name) for name in student_task.output_names]
    index_by_key = {
        get_class_key(name): index for index, name in enumerate(teacher_task.output_names)
    }
    if unmatched_keys := sorted(index_by_key.keys() ^ student_keys):
        raise DataError(
            f"The classes of the data are not the model's. These differ: "
            f"{format_list(unmatched_keys)}. Pass the model's own training data with --data."
        )
    return [index_by_key[key] for key in student_keys]


def _compute_probabilities(teacher: Model, samples: Sequence[Sample]) -> FloatArray:
    engine = require_torch_engine(teacher.engine)
    assert isinstance(engine.source_network, Network)
    decoded = decode_samples(samples, teacher.card.preprocessing)
    if decoded.skipped:
        raise DataError(
            f"An image changed during the run: {decoded.skipped[0]}. "
            "Export again when nothing is modifying the files."
        )
    logits = compute_logits_from_cache(engine.source_network, decoded, engine.device_context)
    return teacher.card.task.activate_logits(logits)


def _select_image_size(teacher: Model, architecture: str) -> int | None:
    """Return the largest size, up to the teacher's, at which `architecture` is cheap enough."""
    engine = require_torch_engine(teacher.engine)
    height, width, _ = teacher.card.preprocessing.shape
    teacher_input = torch.zeros(1, 3, height, width, device=engine.device_context.device)
    max_flops = MAX_RELATIVE_COST * count_flops(engine.fused_network, teacher_input)
    backbone = load_timm_model(architecture).body.eval()
    stride = get_input_stride(architecture)
    teacher_size = round((height * width) ** 0.5 / stride) * stride
    max_size = min(max(teacher_size, MIN_PRETRAINED_IMAGE_SIZE), MAX_STUDENT_IMAGE_SIZE)
    for size in range(max_size // stride * stride, MIN_PRETRAINED_IMAGE_SIZE - 1, -stride):
        if count_flops(backbone, torch.zeros(1, 3, size, size)) <= max_flops:
            return size
    return None
