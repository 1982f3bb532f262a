"""The initial image network: a pretrained backbone, a saved model, or random weights."""

import math

import torch
from torch import nn

from hubel.config.effort import EFFORT_PRESETS
from hubel.config.layers import LayerList, LinearConfig
from hubel.config.network import MAX_FEATURE_COUNT, NetworkConfig, ScratchConfig
from hubel.core.plan import NetworkRequest
from hubel.errors import UsageError
from hubel.modalities.image.normalization import create_projection_config
from hubel.modalities.image.preprocessing import ImagePreprocessor
from hubel.modalities.image.tiled_network import build_patch_network
from hubel.nn.backbones import presets
from hubel.nn.backbones.base import PooledStage, SingleStageBackbone
from hubel.nn.backbones.custom import wrap_custom_module
from hubel.nn.backbones.scratch import (
    check_parameter_count,
    create_scratch_stage,
    get_stage_input_shape,
    measure_feature_width,
)
from hubel.nn.backbones.timm_cnn import load_timm_model
from hubel.nn.factory import create_timm_network, load_network, trace_custom_module
from hubel.nn.hooks import probe_module
from hubel.nn.initialization import initialize_weights, select_default_init
from hubel.nn.network import Network


def build_image_network(request: NetworkRequest) -> Network:
    """Return the network that `request.plan` starts from.

    Raises:
        UsageError: If the network is invalid, or does not accept the planned input size.
    """
    plan = request.plan
    if plan.is_scratch:
        network = _build_scratch_network(request)
        if request.module is not None and not request.sample_count:
            trace_custom_module(network)  # Reject a module that cannot be saved before training.
        return network
    if plan.source_model_directory:
        _, network = load_network(plan.source_model_directory)
        network.set_output_scorer(None)
        if network.config.tile_grid:
            raise UsageError(
                f"arch='{plan.source_model_directory}' is a tiled model, whose backbone was not "
                f"trained. Use --arch {network.config.architecture} with --tile instead."
            )
    else:
        network = create_timm_network(load_timm_model(plan.architecture), request.output_count)
    transforms = () if network.config.scratch else plan.test_time_transforms
    network = network.with_new_head(request.output_count, transforms)
    assert isinstance(plan.preprocessor, ImagePreprocessor)
    height, width = plan.preprocessor.tile_shape
    network.backbone.set_input_size(height, width)
    module = network if network.config.scratch else network.body
    images = torch.zeros(1, 3, height, width)
    probe_module(module, images, network.config.architecture)
    network = network if plan.mode.trains_head else network.with_extended_pooling(images)
    if not plan.preprocessor.tile_grid:
        return network
    if network.config.has_single_stage:
        raise UsageError(
            f"--tile requires a timm backbone, which arch='{plan.architecture}' lacks."
        )
    network = network.with_tile_grid(plan.preprocessor.tile_grid)
    return build_patch_network(network, images) if plan.mode.trains_head else network


def _build_scratch_network(request: NetworkRequest) -> Network:
    plan, recipe = request.plan, request.recipe
    trainer = plan.get_trainer_config()
    height, width, _ = plan.preprocessor.shape
    input_shape = 1 if request.is_grayscale else 3, height, width
    layers = _select_layers(request, input_shape)
    classifier = None
    if request.module is not None:
        scratch, stage, classifier = _wrap_module(request, request.module)
    else:
        input_shape = input_shape if layers else (3, height, width)
        is_flattened = layers is not None and layers[0].type in ("linear", "flatten")
        projection = create_projection_config(recipe, input_shape, is_flattened=is_flattened)
        scratch = ScratchConfig(input_shape=input_shape, projection=projection, layers=layers)
        check_parameter_count(plan.architecture, scratch)
        stage = create_scratch_stage(plan.architecture, scratch)

    inputs = torch.rand(2, *get_stage_input_shape(scratch))
    feature_width = measure_feature_width(stage, inputs, plan.architecture)
    if trainer.progressive_resizing and not _accepts_smaller_images(stage, scratch, feature_width):
        raise UsageError(
            "rising_size=true requires a network that accepts smaller images: one that ends in "
            "global pooling, with `normalise` set to none, mean or standard."
        )
    if feature_width > MAX_FEATURE_COUNT:
        raise UsageError(
            f"The network ends in {feature_width:,} features, more than the limit of "
            f"{MAX_FEATURE_COUNT:,}. Add pooling or a larger stride, or use a smaller --size."
        )
    config = NetworkConfig(
        architecture=plan.architecture,
        feature_widths=[feature_width],
        test_time_transforms=plan.test_time_transforms,
        scratch=scratch,
        flip_aware=trainer.augmentation.horizontal_flip and not recipe.mirror,
    )
    network = Network(config, SingleStageBackbone(stage), request.output_count)
    output_layer = network.head.linear
    if init := recipe.init or select_default_init(plan.architecture, layers):
        initialize_weights(stage, output_layer, init)
    elif classifier is not None:
        output_layer.bias.data.zero_()
        output_layer.load_state_dict(classifier.state_dict(), strict=False)
    # The remaining columns are the flip-dependent features, which start without any effect.
    output_layer.weight.data[:, feature_width:] = 0
    return network


def _select_layers(request: NetworkRequest, input_shape: tuple[int, int, int]) -> LayerList | None:
    """Return the layer list of a preset or of the recipe, or None for any other architecture."""
    architecture, recipe = request.plan.architecture, request.recipe
    if architecture == presets.SMALL:
        # The network's capacity grows with the number of pixel values in the dataset.
        channels = min(max(math.sqrt(request.sample_count * math.prod(input_shape)) / 192, 24), 64)
        channels *= EFFORT_PRESETS[recipe.effort].scratch_width_multiplier
        return presets.create_small_layers(8 * max(round(channels / 8), 2), input_shape[1:])
    if not recipe.layers:
        create_layers = presets.FIXED_PRESETS.get(architecture)
        return create_layers() if create_layers else None
    layers = [layer for layer in recipe.layers if layer.type != "softmax"] or [LinearConfig()]
    last_layer = layers[-1]
    if isinstance(last_layer, LinearConfig) and last_layer.units:
        if request.sample_count and last_layer.units != request.output_count:
            raise UsageError(
                f"In the network, {last_layer.format_name(len(layers))} is the output layer and "
                f"has {last_layer.units} units, but there are {request.output_count} classes. "
                "Remove its `units`."
            )
        layers[-1] = last_layer.model_copy(update={"units": None})
    return tuple(layers)


def _wrap_module(
    request: NetworkRequest, module: nn.Module
) -> tuple[ScratchConfig, PooledStage, nn.Linear | None]:
    """Wrap `module` for RGB input, or for grayscale if it accepts only one channel."""
    height, width, _ = request.plan.preprocessor.shape
    errors = []
    for input_shape in [(3, height, width), (1, height, width)]:
        inputs = torch.rand(2, *input_shape)
        try:
            stage, classifier = wrap_custom_module(module, inputs, request.output_count)
        except UsageError as error:
            errors.append(error)
            continue
        projection = create_projection_config(request.recipe, input_shape, is_flattened=False)
        return ScratchConfig(input_shape=input_shape, projection=projection), stage, classifier
    # An error about the channel count only says that the other count was the right one.
    raise next((error for error in errors if "channels" not in str(error)), errors[0])


def _accepts_smaller_images(stage: PooledStage, scratch: ScratchConfig, feature_width: int) -> bool:
    if scratch.projection:
        return False
    channels, height, width = scratch.input_shape
    inputs = torch.rand(2, channels, round(height * 0.75), round(width * 0.75))
    try:
        return measure_feature_width(stage, inputs, "") == feature_width
    except UsageError:
        return False
