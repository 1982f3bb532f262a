"""`Network`: input normalization, backbone, head and out-of-distribution detector."""

from collections.abc import Sequence
from typing import NamedTuple, override

import torch
from torch import Tensor, nn
from torch.nn import functional

from hubel.config.network import HeadConfig, NetworkConfig, RgbTriple, TestTimeTransform, TileGrid
from hubel.config.registry import TASKS
from hubel.core.modality import get_modality
from hubel.nn.backbones.base import Backbone, PooledStage, SingleStageBackbone
from hubel.nn.backbones.timm_cnn import TimmFeatures
from hubel.nn.color_histogram import compute_color_histogram
from hubel.nn.heads import EMBEDDING_MAP_COUNT, FlipSigns, Head, MultiScaleHead, SingleStageHead
from hubel.nn.normalization import Normalize, PerImageNormalize
from hubel.nn.ood import OodDetector, OutputScorer
from hubel.nn.patch_head import PatchHead

# The fraction of a backbone's multiply-adds that follow the earliest feature map of a solved head.
# It is what fine-tuning trains by default, so the cached activations are that feature map.
EARLY_MAP_DEPTH = 0.4


class NetworkOutputs(NamedTuple):
    """One row per sample. An `ood_scores` value above 0 marks it as out-of-distribution."""

    logits: Tensor
    ood_scores: Tensor
    embeddings: Tensor


class BaseNetwork(nn.Module):
    """What prediction, export and analysis need of a network. `forward` returns the logits.

    Inputs are batches from `runtime.device.convert_input`. Images are RGB in 0..1, as
    batch x 3 x height x width.
    """

    normalization: nn.Module

    @override
    def forward(self, x: Tensor) -> Tensor:
        return self.compute_outputs(x).logits

    def compute_outputs(self, x: Tensor) -> NetworkOutputs:
        """Return all outputs for the batch `x`, with any test-time augmentation."""
        raise NotImplementedError

    def compute_feature_maps(self, x: Tensor) -> list[Tensor]:
        """Return the feature maps that the head pools, without test-time augmentation."""
        raise NotImplementedError

    def compute_logits(self, feature_maps: Sequence[Tensor]) -> Tensor:
        """Return the logits for the result of `compute_feature_maps`."""
        raise NotImplementedError

    @property
    def probe_shape(self) -> tuple[int, ...] | None:
        """See `runtime.fusion.SupportsProbe`."""
        return 1, 3, 64, 64

    def compute_probe_output(self, inputs: Tensor) -> Tensor:
        """See `runtime.fusion.SupportsProbe`."""
        return self.compute_logits(self.compute_feature_maps(inputs))


class Network(BaseNetwork):
    """A trainable network, whose logits are calibrated. It starts in evaluation mode.

    Args:
        config: The architecture, which determines the input normalization and the head.
        backbone: The backbone that `config` describes. See `nn.factory`.
        output_count: The task's `output_count`.
    """

    def __init__(self, config: NetworkConfig, backbone: Backbone, output_count: int) -> None:
        super().__init__()
        self.config = config
        self.normalization = _create_input_layer(config)
        self.backbone = backbone.with_tile_grid(config.tile_grid)
        self.head = _create_head(config, backbone, output_count)
        # The outputs of a task's own head are tokens, so all samples form one class.
        self.ood_detector = OodDetector(
            config.feature_widths,
            1 if config.head else output_count,
            scores_outputs=config.scores_outputs,
        )
        self.ensemble_member: Network | None = None
        self.eval()

    @override
    def compute_outputs(self, x: Tensor) -> NetworkOutputs:
        features = self.compute_features(x)
        with torch.autocast(features.device.type, enabled=False):
            embeddings = features[:, self.head.embedding_slice]
            logits = self.head(features)
            ood_scores = self.ood_detector(embeddings, logits)
        if self.ensemble_member is not None:
            member_outputs = self.ensemble_member.compute_outputs(x)
            logits = logits + member_outputs.logits
            embeddings = torch.cat([embeddings, member_outputs.embeddings], 1)
        return NetworkOutputs(logits, ood_scores, embeddings)

    def compute_features(self, x: Tensor) -> Tensor:
        """Return the pooled features of the batch `x`, averaged over the test-time transforms."""
        transforms = self.config.test_time_transforms
        batch_size = x.shape[0]
        views = [_apply_test_time_transform(x, transform) for transform in transforms]
        signs = [-1 if transform.horizontal_flip else 1 for transform in transforms]
        flip_signs = torch.cat([x.new_full((batch_size, 1), sign) for sign in signs])
        x = self.normalization(torch.cat(views) if len(views) > 1 else views[0])
        return self.compute_features_from(0, x, flip_signs).view(len(views), batch_size, -1).mean(0)

    def compute_features_from(self, stage: int, x: Tensor, flip_signs: FlipSigns = 1) -> Tensor:
        """Return the pooled features for one view.

        Args:
            stage: The index of the first backbone stage to run.
            x: The input of that stage. For stage 0 that is the output of `normalization`.
            flip_signs: -1 for the samples that were flipped horizontally.
        """
        return self.head.pool_features(self.compute_head_inputs(x, stage), flip_signs)

    def compute_head_inputs(self, x: Tensor, stage: int = 0) -> list[Tensor]:
        """Return the feature maps and any color histogram, given the input `x` of `stage`."""
        histograms = []
        if self.config.pools_colors:
            assert stage == 0, "the color histogram cannot be computed from cached activations"
            assert isinstance(self.normalization, Normalize)
            images = x * self.normalization.std + self.normalization.mean
            histograms = [compute_color_histogram(images)[:, :, None, None]]
        return [*self.head.normalize_feature_maps(self.backbone(x, stage)), *histograms]

    @override
    def compute_feature_maps(self, x: Tensor) -> list[Tensor]:
        feature_maps = self.compute_head_inputs(self.normalization(x))
        if self.ensemble_member is not None:
            feature_maps += self.ensemble_member.compute_feature_maps(x)
        return feature_maps

    @override
    def compute_logits(self, feature_maps: Sequence[Tensor]) -> Tensor:
        map_count = len(self.config.out_indices) + self.config.pools_colors
        logits: Tensor = self.head(self.head.pool_features(feature_maps[:map_count]))
        if self.ensemble_member is None:
            return logits
        return logits + self.ensemble_member.compute_logits(feature_maps[map_count:])

    @property
    @override
    def probe_shape(self) -> tuple[int, ...] | None:
        if self.config.modality_network or self.config.head:
            return None
        if grid := self.config.tile_grid:
            return 1, 3, 32 * grid[0], 32 * grid[1]
        scratch = self.config.scratch
        return (1, 3, *scratch.input_shape[1:]) if scratch else super().probe_shape

    @property
    def body(self) -> nn.Module:
        """The backbone's stages as one module, which returns the last feature map."""
        return nn.Sequential(*self.backbone.stages)

    @property
    def single_stage(self) -> PooledStage:
        """The only stage of a `SingleStageBackbone`."""
        assert isinstance(self.backbone, SingleStageBackbone)
        return self.backbone.stage

    def set_output_scorer(self, scorer: OutputScorer | None) -> None:
        """Add `scorer` to the out-of-distribution detector, or remove the one that it has."""
        self.ood_detector.output_scorer = scorer
        self.config = self.config.model_copy(update={"scores_outputs": scorer is not None})

    def with_new_head(
        self, output_count: int, test_time_transforms: Sequence[TestTimeTransform] = ()
    ) -> "Network":
        """Return a network that shares the normalization and backbone, with an untrained head.

        Args:
            output_count: The number of logits of the new head.
            test_time_transforms: If not empty, they replace those of `config`.
        """
        transforms = tuple(test_time_transforms or self.config.test_time_transforms)
        config = self.config.model_copy(update={"test_time_transforms": transforms})
        network = Network(config, self.backbone, output_count)
        network.normalization = self.normalization
        return network

    def with_tile_grid(self, tile_grid: TileGrid | None) -> "Network":
        """Return `with_new_head` of this network, for images that are divided by `tile_grid`."""
        config = self.config.model_copy(update={"tile_grid": tile_grid})
        network = Network(config, self.backbone, self.head.linear.out_features)
        network.normalization = self.normalization
        return network

    def with_extended_pooling(self, images: Tensor) -> "Network":
        """Return a network whose head also pools an earlier feature map, and standard deviations.

        It shares the normalization and the backbone's stages, and its head is untrained. A network
        that has such a head already, or whose backbone does its own pooling, is returned itself.

        Args:
            images: A batch of the training size. Its values do not matter.
        """
        config = self.config
        if config.has_single_stage or config.pools_deviations:
            return self
        out_indices, widths = list(config.out_indices), list(config.feature_widths)
        if len(out_indices) == EMBEDDING_MAP_COUNT:
            # This limits the boundary to the stages before those that the head reads already.
            backbone = self.backbone.with_out_indices([out_indices[-1] - 1])
            boundary = backbone.find_first_trainable_stage(images, EARLY_MAP_DEPTH)
            if boundary.stage_index:
                out_indices.append(boundary.stage_index - 1)
                widths.append(boundary.input_shape[0])
        config = config.model_copy(
            update={"out_indices": out_indices, "feature_widths": widths, "pools_deviations": True}
        )
        backbone = self.backbone.with_out_indices(out_indices)
        network = Network(config, backbone, self.head.linear.out_features)
        network.normalization = self.normalization
        return network

    def with_color_histogram(self) -> "Network":
        """Return a network whose untrained head also reads the color histogram of the image."""
        config = self.config.model_copy(update={"pools_colors": True})
        network = Network(config, self.backbone, self.head.linear.out_features)
        network.normalization = self.normalization
        return network

    def with_task_head(self, head_config: HeadConfig, output_count: int) -> "Network":
        """Return a network that shares the stages, with a task's head on the last feature map."""
        config = self.config.model_copy(
            update={
                "out_indices": self.config.out_indices[:1],
                "feature_widths": self.config.feature_widths[:1],
                "pools_colors": False,
                "head": head_config,
            }
        )
        return Network(config, self.backbone.with_out_indices(config.out_indices), output_count)

    def with_ensemble_member(self, member: "Network") -> "Network":
        """Return `with_new_head` of this network, to whose logits those of `member` are added."""
        network = self.with_new_head(self.head.linear.out_features)
        network.config = self.config.model_copy(update={"ensemble_member": member.config})
        network.ensemble_member = member
        return network.to(self.head.center.device)


class TimmClassifier(BaseNetwork):
    """A timm `model` with its published head and input `mean` and `std`. Its OOD scores are 0."""

    def __init__(self, model: nn.Module, mean: RgbTriple, std: RgbTriple) -> None:
        super().__init__()
        self.normalization = Normalize(mean, std)
        self.body = TimmFeatures(model)
        self.eval()

    @override
    def compute_outputs(self, x: Tensor) -> NetworkOutputs:
        [feature_map] = self.compute_feature_maps(x)
        logits = self.compute_logits([feature_map]).float()
        ood_scores = torch.zeros_like(logits[:, 0])
        return NetworkOutputs(logits, ood_scores, feature_map.float().mean((2, 3)))

    @override
    def compute_feature_maps(self, x: Tensor) -> list[Tensor]:
        return [self.body(self.normalization(x))]

    @override
    def compute_logits(self, feature_maps: Sequence[Tensor]) -> Tensor:
        return self.body.apply_head(feature_maps[0])


def _create_input_layer(config: NetworkConfig) -> nn.Module:
    if config.modality_network:
        # Such a backbone normalizes its own input, because it must first detect the zero padding.
        layer = get_modality(config.modality_network.kind).create_input_layer(config)
        return nn.Identity() if layer is None else layer
    if config.normalize_per_image:
        return PerImageNormalize(config.is_grayscale)
    return Normalize(config.mean, config.std, config.scratch)


def _create_head(config: NetworkConfig, backbone: Backbone, output_count: int) -> Head:
    if config.head:
        return TASKS.load_class(config.head.kind).create_head(config, output_count)
    if config.patch_count:
        width = config.feature_widths[0]
        return PatchHead(width, config.patch_count, output_count, config.rms_normalize)
    if config.has_single_stage:
        width = config.feature_widths[0]
        return SingleStageHead(backbone.pool_features, width, output_count, config.flip_aware)
    return MultiScaleHead(
        config.feature_widths,
        output_count,
        config.rms_normalize,
        config.pools_deviations,
        config.pools_colors,
    )


def _apply_test_time_transform(images: Tensor, transform: TestTimeTransform) -> Tensor:
    height, width = images.shape[-2:]
    if transform.horizontal_flip:
        images = images.flip(-1)
    if transform.invert:
        images = 1 - images
    if transform.shift:  # Negative padding crops.
        images = functional.pad(images, [transform.shift, -transform.shift] * 2, "replicate")
    if transform.zoom < 1:
        top, left = (round(int(size) * (1 - transform.zoom) / 2) for size in (height, width))
        center_crop = images[:, :, top : height - top, left : width - left]
        images = functional.interpolate(center_crop, (height, width), mode="bilinear")
    return images
