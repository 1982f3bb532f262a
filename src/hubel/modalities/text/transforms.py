"""Augmentation of token sequences."""

from typing import override

from torch import Tensor

from hubel.nn.transforms import Augmentation, sample_uniform


class TokenDropout(Augmentation):
    """Replaces each token with padding, with probability `config.token_dropout`."""

    @override
    def forward(
        self,
        inputs: Tensor,
        flip_signs: Tensor,
        local_slice: slice = slice(None),
        resize_factor: float = 1,
    ) -> Tensor:
        noise = sample_uniform(flip_signs, local_slice, inputs.shape[1])
        return inputs * (noise >= self.config.token_dropout)
