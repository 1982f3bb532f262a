"""The samples on which quantization is calibrated and evaluated."""

from collections.abc import Sequence
from typing import NamedTuple

from hubel.core.dataset import Sample
from hubel.core.preprocessor import Preprocessor
from hubel.core.types import Array
from hubel.data.decoding import decode_samples
from hubel.errors import DataError
from hubel.utils.sequences import sample_evenly

MAX_CALIBRATION_COUNT = 48
MAX_EVALUATION_COUNT = 400


class QuantizationData(NamedTuple):
    """Two sets of preprocessed inputs, which overlap only if there are very few samples."""

    calibration_inputs: Array
    evaluation_inputs: Array
    evaluation_labels: list[tuple[str, ...]]


def load_quantization_data(
    samples: Sequence[Sample], preprocessor: Preprocessor
) -> QuantizationData:
    """Calibrate on training samples, and evaluate on held-out samples before any others."""
    training = [sample for sample in samples if sample.split == "train"]
    held_out = [sample for sample in samples if sample.split != "train"]
    calibration_count = min(MAX_CALIBRATION_COUNT, len(samples) // 2 + 1)
    calibration_samples = sample_evenly(training or samples, calibration_count)
    calibration_ids = set(map(id, calibration_samples))
    unused = [sample for sample in training if id(sample) not in calibration_ids]
    evaluation_samples = sample_evenly(held_out, MAX_EVALUATION_COUNT)
    evaluation_samples += sample_evenly(unused, MAX_EVALUATION_COUNT - len(evaluation_samples))

    calibration = decode_samples(calibration_samples, preprocessor)
    evaluation = decode_samples(evaluation_samples or calibration_samples, preprocessor)
    if not calibration.samples or not evaluation.samples:
        first_error, *_ = *calibration.skipped, *evaluation.skipped
        raise DataError(
            f"The images cannot be read ({first_error}). Pass the training images as --data."
        )
    return QuantizationData(
        calibration.arrays[range(len(calibration.arrays))],
        evaluation.arrays[range(len(evaluation.arrays))],
        [sample.labels for sample in evaluation.samples],
    )
