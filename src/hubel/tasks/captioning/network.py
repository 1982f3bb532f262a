"""The captioning network: a recurrent decoder that attends to a feature map (Xu et al., 2015)."""

from collections.abc import Sequence
from typing import NamedTuple, cast, override

import torch
from torch import Tensor, nn
from torch.nn import functional

from hubel.config.effort import EFFORT_PRESETS
from hubel.core.plan import NetworkRequest
from hubel.nn.backbones.timm_cnn import load_timm_model
from hubel.nn.factory import create_timm_network
from hubel.nn.heads import FlipSigns, Head
from hubel.nn.losses import Criterion
from hubel.nn.network import Network
from hubel.nn.normalization import RmsNorm2d
from hubel.tasks.captioning.planning import CaptionHeadConfig
from hubel.tasks.captioning.tokenization import END_ID, UNKNOWN_ID

DEFAULT_BEAM_WIDTH = 4
DROPOUT = 0.4
FEATURE_DROPOUT = 0.25


class _ImageEncoding(NamedTuple):
    # Images x width.
    global_features: Tensor
    # Images x positions x width.
    keys: Tensor
    values: Tensor


class _DecoderOutput(NamedTuple):
    # Images x captions x tokens x width.
    hidden_states: Tensor
    # Images x captions x tokens x positions.
    attention: Tensor
    # The states of both GRUs after the last token, as 2 x (images * captions) x width.
    final_states: Tensor


class CaptionHead(Head):
    """A two-layer decoder: `attention_gru` forms the queries, and `language_gru` reads the results.

    The second GRU does not feed back into the first, so with teacher forcing each processes a
    whole caption in one call.
    """

    def __init__(self, config: CaptionHeadConfig, channels: int, vocabulary_size: int) -> None:
        row_count, column_count = config.feature_map_size
        position_count, width = row_count * column_count, config.width
        super().__init__([channels * (1 + position_count)], channels, vocabulary_size + 1, width)
        self.config = config
        self.rms_norm = RmsNorm2d()
        self.global_projection = nn.Linear(channels, width)
        self.value_projection = nn.Linear(channels, width)
        self.key_projection = nn.Linear(width, width)
        self.query_projection = nn.Linear(width, width)
        self.position_embedding = nn.Parameter(torch.zeros(position_count, width))
        self.token_embedding = nn.Embedding(vocabulary_size + 1, width)
        self.attention_gru = nn.GRU(width, width, batch_first=True)
        self.language_gru = nn.GRU(width, width, batch_first=True)
        self.dropout = nn.Dropout(DROPOUT)
        self.feature_dropout = nn.Dropout(FEATURE_DROPOUT)

    @override
    def normalize_feature_maps(self, feature_maps: Sequence[Tensor]) -> list[Tensor]:
        return list(map(self.rms_norm, super().normalize_feature_maps(feature_maps)))

    @override
    def pool_features(self, feature_maps: Sequence[Tensor], flip_signs: FlipSigns = 1) -> Tensor:
        feature_map = feature_maps[0]
        return torch.cat([feature_map.mean((2, 3)), feature_map.permute(0, 2, 3, 1).flatten(1)], 1)

    @override
    def compute_losses(self, features: Tensor, targets: Tensor, criterion: Criterion) -> Tensor:
        """Sum each image's token losses, scaled so that their mean is the loss per token."""
        max_length = int((targets > END_ID).sum(2).max())
        targets = targets[..., :max_length].long()
        input_ids = functional.pad(targets, [1, 0])
        next_ids = functional.pad(targets, [0, 1])
        is_token = (input_ids > END_ID) | (next_ids > END_ID)
        output = self._run_decoder(self._encode_images(features), input_ids)
        token_losses = criterion(self.linear(output.hidden_states[is_token]), next_ids[is_token])
        image_indices = is_token.nonzero()[:, 0]
        losses = token_losses.new_zeros(len(targets)).index_add(0, image_indices, token_losses)
        return cast(Tensor, losses * len(targets) / is_token.sum().clamp(min=1))

    def compute_attention(self, features: Tensor, token_ids: Tensor) -> Tensor:
        """Return the attention that generates `token_ids`, as images x tokens x height x width."""
        input_ids = functional.pad(token_ids, [1, 0])[:, None, :-1]
        attention = self._run_decoder(self._encode_images(features), input_ids).attention[:, 0]
        return attention.reshape(*token_ids.shape, *self.config.feature_map_size)

    @override
    def forward(self, features: Tensor) -> Tensor:
        """Run batched beam search, and return the outputs that `CaptioningTask` describes."""
        encoding = self._encode_images(features)
        image_count, beam_width = len(features), self.config.beam_width
        token_ids = features.new_zeros(image_count, beam_width, 1, dtype=torch.long)
        # Only one beam is active at first, because all of them would be identical.
        scores = features.new_full((image_count, beam_width), -torch.inf)
        scores[:, 0] = 0
        is_unfinished = torch.ones_like(scores, dtype=torch.bool)
        states = None
        beam_offsets = torch.arange(image_count, device=features.device)[:, None] * beam_width
        for step in range(self.config.max_length):
            output = self._run_decoder(encoding, token_ids[..., -1:], states)
            log_probabilities = self.linear(output.hidden_states[:, :, 0]).log_softmax(2)
            log_probabilities[..., UNKNOWN_ID] = -torch.inf
            if step == 0:
                log_probabilities[..., END_ID] = -torch.inf
            # A finished caption can only be padded, which leaves its score unchanged.
            log_probabilities[~is_unfinished] = -torch.inf
            log_probabilities[..., END_ID] = log_probabilities[..., END_ID].where(is_unfinished, 0)

            scores, indices = (scores[..., None] + log_probabilities).flatten(1).topk(beam_width)
            token_count = log_probabilities.shape[2]
            parent_beams = (beam_offsets + indices // token_count).flatten()
            next_ids = indices % token_count
            prefixes = token_ids.flatten(0, 1)[parent_beams].view_as(token_ids)
            token_ids = torch.cat([prefixes, next_ids[..., None]], 2)
            states = output.final_states[:, parent_beams]
            is_unfinished = next_ids != END_ID
            if not (is_unfinished & scores.isfinite()).any():
                break

        mean_scores = scores / ((token_ids > END_ID).sum(2) + 1)
        beams = torch.cat([mean_scores[..., None], token_ids[..., 1:].to(mean_scores.dtype)], 2)
        order = mean_scores.argsort(dim=1, descending=True, stable=True)
        beams = beams.take_along_dim(order[..., None], 1)
        return functional.pad(beams, [0, 1 + self.config.max_length - beams.shape[2]])

    def _encode_images(self, features: Tensor) -> _ImageEncoding:
        # The first vector is the mean of the feature map, and the others are its positions.
        vectors = self.feature_dropout(features.unflatten(1, (-1, self.embedding_slice.stop)))
        values = functional.silu(self.value_projection(vectors[:, 1:]))
        return _ImageEncoding(
            global_features=self.global_projection(vectors[:, 0]),
            keys=self.key_projection(values) + self.position_embedding,
            values=values,
        )

    def _run_decoder(
        self, encoding: _ImageEncoding, token_ids: Tensor, states: Tensor | None = None
    ) -> _DecoderOutput:
        """Process `token_ids`, which is images x captions x tokens, starting from `states`."""
        width = self.config.width
        attention_state, language_state = (None, None) if states is None else states.split(1)
        x = self.dropout(self.token_embedding(token_ids) + encoding.global_features[:, None, None])
        attention_hidden, attention_state = self.attention_gru(x.flatten(0, 1), attention_state)
        queries = self.query_projection(attention_hidden).view(len(token_ids), -1, width)
        attention = (queries @ encoding.keys.mT / width**0.5).softmax(2)
        context = (attention @ encoding.values).view_as(attention_hidden)
        language_hidden, language_state = self.language_gru(
            self.dropout(attention_hidden + context), language_state
        )
        hidden_states = self.dropout(language_hidden + attention_hidden + context)
        return _DecoderOutput(
            hidden_states=hidden_states.view(*token_ids.shape, width),
            attention=attention.view(*token_ids.shape, -1),
            final_states=torch.cat([attention_state, language_state]),
        )


def build_caption_network(request: NetworkRequest) -> Network:
    """Return the planned pretrained backbone with an untrained `CaptionHead`."""
    plan, recipe = request.plan, request.recipe
    height, width, _ = plan.preprocessor.shape
    network = create_timm_network(load_timm_model(plan.architecture), 1)
    with torch.no_grad():
        row_count, column_count = network.body(torch.zeros(1, 3, height, width)).shape[2:]
    head_config = CaptionHeadConfig(
        feature_map_size=(row_count, column_count),
        width=EFFORT_PRESETS[recipe.effort].decoder_width,
        beam_width=recipe.beams or DEFAULT_BEAM_WIDTH,
        max_length=plan.max_output_length,
    )
    return network.with_task_head(head_config, request.output_count)
