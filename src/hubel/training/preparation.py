"""Prepares a run: plans it, decodes the samples, extracts frozen features and finds duplicates."""

import math
import os
from dataclasses import replace
from functools import partial

from torch import nn

from hubel import ranks
from hubel.config.hyperparameters import can_fine_tune
from hubel.config.recipe import Recipe
from hubel.core.dataset import Dataset
from hubel.core.plan import NetworkRequest, PlanRequest, TrainingMode, TrainingPlan
from hubel.core.task import LabelFormat, Task
from hubel.core.types import Array
from hubel.data.decoding import DecodedData, decode_samples
from hubel.data.duplicates import find_duplicates, merge_named_groups, merge_similar
from hubel.data.fingerprints import FingerprintMatcher
from hubel.data.loading import log_skipped
from hubel.errors import DataError
from hubel.inference.features import POOLED_FEATURES, NetworkInputs, extract_frozen_features
from hubel.nn.network import Network
from hubel.runtime.device import DeviceContext
from hubel.training.budget import select_stratified_subset
from hubel.training.context import DEFAULT_CONTEXT, RunContext
from hubel.training.manifest import write_manifest
from hubel.training.planning import build_network, resolve_plan
from hubel.training.prepared import InitialModel, PreparedRun, SampleGroups, TrainingData
from hubel.training.whitening import fit_whitening
from hubel.utils.logging import format_count, logger
from hubel.utils.sequences import sample_evenly


def prepare_run(
    dataset: Dataset,
    recipe: Recipe,
    context: RunContext = DEFAULT_CONTEXT,
    *,
    max_image_size: float = math.inf,
    module: nn.Module | None = None,
    read_cache: bool = True,
) -> PreparedRun:
    """Do all the work that precedes the validation split.

    Args:
        dataset: The training and validation samples.
        recipe: The user's settings.
        context: Supplies the deadline, and the saved plan of a resumed run.
        max_image_size: An additional limit on the resolution.
        module: The user's own network.
        read_cache: Whether cached features may be used. A run that is timed passes False.

    Returns:
        The decoded data and the model to start from.

    Raises:
        UsageError: If `recipe` does not suit the dataset.
        DataError: If too few samples are readable.
    """
    precision = recipe.precision or dataset.task_type.default_precision
    device_context = DeviceContext.select(recipe.device, precision)
    _check_same_dataset_on_all_ranks(dataset)
    request = PlanRequest(
        recipe=recipe,
        samples=dataset.samples,
        is_cpu=device_context.is_cpu,
        max_image_size=max_image_size,
    )
    resolved = ranks.run_on_rank_zero(
        partial(resolve_plan, dataset, request, device_context, context, module)
    )
    plan = resolved.plan
    device_context = replace(
        device_context, uses_bfloat16=resolved.uses_bfloat16, allows_int8=resolved.allows_int8
    )

    # The network is built before decoding, so that an invalid architecture is reported at once.
    network_request = NetworkRequest(plan=plan, recipe=recipe, module=module)
    network = build_network(dataset.task_type, network_request, device_context)
    _log_plan(network_request, network, device_context)

    decoded, unlabeled = _decode_dataset(dataset, plan, recipe.seed)
    decoded_parts = [decoded, unlabeled] if unlabeled else [decoded]
    skipped = dataset.skipped + [error for part in decoded_parts for error in part.skipped]
    log_skipped(skipped, dataset.modality.noun)
    is_subset = bool(plan.max_sample_count or plan.max_unlabeled_count)
    ranks.run_on_rank_zero(
        partial(
            write_manifest, context.directory, dataset, decoded_parts, has_all_digests=not is_subset
        )
    )
    task = dataset.task_type.from_samples(decoded.samples, recipe, dataset.name)

    if plan.mode.trains_head:
        network = _build_sized_network(network_request, task, decoded, device_context)
    else:
        network = network.with_new_head(task.output_count)
        device_context.move_module(network)
    task = task.adapt_to_network(network.config)
    model = InitialModel(
        plan=plan,
        device_context=device_context,
        network=network,
        inputs=NetworkInputs(decoded.arrays),
    )
    if plan.mode.extracts_features:
        may_fine_tune = can_fine_tune(recipe, len(decoded.samples), task.output_count)
        model = _extract_features(
            model, decoded, may_fine_tune=may_fine_tune, read_cache=read_cache
        )

    targets = task.encode_targets([sample.labels for sample in decoded.samples])
    groups = ranks.run_on_rank_zero(partial(find_groups, decoded, task.get_strata(targets), model))
    data = TrainingData(
        name=dataset.name,
        decoded=decoded,
        task=task,
        targets=targets,
        groups=groups,
        skipped=skipped,
        unlabeled=unlabeled,
    )
    return PreparedRun(recipe=recipe, data=data, model=model)


def prepare_alternative_run(prepared: PreparedRun, plan: TrainingPlan) -> PreparedRun:
    """Decode the samples of `prepared` again, for a `plan` that trains its head.

    Raises:
        DataError: If the samples have changed since `prepared` was made.
    """
    data = prepared.data
    decoded = decode_samples(data.decoded.samples, plan.preprocessor.apply_recipe(prepared.recipe))
    if decoded.digests != data.decoded.digests:
        raise DataError(
            f"The {data.noun}s in {data.name} changed during the run. "
            "Train again when nothing is modifying the files."
        )
    run = prepare_end_to_end_run(prepared, plan, decoded)
    if not plan.mode.extracts_features:
        return run
    model = _extract_features(run.model, decoded, may_fine_tune=False, read_cache=True)
    return replace(run, model=model)


def prepare_end_to_end_run(
    prepared: PreparedRun, plan: TrainingPlan, decoded: DecodedData
) -> PreparedRun:
    """Return a run of another network on the samples, targets and groups of `prepared`.

    Args:
        prepared: The original run.
        plan: The plan of the other network, whose head is trained by gradient descent.
        decoded: The same samples, as the preprocessor of `plan` decodes them.
    """
    device_context = prepared.model.device_context
    request = NetworkRequest(plan=plan, recipe=prepared.recipe)
    network = _build_sized_network(request, prepared.data.task, decoded, device_context)
    arrays = plan.preprocessor.modality.prepare_training_inputs(network, decoded.arrays)
    model = InitialModel(
        plan=plan, device_context=device_context, network=network, inputs=NetworkInputs(arrays)
    )
    return replace(prepared, data=replace(prepared.data, decoded=decoded), model=model)


def remove_private_labels(prepared: PreparedRun) -> PreparedRun:
    """Let the task drop the outputs that would reveal the labels of a few related samples."""
    data, model = prepared.data, prepared.model
    labels = [sample.labels for sample in data.decoded.samples]
    task = data.task.remove_private_labels(labels, data.groups.related_ids.tolist())
    if task == data.task:
        return prepared
    request = NetworkRequest(plan=model.plan, recipe=prepared.recipe)
    network = _build_sized_network(request, task, data.decoded, model.device_context)
    return replace(
        prepared,
        data=replace(data, task=task, targets=task.encode_targets(labels)),
        model=replace(model, network=network),
    )


def _check_same_dataset_on_all_ranks(dataset: Dataset) -> None:
    if ranks.get_world_size() == 1:
        return
    # Directories are ignored, because each node may mount the dataset at another path.
    listing = [
        (os.path.split(sample.source.name)[1], sample.labels, sample.split, sample.group_id)
        for sample in dataset.samples
    ]
    ranks.check_same_on_all_ranks(listing)


def _log_plan(request: NetworkRequest, network: Network, device_context: DeviceContext) -> None:
    plan = request.plan
    description = network.config.architecture
    if plan.ensemble_member:
        description += f" and a {plan.ensemble_member.architecture} network"
    if plan.is_scratch and request.module is None:
        description += " from scratch"
    world_size = ranks.get_world_size()
    hardware = f"{world_size} ranks of {device_context}" if world_size > 1 else device_context
    logger.info(f"Using {description} with {plan.preprocessor.description}, on {hardware}.")


def _decode_dataset(
    dataset: Dataset, plan: TrainingPlan, seed: int
) -> tuple[DecodedData, DecodedData | None]:
    """Return the labeled and the unlabeled samples that fit into the time limit, decoded."""
    samples = dataset.samples
    if plan.max_sample_count:
        has_classes = dataset.task_type.label_format in (LabelFormat.CLASS, LabelFormat.CLASS_LIST)
        samples = select_stratified_subset(
            samples, plan.max_sample_count, seed, has_classes=has_classes
        )
    decoded = decode_samples(samples, plan.preprocessor)
    if not dataset.unlabeled_samples:
        return decoded, None
    max_count = plan.max_unlabeled_count or len(dataset.unlabeled_samples)
    unlabeled_samples = sample_evenly(dataset.unlabeled_samples, max_count)
    return decoded, decode_samples(unlabeled_samples, decoded.preprocessor)


def _build_sized_network(
    request: NetworkRequest, task: Task, decoded: DecodedData, device_context: DeviceContext
) -> Network:
    """Build the network of `request` for the outputs of `task` and the inputs in `decoded`."""
    sized_request = replace(
        request,
        output_count=task.output_count,
        sample_count=len(decoded.samples),
        is_grayscale=decoded.is_grayscale,
    )
    return build_network(type(task), sized_request, device_context)


def _extract_features(
    model: InitialModel, decoded: DecodedData, *, may_fine_tune: bool, read_cache: bool
) -> InitialModel:
    """Run the frozen backbone once, and keep what gradient descent can start from."""
    trainable_fraction = None
    if model.plan.mode is TrainingMode.FINE_TUNING and may_fine_tune:
        config = model.plan.get_trainer_config()
        # The frozen stages' activations can only be reused if every epoch has the same inputs.
        trainable_fraction = None if config.transforms_inputs else config.trainable_fraction
    fit_whitening(model.network, decoded, model.device_context)
    features, inputs = extract_frozen_features(
        model.network,
        decoded,
        model.device_context,
        trainable_fraction=trainable_fraction,
        read_cache=read_cache,
    )
    if model.plan.mode in (TrainingMode.HEAD_TRAINING, TrainingMode.MEMORY_BANK):
        inputs = NetworkInputs(features, POOLED_FEATURES)
        # Only the head reads the patches, which are hundreds of times larger than the embedding.
        features = features.copy_columns(model.network.head.embedding_slice)
    return replace(model, features=features, inputs=inputs)


def _get_embedded_group_names(decoded: DecodedData) -> list[str]:
    """Return the group that each file names, unless anonymization has given all the same one."""
    names = [decoded.embedded_group_ids.get(digest, "") for digest in decoded.digests]
    group_count = len(set(names) - {""})
    if group_count == 1 and all(names):
        logger.warning(
            "All files have the same patient ID, so the split cannot keep patients apart. "
            "If there are several patients, name them in a `group` column."
        )
        return []
    if group_count:
        patients = format_count(group_count, "patient ID")
        logger.info(f"The files have {patients}. Files with the same ID form a group.")
    return names


def find_groups(decoded: DecodedData, strata: Array, model: InitialModel) -> SampleGroups:
    """Return the samples that a split must keep together. `strata` has each sample's class."""
    class_keys = [row.tobytes() for row in strata]
    fingerprints = decoded.fingerprints
    matchers = decoded.preprocessor.create_copy_matchers(fingerprints, decoded.arrays)
    duplicate_ids = find_duplicates(
        decoded.digests, matchers or [FingerprintMatcher(fingerprints)], class_keys
    )
    near_duplicate_ids = similar_ids = duplicate_ids
    if model.features is not None:
        near_duplicate_ids, similar_ids = merge_similar(
            duplicate_ids, model.features, model.network.head.embedding_slice, class_keys
        )
    group_names = [sample.group_id for sample in decoded.samples]
    embedded_names = _get_embedded_group_names(decoded)
    if any(embedded_names):
        near_duplicate_ids = merge_named_groups(near_duplicate_ids, embedded_names)
        similar_ids = merge_named_groups(similar_ids, embedded_names)
    return SampleGroups(
        duplicate_ids=duplicate_ids,
        related_ids=merge_named_groups(near_duplicate_ids, group_names),
        similar_ids=merge_named_groups(similar_ids, group_names),
    )
