"""Text networks. They take token IDs as batch x tokens."""

from typing import cast, override

import torch
from torch import Tensor, nn
from torch.nn import functional

from hubel.config.network import NetworkConfig
from hubel.core.plan import NetworkRequest
from hubel.modalities.text import pretrained
from hubel.modalities.text.config import TextNetworkConfig
from hubel.modalities.text.preprocessing import TextPreprocessor
from hubel.nn.backbones.base import PooledStage, SingleStageBackbone
from hubel.nn.factory import create_untrained_network
from hubel.nn.masking import BidirectionalGru, compute_masked_max, compute_padding_mask
from hubel.nn.network import Network

ARCHITECTURES = ("cnn", "gru")
KERNEL_SIZES = (3, 4, 5)
DROPOUT = 0.5
EMBEDDING_DROPOUT = 0.25


class TokenEmbedding(nn.Module):
    """Embeds tokens as batch x features x tokens x 1. Only the leading token IDs are trainable."""

    frozen_weight: Tensor

    def __init__(self, config: TextNetworkConfig) -> None:
        super().__init__()
        trainable_count, embedding_size = config.trainable_token_count, config.embedding_size
        self.trainable = nn.Embedding(trainable_count, embedding_size, padding_idx=0)
        frozen_count = max(config.vocabulary_size - trainable_count, 1)
        frozen_weight = torch.zeros(frozen_count, embedding_size, dtype=torch.float16)
        self.register_buffer("frozen_weight", frozen_weight)
        self.dropout = nn.Dropout2d(EMBEDDING_DROPOUT)

    @override
    def forward(self, token_ids: Tensor) -> Tensor:
        frozen_ids = token_ids - self.trainable.num_embeddings
        trainable = self.trainable(torch.where(frozen_ids < 0, token_ids, 0))
        frozen = functional.embedding(frozen_ids.clamp(min=0), self.frozen_weight)
        embeddings = torch.where(frozen_ids[..., None] < 0, trainable, frozen.to(trainable.dtype))
        embeddings = embeddings * (token_ids[..., None] > 0)
        return cast(Tensor, self.dropout(embeddings[:, :, None].permute(0, 3, 1, 2)))

    @torch.no_grad()
    def load_embeddings(self, embeddings: Tensor) -> None:
        """Copy `embeddings`, which has one row per token of the vocabulary."""
        trainable_count = self.trainable.num_embeddings
        self.trainable.weight.copy_(embeddings[:trainable_count])
        self.frozen_weight[: len(embeddings) - trainable_count] = embeddings[trainable_count:]


class TextCnn(nn.Module):
    """Convolutions over n-grams of each of `KERNEL_SIZES`, max-pooled over time (Kim 2014)."""

    def __init__(self, embedding_size: int, filter_count: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            nn.Conv2d(embedding_size, filter_count, (1, size)) for size in KERNEL_SIZES
        )
        self.dropout = nn.Dropout(DROPOUT)

    @override
    def forward(self, feature_map: Tensor) -> Tensor:
        # The input is transposed to put tokens last, because CPUs convolve fastest along that axis.
        activations = [
            conv(functional.pad(feature_map.mT, [(size - 1) // 2, size // 2])).mT
            for size, conv in zip(KERNEL_SIZES, self.convs, strict=True)
        ]
        features = compute_masked_max(torch.cat(activations, 1), compute_padding_mask(feature_map))
        return cast(Tensor, self.dropout(features.relu()))


def create_text_backbone(config: NetworkConfig) -> SingleStageBackbone:
    """Return the backbone that `config` describes, with random weights."""
    text_config = config.modality_network
    assert isinstance(text_config, TextNetworkConfig)
    embedding = TokenEmbedding(text_config)
    encoder = (
        BidirectionalGru(text_config.embedding_size, text_config.hidden_size, DROPOUT)
        if config.architecture == "gru"
        else TextCnn(text_config.embedding_size, text_config.hidden_size)
    )
    return SingleStageBackbone(PooledStage(embedding, encoder))


def build_text_network(request: NetworkRequest) -> Network:
    """Return the network in `request.plan`, with pretrained or random embeddings."""
    plan = request.plan
    assert plan.network
    assert isinstance(plan.preprocessor, TextPreprocessor)
    network = create_untrained_network(plan.network, request.output_count)
    embedding = network.single_stage.spatial_layers
    assert isinstance(embedding, TokenEmbedding)
    if plan.is_pretrained:
        embedding.load_embeddings(pretrained.load_embeddings(plan.preprocessor.vocabulary))
    else:  # A small std lets the updates outweigh the random initial values early.
        nn.init.normal_(embedding.trainable.weight, std=0.1)
    return network
