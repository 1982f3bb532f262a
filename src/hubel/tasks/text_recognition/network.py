"""The text recognition network, its head and its loss."""

import math
from collections.abc import Sequence
from typing import cast, override

import torch
from torch import Tensor, nn
from torch.nn import functional

from hubel.config.effort import EFFORT_PRESETS
from hubel.config.network import NetworkConfig, ScratchConfig
from hubel.config.recipe import RecognitionDecoder
from hubel.core.plan import NetworkRequest
from hubel.nn.backbones.presets import create_text_recognition_layers
from hubel.nn.backbones.timm_cnn import load_timm_model
from hubel.nn.factory import create_backbone, create_timm_network
from hubel.nn.heads import FlipSigns, Head
from hubel.nn.losses import Criterion
from hubel.nn.network import Network
from hubel.tasks.text_recognition.decoders import DEFAULT_DECODER
from hubel.tasks.text_recognition.planning import RecognitionHeadConfig

DROPOUT = 0.1
# A pretrained backbone is truncated at this stride, so that characters stay in separate columns.
MAX_PRETRAINED_STRIDE = 16


class RecognitionHead(Head):
    """Maps a feature map to logits of shape batch x positions x symbols.

    For CTC, the positions run from left to right, and each is computed from one column of the
    feature map. For the positional decoder, each is computed from all columns.
    """

    def __init__(self, config: RecognitionHeadConfig, channels: int, alphabet_size: int) -> None:
        row_count, column_count = config.feature_map_size
        width, position_count = config.width, config.position_count
        is_ctc = config.decoder == "ctc"
        # The positional decoder predicts the length with the same output layer.
        symbol_count = alphabet_size + 1 if is_ctc else max(alphabet_size + 1, position_count)
        super().__init__([channels + position_count * width], channels, symbol_count, width)
        self.config = config
        # A character can be at any height, so the rows are pooled and the columns are kept.
        row_stride = 2 if row_count > 4 else 1
        self.column_encoder = nn.Sequential(
            nn.MaxPool2d((row_stride, 1), ceil_mode=True),
            *_create_conv_block(channels, width, (3, 3)),
            *_create_conv_block(width, width, (3, 3)),
            nn.MaxPool2d((math.ceil(row_count / row_stride), 1)),
            nn.Dropout(DROPOUT),
            *_create_conv_block(width, width, (1, 5)),
            nn.Dropout(DROPOUT),
        )
        kernel_width = 1 if is_ctc else column_count
        positions_per_output = position_count * kernel_width // column_count
        self.position_projection = nn.Conv2d(width, positions_per_output * width, (1, kernel_width))

    @override
    def pool_features(self, feature_maps: Sequence[Tensor], flip_signs: FlipSigns = 1) -> Tensor:
        feature_map = feature_maps[0]
        positions = self.position_projection(self.column_encoder(feature_map))
        positions = positions.permute(0, 3, 1, 2).flatten(1)
        return torch.cat([feature_map.mean((2, 3)), positions.to(feature_map.dtype)], 1)

    @override
    def forward(self, features: Tensor) -> Tensor:
        positions = features[:, self.embedding_slice.stop :].unflatten(1, (-1, self.config.width))
        return cast(Tensor, self.linear(positions))


def _create_conv_block(
    in_channels: int, out_channels: int, kernel_size: tuple[int, int]
) -> list[nn.Module]:
    padding = (kernel_size[0] // 2, kernel_size[1] // 2)
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, padding=padding, bias=False)
    return [convolution, nn.BatchNorm2d(out_channels), nn.SiLU()]


class RecognitionCriterion(Criterion):
    """The negative log-likelihood of a string under `decoder`. CTC ignores `label_smoothing`."""

    def __init__(self, decoder: RecognitionDecoder, label_smoothing: float = 0.0) -> None:
        super().__init__(label_smoothing)
        self.decoder = decoder

    @override
    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        lengths = (targets > 0).sum(1)
        if self.decoder == "ctc":
            return _compute_ctc_losses(logits, targets, lengths)
        paths = torch.cat([lengths[:, None], targets], 1)[:, : logits.shape[1]]
        losses = functional.cross_entropy(
            logits[:, : paths.shape[1]].mT,
            paths,
            ignore_index=0,
            reduction="none",
            label_smoothing=self.label_smoothing,
        )
        return losses.sum(1)

    @override
    def activate_logits(self, logits: Tensor) -> Tensor:
        return logits.softmax(2)


def _compute_ctc_losses(logits: Tensor, targets: Tensor, target_lengths: Tensor) -> Tensor:
    # MPS has no CTC loss before PyTorch 2.14.
    device = torch.device("cpu") if logits.is_mps else logits.device
    losses = functional.ctc_loss(
        logits.log_softmax(2).transpose(0, 1).to(device),
        targets.long().to(device),
        torch.full_like(target_lengths, logits.shape[1]).to(device),
        target_lengths.to(device),
        reduction="none",
        zero_infinity=True,
    )
    return losses.to(logits.device)


def build_recognition_network(request: NetworkRequest) -> Network:
    """Return the planned backbone with a `RecognitionHead` that fits its feature map."""
    plan, recipe = request.plan, request.recipe
    height, width, _ = plan.preprocessor.shape
    channels = EFFORT_PRESETS[recipe.effort].convolution_width
    if plan.is_pretrained:
        network = create_timm_network(load_timm_model(plan.architecture), 1, MAX_PRETRAINED_STRIDE)
    else:
        layers = create_text_recognition_layers(channels)
        config = NetworkConfig(
            architecture=plan.architecture,
            feature_widths=[3 * channels],
            scratch=ScratchConfig(input_shape=(1, height, width), layers=layers),
        )
        network = Network(config, create_backbone(config), 1)
    network.config = network.config.model_copy(
        update={"normalize_per_image": True, "test_time_transforms": plan.test_time_transforms}
    )
    with torch.no_grad():
        feature_maps = network.compute_feature_maps(torch.zeros(1, 3, height, width))
    row_count, column_count = feature_maps[0].shape[2:]
    decoder = recipe.reader or DEFAULT_DECODER
    if decoder == "ctc":
        # Each column yields as many positions as the longest label needs with its blanks.
        position_count = column_count * math.ceil((2 * plan.max_output_length + 1) / column_count)
    else:
        position_count = plan.max_output_length + 1
    head_config = RecognitionHeadConfig(
        decoder=decoder,
        feature_map_size=(row_count, column_count),
        position_count=position_count,
        width=4 * channels,
    )
    return network.with_task_head(head_config, request.output_count)
