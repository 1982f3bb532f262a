"""Scores an anomaly detector's maps against segmentation masks, in constant memory."""

import io
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePath

import numpy as np
from PIL import Image, ImageOps

from hubel.core.anomaly import AnomalyScoringTask
from hubel.core.input_source import InputSource
from hubel.core.preprocessor import Preprocessor
from hubel.core.types import BoolArray, FloatArray
from hubel.errors import UnreadableError
from hubel.inference.evaluation import Evaluation
from hubel.utils.logging import format_count, logger

BIN_COUNT = 4096
# A mask whose values do not exceed this holds class indices. Any other may be anti-aliased.
_MAX_CLASS_INDEX = 32
_MASK_SUFFIX = re.compile(r"[\W_](mask|segmentation|label|gt)$", re.IGNORECASE)


def add_pixel_auroc(
    evaluation: Evaluation,
    task: AnomalyScoringTask,
    masks: Sequence[InputSource],
    preprocessor: Preprocessor,
) -> None:
    """Add `pixel_auroc` at the resolution of `preprocessor` to the scores, if there are masks."""
    height, width, _ = preprocessor.shape
    score_maps = task.get_score_maps(evaluation.predictions)
    sources = [sample.source for sample in evaluation.samples]
    auroc = compute_pixel_auroc(
        sources, evaluation.targets == 1, score_maps, masks, (width, height)
    )
    if auroc is not None:
        evaluation.scores["pixel_auroc"] = auroc


def compute_pixel_auroc(
    sources: Sequence[InputSource],
    is_anomalous: BoolArray,
    score_maps: FloatArray,
    masks: Sequence[InputSource],
    size: tuple[int, int],
) -> float | None:
    """Return the AUROC over the pixels of all normal images, and all anomalous ones with a mask.

    Args:
        sources: The evaluated images.
        is_anomalous: The ground truth of each image.
        score_maps: The scores of each image's patches, which are interpolated bilinearly.
        masks: The masks that were found among the dataset's files.
        size: The width and height to which all maps and masks are resized.

    Returns:
        None if no mask marks a pixel.
    """
    matches = match_masks(sources, is_anomalous, masks)
    if not matches:
        return None
    # The histograms of the normal pixels' scores, and of the anomalous ones'.
    histograms = np.zeros((2, BIN_COUNT))
    lowest_score = score_maps.min()
    bins_per_unit = (BIN_COUNT - 1) / max(float(np.ptp(score_maps)), 1e-9)
    unmasked_count = 0
    for index, score_map in enumerate(score_maps):
        mask = _read_mask(matches[index], size) if index in matches else None
        if is_anomalous[index] and mask is None:
            unmasked_count += 1
            continue
        image = Image.fromarray(np.float32((score_map - lowest_score) * bins_per_unit))
        bins = np.asarray(image.resize(size, Image.Resampling.BILINEAR)).astype(np.intp)
        if mask is not None:
            bins += BIN_COUNT * mask
        histograms += np.bincount(bins.ravel(), minlength=2 * BIN_COUNT).reshape(2, -1)
    if unmasked_count:
        images = format_count(unmasked_count, "anomalous image")
        logger.info(f"The pixel AUROC omits {images} without a mask.")
    negatives, positives = histograms
    pair_count = negatives.sum() * positives.sum()
    # A pair in one bin is a tie, which counts half.
    return (
        float(positives @ (negatives.cumsum() - negatives / 2) / pair_count) if pair_count else None
    )


def match_masks(
    sources: Sequence[InputSource], is_anomalous: BoolArray, masks: Sequence[InputSource]
) -> dict[int, InputSource]:
    """Return the mask of each anomalous image that has one, by the image's index.

    A mask has its image's name, with or without a suffix such as `_mask`. If several images have
    that name, the names of their directories must agree too.
    """
    masks_by_stem = defaultdict(list)
    for mask in masks:
        masks_by_stem[_MASK_SUFFIX.sub("", PurePath(mask.name).stem)].append(mask)
    indices_by_stem = defaultdict(list)
    for index in np.flatnonzero(is_anomalous).tolist():
        indices_by_stem[PurePath(sources[index].name).stem].append(index)
    matches = {}
    for stem, indices in indices_by_stem.items():
        for index in indices:
            candidates = masks_by_stem[stem] or _find_mvtec_masks(sources[index])
            if len(candidates) > 1 or len(indices) > 1:
                directory = PurePath(sources[index].name).parent.name
                candidates = [
                    mask for mask in candidates if PurePath(mask.name).parent.name == directory
                ]
            if len(candidates) == 1:
                matches[index] = candidates[0]
    return matches


def _find_mvtec_masks(source: InputSource) -> list[InputSource]:
    """Look beside the `test` directory, which the user may have passed on its own."""
    if not isinstance(source.origin, Path):
        return []
    directory = source.origin.absolute().parent
    name = f"{source.origin.stem}_mask.png"
    path = directory.parent.parent / "ground_truth" / directory.name / name
    return [InputSource(str(path), path)] if path.is_file() else []


def _read_mask(source: InputSource, size: tuple[int, int]) -> BoolArray | None:
    try:
        content = source.load_content()
        assert isinstance(content, bytes)
        with Image.open(io.BytesIO(content)) as image:
            upright = ImageOps.exif_transpose(image)
    except (UnreadableError, OSError, ValueError, Image.DecompressionBombError) as error:
        logger.warning(f"Cannot read the mask {source.name}: {error}")
        return None
    if len(upright.getbands()) > 1:
        upright = upright.convert("RGB")
    values = np.atleast_3d(np.asarray(upright.resize(size, Image.Resampling.NEAREST))).max(2)
    peak = float(values.max())
    return np.asarray(values > (peak / 2 if peak > _MAX_CLASS_INDEX else 0))
