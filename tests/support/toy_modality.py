"""Sensor readings, to prove that a new modality is one module and one registry line."""

from typing import ClassVar

import numpy as np
from PIL import Image
from torch import nn

from hubel.config.hyperparameters import create_end_to_end_config
from hubel.config.network import ModalityNetworkConfig, NetworkConfig
from hubel.config.trainer import AugmentationConfig
from hubel.core.modality import Modality
from hubel.core.plan import TrainingMode, TrainingPlan
from hubel.core.preprocessor import FINGERPRINT_BYTES, Preprocessor
from hubel.core.rendering import Preview, Renderer, SaliencySummary
from hubel.errors import UnreadableError
from hubel.nn.backbones.base import PooledStage, SingleStageBackbone
from hubel.nn.factory import create_untrained_network
from hubel.nn.transforms import Augmentation
from hubel.utils.images import encode_png_url

READING_COUNT = 32
CHANNEL_COUNT = 16


class SensorPreprocessor(Preprocessor):
    onnx_input_name: ClassVar = "readings"
    has_variable_length: ClassVar = False

    medium: str = "sensor"

    def __call__(self, name, content):
        if len(content) != READING_COUNT:
            raise UnreadableError(name, f"expected {READING_COUNT} readings")
        return np.frombuffer(content, np.uint8).reshape(self.shape)

    @property
    def shape(self):
        return READING_COUNT, 1, 1

    @property
    def description(self):
        return f"{READING_COUNT} readings"

    def compute_fingerprint(self, array):
        return np.resize(array, FINGERPRINT_BYTES).tobytes()


class SensorRenderer(Renderer):
    def render_preview(self, source, array, saliency=None, size=128):
        return Preview(image_url=encode_png_url(Image.fromarray(array[..., 0].T)))

    def summarize_saliency(self, source, array, saliency):
        index = int(saliency.argmax())
        return SaliencySummary(f"Most salient reading: {index}", {"reading": index})

    def draw_saliency(self, figure, source, array, saliency, **titles):
        figure.subplots().plot(saliency)


class SensorModality(Modality):
    name = "sensor"
    noun = "signal"
    file_suffixes = frozenset({".sensor"})
    preprocessor_type = SensorPreprocessor

    def create_plan(self, request):
        trainer = create_end_to_end_config(
            request.recipe,
            request.sample_count,
            min_epochs=10,
            min_samples_seen=0,
            optimizer="adamw",
            learning_rate=0.03,
            batch_size=16,
            augmentation=AugmentationConfig(),
        )
        return TrainingPlan(
            mode=TrainingMode.END_TO_END,
            architecture="cnn",
            preprocessor=SensorPreprocessor(),
            trainer=trainer,
            is_pretrained=False,
        )

    def build_network(self, request):
        config = NetworkConfig(
            architecture="cnn",
            feature_widths=[CHANNEL_COUNT],
            modality_network=ModalityNetworkConfig(kind=self.name),
        )
        return create_untrained_network(config, request.output_count)

    def create_backbone(self, config):
        convolution = nn.Conv2d(1, CHANNEL_COUNT, (3, 1))
        layers = nn.Sequential(convolution, nn.BatchNorm2d(CHANNEL_COUNT), nn.ReLU())
        neck = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        return SingleStageBackbone(PooledStage(layers, neck))

    def create_augmentation(self, config):
        return Augmentation(config)

    def create_renderer(self, preprocessor):
        return SensorRenderer()

    def create_export_inputs(self, preprocessor, samples, count):
        return list(np.random.default_rng(0).integers(0, 256, (count, *preprocessor.shape), "u1"))
