"""`AudioNetworkConfig`: the settings of an audio backbone."""

from typing import Literal

from hubel.config.network import Dimension, ModalityNetworkConfig


class AudioNetworkConfig(ModalityNetworkConfig):
    """A convolutional or recurrent network on spectrograms.

    Attributes:
        band_count: The number of mel bands.
        channels: The base channel count, of which each layer has a multiple.
    """

    kind: Literal["audio"] = "audio"
    band_count: Dimension
    channels: Dimension
