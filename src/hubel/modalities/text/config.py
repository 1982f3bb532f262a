"""`TextNetworkConfig`: the settings of a text backbone."""

from typing import Literal

from pydantic import Field

from hubel.config.network import Dimension, ModalityNetworkConfig


class TextNetworkConfig(ModalityNetworkConfig):
    """A convolutional or recurrent network on token embeddings.

    Attributes:
        vocabulary_size: The number of tokens.
        trainable_token_count: The number of leading tokens whose embeddings are trained.
        embedding_size: The length of an embedding.
        hidden_size: The number of filters per kernel size, or of GRU units per direction.
    """

    kind: Literal["text"] = "text"
    vocabulary_size: int = Field(ge=2, le=2**20)
    trainable_token_count: int = Field(ge=2, le=2**20)
    embedding_size: Dimension
    hidden_size: Dimension
