"""Inspecting a trained model or an untrained network, optionally on data."""

import copy
from typing import NamedTuple, override

import numpy as np
import torch
from torch import Tensor, nn

from hubel.analysis.inspection import gradients
from hubel.analysis.inspection.layers import extract_first_filters, summarize_layers
from hubel.analysis.inspection.result import Inspection
from hubel.config.recipe import CUSTOM_LAYERS_ARCH, CUSTOM_MODULE_ARCH, Recipe
from hubel.core.capabilities import Capability, has_capability
from hubel.core.categorical import CategoricalTask
from hubel.core.dataset import Dataset
from hubel.core.plan import NetworkRequest, PlanRequest
from hubel.core.preprocessor import Preprocessor
from hubel.core.task import LabelLists, Task
from hubel.data.decoding import DecodedData, decode_samples
from hubel.data.loading import log_skipped
from hubel.errors import DataError, UsageError
from hubel.inference.engines.pytorch import require_torch_engine
from hubel.inference.model import Model
from hubel.nn.backbones import presets
from hubel.nn.backbones.timm_cnn import get_pretrained_config
from hubel.nn.hooks import format_layer_name
from hubel.nn.network import BaseNetwork, Network, TimmClassifier
from hubel.runtime.device import DeviceContext, convert_input
from hubel.runtime.random_state import fork_generators
from hubel.utils.sequences import sample_evenly

# Layer statistics are measured on about this many pixels, within these sample counts.
_PIXEL_BUDGET = 2**21
_MIN_SAMPLE_COUNT = 32
_MAX_SAMPLE_COUNT = 512
_BATCH_PIXEL_COUNT = 2**18


class _Benchmark(NamedTuple):
    """The dataset that an untrained network is shaped for, so that its costs match the papers'."""

    channel_count: int
    image_size: int
    class_count: int


_MNIST = _Benchmark(channel_count=1, image_size=28, class_count=10)
_CIFAR_10 = _Benchmark(channel_count=3, image_size=32, class_count=10)
_IMAGENET = _Benchmark(channel_count=3, image_size=224, class_count=1000)
_BENCHMARK_SAMPLE_COUNT = 50_000


def inspect_model(model: Model, name: str, dataset: Dataset | None, *, check: bool) -> Inspection:
    """Inspect a trained model.

    Args:
        model: A model with a PyTorch network.
        name: The model's name in the result and in messages.
        dataset: Samples to measure the activations and the gradients on.
        check: Whether to compare backpropagation with central differences.

    Raises:
        UsageError: If the model cannot be inspected.
        DataError: If `dataset` has fewer than two readable samples.
    """
    card = model.card
    card.require_capability(Capability.INSPECTION)
    decoded = _decode_subset(dataset, card.preprocessing) if dataset else None
    network = copy.deepcopy(require_torch_engine(model.engine).source_network).cpu()
    network.to(memory_format=torch.contiguous_format)
    return _inspect_network(
        network, name, card.preprocessing, card.task, decoded, is_trained=True, check=check
    )


def inspect_untrained(
    recipe: Recipe,
    module: nn.Module | None,
    dataset: Dataset | None,
    *,
    class_count: int | None,
    channel_count: int | None,
    check: bool,
) -> Inspection:
    """Inspect an image classifier as training from scratch would initialize it.

    Args:
        recipe: The architecture and its settings.
        module: The user's own network.
        dataset: Labeled images, which determine the input size, the channels and the classes.
        class_count: Without `dataset`, the number of classes.
        channel_count: Without `dataset`, 1 or 3.
        check: Whether to compare backpropagation with central differences.

    Raises:
        UsageError: If `dataset` is not for an image classifier, or the network cannot be built.
        DataError: If `dataset` has fewer than two readable samples.
    """
    # An empty dataset has the default task and modality: single-label image classification.
    source = dataset or Dataset("", [])
    modality, task_type = source.modality, source.task_type
    if not (
        task_type.has_labels and has_capability(Capability.CUSTOM_NETWORK, task_type, modality)
    ):
        raise UsageError(
            f"An untrained network can be inspected only on labeled images, unlike {source.name}. "
            "Train a model first, and inspect that."
        )
    benchmark = _get_benchmark(recipe)
    if not dataset:
        recipe = Recipe.create(recipe, size=recipe.size or benchmark.image_size)
    request = PlanRequest(
        recipe=Recipe.create(recipe, scratch=True),
        samples=source.samples,
        is_cpu=True,
        assumed_sample_count=_BENCHMARK_SAMPLE_COUNT,
    )
    plan = modality.create_plan(request)

    decoded = None
    if dataset:
        decoded = _decode_subset(dataset, plan.preprocessor)
        task = task_type.from_samples(dataset.samples, recipe, dataset.name)
        is_grayscale = decoded.is_grayscale
    else:
        class_names = list(map(str, range(class_count or benchmark.class_count)))
        task = task_type.model_validate({"class_names": class_names})
        is_grayscale = (channel_count or benchmark.channel_count) == 1
    network_request = NetworkRequest(
        plan=plan,
        recipe=recipe,
        output_count=task.output_count,
        sample_count=request.sample_count,
        is_grayscale=is_grayscale,
        module=module,
    )
    with fork_generators(recipe.seed):
        network = modality.build_network(network_request)
        if decoded:
            cpu = DeviceContext.select("cpu", "float32")
            modality.fit_input_normalization(network, recipe, decoded.arrays, cpu)
        return _inspect_network(
            network,
            plan.architecture,
            plan.preprocessor,
            task,
            decoded,
            is_trained=False,
            check=check,
        )


def _get_benchmark(recipe: Recipe) -> _Benchmark:
    architecture = CUSTOM_LAYERS_ARCH if recipe.layers else recipe.arch or presets.SMALL
    if architecture in (presets.SMALL, CUSTOM_LAYERS_ARCH, CUSTOM_MODULE_ARCH):
        return _CIFAR_10
    if architecture in presets.FIXED_PRESETS:
        return _MNIST
    if architecture == presets.ALEXNET:
        return _IMAGENET
    _, image_size, _ = get_pretrained_config(architecture)["input_size"]
    return _IMAGENET._replace(image_size=int(image_size))


def _decode_subset(dataset: Dataset, preprocessor: Preprocessor) -> DecodedData:
    count = min(max(_PIXEL_BUDGET // preprocessor.input_cost, _MIN_SAMPLE_COUNT), _MAX_SAMPLE_COUNT)
    decoded = decode_samples(sample_evenly(dataset.samples, count), preprocessor)
    noun = dataset.modality.noun
    log_skipped(decoded.skipped, noun)
    if len(decoded.samples) < 2:
        raise DataError(f"Fewer than two of the {noun}s in {dataset.name} could be read.")
    return decoded


class _LogitPath(nn.Module):
    """A network from normalized inputs to logits, without test-time transforms or OOD detector."""

    def __init__(self, network: BaseNetwork) -> None:
        super().__init__()
        self.network = network

    @override
    def forward(self, x: Tensor) -> Tensor:
        network = self.network
        if isinstance(network, TimmClassifier):
            return network.compute_logits([network.body(x)])
        assert isinstance(network, Network)
        member = network.ensemble_member
        member_maps = member.compute_feature_maps(x) if member else []
        return network.compute_logits(network.compute_head_inputs(x) + member_maps)

    def format_name(self, path: str) -> str:
        """Return the name that the architecture gives to the submodule or parameter at `path`."""
        match path.split(".")[1:]:
            case ["backbone", "stages", index, *rest] if isinstance(self.network, Network):
                stage_name = self.network.config.stage_names[int(index)]
                parts = [stage_name, *rest] if stage_name else rest
            case ["ensemble_member", "backbone", "stages", _, *rest]:
                parts = ["ensemble_member", format_layer_name(".".join(rest))]
            case ["head", "linear", *rest]:
                parts = ["classifier", *rest]
            case ["body", *parts] | parts:
                pass
        return format_layer_name(".".join(parts)) or "module"


def _inspect_network(
    network: BaseNetwork,
    name: str,
    preprocessor: Preprocessor,
    task: Task,
    decoded: DecodedData | None,
    *,
    is_trained: bool,
    check: bool,
) -> Inspection:
    module = _LogitPath(network).eval()
    inputs = network.normalization(_create_inputs(preprocessor, decoded)).contiguous()
    layers = summarize_layers(module, inputs[:1], name)
    compute_loss = _create_loss_function(task, decoded)
    checks = gradients.check_gradients(module, inputs[:1], compute_loss) if check else None
    if decoded:
        # Untrained batch normalization has no running statistics, so it must use the batch's.
        module.train(not is_trained)
        batch_size = max(_BATCH_PIXEL_COUNT // preprocessor.input_cost, 2)
        gradients.measure_layer_statistics(module, layers, inputs, batch_size, compute_loss)
    filters = None
    if not preprocessor.has_variable_length:
        filters = extract_first_filters(module, layers, inputs.shape[1:])
    for layer in layers.values():
        layer.name = module.format_name(layer.name)
    return Inspection(
        name=name,
        is_trained=is_trained,
        input_shape=tuple(inputs.shape[1:]),
        layers=list(layers.values()),
        parameter_count=sum(parameter.numel() for parameter in module.parameters()),
        sample_count=len(inputs) if decoded else 0,
        checks=checks and [item._replace(name=module.format_name(item.name)) for item in checks],
        filters=None if filters is None else filters.permute(0, 2, 3, 1).numpy(),
    )


def _create_inputs(preprocessor: Preprocessor, decoded: DecodedData | None) -> Tensor:
    """Return the start of each decoded sample, or else one random input."""
    shape, dtype = preprocessor.shape, preprocessor.dtype
    if decoded:
        count = len(decoded.arrays)
        batch = decoded.arrays.read_random_crops(range(count), shape[0], np.zeros(count))
    else:
        # Other types than bytes hold token IDs, and only ID 1 is in every vocabulary.
        value_limit = 256 if dtype is np.uint8 else 2
        batch = np.random.default_rng(0).integers(1, value_limit, (1, *shape), dtype)
    return convert_input(torch.from_numpy(batch))


def _create_loss_function(task: Task, decoded: DecodedData | None) -> gradients.LossFunction:
    targets = torch.from_numpy(task.encode_targets(_get_valid_labels(task, decoded)))
    criterion = task.create_criterion()
    return lambda logits, indices: criterion(logits, targets[indices]).sum()


def _get_valid_labels(task: Task, decoded: DecodedData | None) -> LabelLists:
    """Return labels that `task` can encode, with substitutes for missing and unknown ones."""
    labels = [sample.labels for sample in decoded.samples] if decoded else [("",)]
    if isinstance(task, CategoricalTask):
        class_names = task.class_names
        return [
            row
            if all(row) and not task.find_unknown_classes([row])
            else (class_names[index % len(class_names)],)
            for index, row in enumerate(labels)
        ]
    if decoded:
        return labels
    # Any prediction is a valid label. Nonzero logits keep the loss from starting at its minimum.
    logits = np.ones((1, task.output_count), np.float32)
    return [output.labels for output in task.decode_predictions(task.activate_logits(logits), 1)]
