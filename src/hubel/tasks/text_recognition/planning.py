"""The architecture and the hyperparameters for text recognition."""

import math

from hubel.config.hyperparameters import create_end_to_end_config
from hubel.config.network import Dimension, HeadConfig, TestTimeTransform
from hubel.config.recipe import RecognitionDecoder
from hubel.config.trainer import AugmentationConfig
from hubel.core.modality import SpatialModality
from hubel.core.plan import PlanRequest, TrainingMode, TrainingPlan
from hubel.errors import UsageError
from hubel.tasks.text_recognition.labels import extract_strings

# The small CNN that is trained from scratch, with its input height and its output stride.
DEFAULT_ARCHITECTURE = "strokes"
DEFAULT_HEIGHT = 32
DEFAULT_STRIDE = 4
MAX_WIDTH = 1024
MIN_EPOCHS = 10
MIN_PIXELS_SEEN = 330_000_000
DEFAULT_AUGMENTATION = AugmentationConfig(rotation_degrees=18, scale=0.15, translation=0.08)


class RecognitionHeadConfig(HeadConfig):
    """The settings of `RecognitionHead`.

    Attributes:
        decoder: How the outputs encode a string.
        feature_map_size: The height and width of the backbone's output.
        position_count: The number of positions at which a symbol is predicted.
        width: The number of features at each position.
    """

    kind: str = "sequence"
    decoder: RecognitionDecoder
    feature_map_size: tuple[Dimension, Dimension]
    position_count: Dimension
    width: Dimension


def create_recognition_plan(modality: SpatialModality, request: PlanRequest) -> TrainingPlan:
    """Size the input to the images and the longest label, and train end to end.

    Raises:
        UsageError: If the recipe requests a pretrained architecture from scratch.
        DataError: If a label is missing or too long.
    """
    recipe, samples = request.recipe, request.samples
    architecture = recipe.arch or DEFAULT_ARCHITECTURE
    is_pretrained = architecture != DEFAULT_ARCHITECTURE
    if is_pretrained and recipe.scratch:
        raise UsageError(
            f"--arch {architecture} cannot be combined with --scratch: text recognition from "
            f"scratch uses '{DEFAULT_ARCHITECTURE}'. Remove --arch or --scratch."
        )
    strings = extract_strings([sample.labels for sample in samples])
    max_length = max(map(len, strings), default=0)
    aspect_ratio = modality.estimate_image_size(samples).aspect_ratio
    height = recipe.size or (2 * DEFAULT_HEIGHT if is_pretrained else DEFAULT_HEIGHT)
    # CTC needs one column per character, and a blank between repeated characters.
    min_width = height / DEFAULT_HEIGHT * DEFAULT_STRIDE * (2 * max_length + 4)
    width = max(min(height * aspect_ratio, MAX_WIDTH), min_width)
    preprocessor = modality.create_preprocessor(height, 8 * math.ceil(width / 8))
    trainer = create_end_to_end_config(
        recipe,
        len(samples),
        min_epochs=MIN_EPOCHS,
        min_samples_seen=MIN_PIXELS_SEEN // (preprocessor.input_cost * (4 if is_pretrained else 1)),
        optimizer="muon",
        learning_rate=0.006 if is_pretrained else 0.04,
        batch_size=64 if len(samples) > 1000 else 32,
        augmentation=DEFAULT_AUGMENTATION,
        momentum=0.7,
        label_smoothing=0.05,
    )
    test_time_transforms = [TestTimeTransform()]
    # Only a network that was trained with augmentation has seen inverted images.
    if trainer.augmentation:
        test_time_transforms.append(TestTimeTransform(invert=True))
    return TrainingPlan(
        mode=TrainingMode.END_TO_END,
        architecture=architecture,
        preprocessor=preprocessor,
        trainer=trainer,
        is_pretrained=is_pretrained,
        test_time_transforms=tuple(test_time_transforms),
        max_output_length=max_length,
    )
