"""Fits the out-of-distribution (OOD) detector to the embeddings of the training samples."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hubel.core.task import Calibration, LabelFormat
from hubel.core.types import FloatArray, IndexArray
from hubel.data.splitting import Fold
from hubel.nn.ood import FALSE_POSITIVE_RATE, OodDetector, OutputScorer
from hubel.training.candidate import Candidate, FoldResult
from hubel.training.prepared import TrainingData
from hubel.training.strategies.ridge import RidgeSolution

MAX_FITTED_SAMPLE_COUNT = 8000
# With fewer validation samples than this, a few outliers would determine the threshold.
MIN_THRESHOLD_SAMPLE_COUNT = 1000
THRESHOLD_FOLD_COUNT = 4
# The outputs of a head that has seen few samples are noisy. Between these numbers of training
# samples, they gain their weight in the score, and most of the false positives that are allowed.
RELIABLE_SAMPLE_COUNTS = 50, 300
MAX_OUTPUT_WEIGHT = 3
EMBEDDING_FALSE_POSITIVE_RATES = FALSE_POSITIVE_RATE, 0.02
TOTAL_FALSE_POSITIVE_RATE = 0.05
MIN_OUTPUT_SAMPLE_COUNT = 20


class HeldOutOutputs(NamedTuple):
    """The uncalibrated `outputs` of the samples at `indices`, and the final `calibration`."""

    indices: IndexArray
    outputs: FloatArray
    calibration: Calibration


def calibrate_ood_detector(
    candidate: Candidate,
    final_result: FoldResult,
    train_indices: IndexArray,
    held_out: HeldOutOutputs,
    *,
    has_independent_features: bool,
) -> None:
    """Fit the detector of `final_result.network`, and set its threshold on held-out samples.

    Args:
        candidate: The selected candidate.
        final_result: The model to save.
        train_indices: The samples that it was trained on.
        held_out: Outputs of heads that were not trained on the same samples.
        has_independent_features: Whether its backbone has seen none of those samples, so that any
            of them can be held out from the detector.
    """
    data = candidate.prepared.data
    detector = final_result.network.ood_detector.cpu()
    pairs = list(zip(candidate.results, candidate.folds, strict=True))
    has_few_samples = 0 < len(candidate.validation_indices) < MIN_THRESHOLD_SAMPLE_COUNT
    if has_independent_features and len(pairs) == 1 and has_few_samples:
        fold_indices = data.groups.similar_ids[train_indices] % THRESHOLD_FOLD_COUNT
        masks = [fold_indices == index for index in range(THRESHOLD_FOLD_COUNT)]
        pairs = [
            (final_result, Fold(train_indices[~is_held_out], train_indices[is_held_out]))
            for is_held_out in masks
            if not is_held_out.all()
        ]
    held_out_distances = []
    for result, fold in pairs:
        fit_ood_detector(detector, data, result, fold.train_indices)
        held_out_distances.append(compute_ood_distances(detector, result, fold.validation_indices))
    fit_ood_detector(detector, data, final_result, train_indices)
    distances = torch.cat(held_out_distances)
    indices = np.concatenate([fold.validation_indices for _, fold in pairs])
    _, rows, output_rows = np.intersect1d(indices, held_out.indices, return_indices=True)
    is_single_label = data.task.label_format is LabelFormat.CLASS and data.task.output_count > 1
    has_one_hot_targets = is_single_label and isinstance(final_result.head, RidgeSolution)
    reliability = 0.0
    if has_one_hot_targets and len(rows) >= MIN_OUTPUT_SAMPLE_COUNT:
        reliability = float(np.interp(len(train_indices), RELIABLE_SAMPLE_COUNTS, (0, 1)))
    rate = float(np.interp(reliability, (0, 1), EMBEDDING_FALSE_POSITIVE_RATES))
    detector.fit_threshold(distances, data.decoded.preprocessor.modality.ood_margin, rate)

    scorer = None
    if reliability:
        scorer = OutputScorer(data.task.output_count)
        scorer.fit(
            detector.combine_distances(distances[rows.tolist()]),
            torch.from_numpy(held_out.outputs[output_rows]).float(),
            held_out.calibration,
            weight=reliability * MAX_OUTPUT_WEIGHT,
            false_positive_rate=TOTAL_FALSE_POSITIVE_RATE - rate,
        )
    final_result.network.set_output_scorer(scorer)


def fit_ood_detector(
    detector: OodDetector, data: TrainingData, result: FoldResult, indices: IndexArray
) -> None:
    """Fit `detector` to the embeddings that `result` has for the samples at `indices`."""
    if result.sampled_indices is not None:
        indices = np.intersect1d(indices, result.sampled_indices)
    indices = indices[:: len(indices) // MAX_FITTED_SAMPLE_COUNT + 1]
    class_indices = np.zeros(len(indices), np.intp)
    if data.task.output_names:
        strata = data.task.get_strata(data.targets[indices])
        class_indices = strata if strata.ndim == 1 else strata.argmax(1)
    columns = result.network.head.embedding_slice
    # Copying the columns frees each chunk before the next is read.
    chunks = result.features.select_rows(indices).iterate_chunks()
    embeddings = np.concatenate([chunk[:, columns].copy() for chunk in chunks])
    detector.fit(torch.from_numpy(embeddings), torch.from_numpy(class_indices))


def compute_ood_distances(detector: OodDetector, result: FoldResult, indices: IndexArray) -> Tensor:
    """Return the distances of the samples at `indices`, with one column for each scorer."""
    chunks = map(torch.from_numpy, result.features.select_rows(indices).iterate_chunks())
    no_distances = torch.empty(0, len(detector.scorers))
    return torch.cat([no_distances, *map(detector.compute_distances, chunks)])
