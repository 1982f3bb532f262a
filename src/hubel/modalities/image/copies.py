"""Recognizes re-encoded, shifted, mirrored and rotated copies of an image, by aligning the two."""

from collections.abc import Iterator
from typing import override

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from hubel.core.matching import CopyMatcher, MatchLevel
from hubel.core.preprocessor import FINGERPRINT_SIDE
from hubel.core.types import Array, BoolArray, FloatArray, IndexArray
from hubel.data.array_store import ArrayStore
from hubel.data.fingerprints import match_fingerprints
from hubel.data.neighbors import project_randomly
from hubel.modalities.image import alignment
from hubel.modalities.image.motion import MotionModel, Rotation, Translation

# The content shrinks about this much if a rotation expands the canvas, and a crop is the reverse.
REDUCED_SCALE = 0.82
# The side in pixels at which aligned images are compared.
DETAIL_SIDE = 64
# A pair is dropped unless it reaches these correlations, and overlaps in this fraction of the area.
MIN_SPECTRUM_CORRELATION = 0.6
MIN_THUMBNAIL_CORRELATION = 0.8
MIN_TEXTURE_CORRELATION = 0.4
MIN_OVERLAP = 0.35
# An image with little texture matches if its pixels and its edges reach these correlations.
CLOSE_PIXEL_CORRELATION = 0.995
CLOSE_EDGE_CORRELATION = 0.9
# Compression noise outweighs the edges of a smooth image, so this of its texture suffices too.
SMOOTH_TEXTURE_CORRELATION = 0.7
# From this correlation of the pixels on, such a match is exact.
EXACT_PIXEL_CORRELATION = 0.999
# Similar objects share their outline, but not their texture. The smaller the fraction of the area
# that has texture, the higher the correlation that a close match needs.
TEXTURED_FRACTIONS = 0.3, 0.5
CLOSE_TEXTURE_CORRELATIONS = 0.92, 0.8


def create_aligning_matchers(fingerprints: ArrayStore, images: ArrayStore) -> Iterator[CopyMatcher]:
    """Yield a matcher for each motion, given the thumbnails and the decoded `images`."""
    aspect_ratio = images.shape[1] / images.shape[0]
    # A quarter turn is a rotation of the square thumbnail, but a tilt is one of the image.
    rotations = [Rotation(ratio) for ratio in dict.fromkeys([1, aspect_ratio])]
    details = DetailCache(images)
    for motion in Translation(), *rotations, Rotation(aspect_ratio, REDUCED_SCALE):
        yield AligningMatcher(fingerprints, details, motion)


class DetailCache:
    """Reduces each of `images` to grayscale and `DETAIL_SIDE` pixels, when it is first needed."""

    def __init__(self, images: ArrayStore) -> None:
        self._images = images
        self._details = ArrayStore(len(images), (1, DETAIL_SIDE, DETAIL_SIDE), np.uint8)
        # Rows are stored in the order of their first use, so that unused ones take no space.
        self._rows: dict[int, int] = {}

    def __getitem__(self, indices: IndexArray) -> Tensor:
        missing = [index for index in np.unique(indices).tolist() if index not in self._rows]
        chunks = self._images.select_rows(np.array(missing, np.intp)).iterate_chunks(2**22)
        for index, array in zip(missing, (row for chunk in chunks for row in chunk), strict=True):
            image = Image.fromarray(array).convert("L")
            image = image.resize((DETAIL_SIDE, DETAIL_SIDE), Image.Resampling.BILINEAR)
            self._rows[index] = len(self._rows)
            self._details.write_row([self._rows[index]], image.tobytes())
        return torch.from_numpy(self._details[[self._rows[i] for i in indices.tolist()]]).float()


class AligningMatcher(CopyMatcher):
    """Retrieves by the spectra of `motion`, and verifies by comparing the aligned images.

    Args:
        fingerprints: The thumbnail of each image.
        details: The images. Only those whose aligned thumbnails match are read.
        motion: The transforms to start the alignment from.
    """

    def __init__(self, fingerprints: ArrayStore, details: DetailCache, motion: MotionModel) -> None:
        self.fingerprints, self.details, self.motion = fingerprints, details, motion
        self.reference_spectra = self.query_spectra = self._compute_spectra(1)
        if motion.scale != 1:
            self.query_spectra = self._compute_spectra(motion.scale)

    @override
    def compute_descriptors(self) -> tuple[FloatArray, FloatArray]:
        references = _project_magnitudes(self.reference_spectra)
        queries = references if self.motion.scale == 1 else _project_magnitudes(self.query_spectra)
        return queries, references

    @override
    def score_pairs(self, pairs: IndexArray) -> FloatArray:
        _, correlations = self._estimate_transforms(pairs)
        return np.asarray(correlations - MIN_SPECTRUM_CORRELATION)

    @override
    def verify_pairs(self, pairs: IndexArray) -> Array:
        fingerprints = [self.fingerprints[indices] for indices in pairs.T]
        queries, references = map(_to_thumbnails, fingerprints)
        transforms, _ = self._estimate_transforms(pairs)
        grays = references.mean(1, keepdim=True), queries.mean(1, keepdim=True)
        transforms = alignment.refine_transforms(*grays, transforms, step_count=4)
        aligned, mask = alignment.align_images(references, queries, transforms)
        correlations = alignment.correlate_pixels(references, aligned, mask).numpy()
        levels = np.full(len(pairs), MatchLevel.NONE)
        if len(rows := np.flatnonzero(correlations >= MIN_THUMBNAIL_CORRELATION)):
            has_equal_thumbnails = match_fingerprints(*fingerprints)[rows]
            levels[rows] = self._compare_details(
                pairs[rows], transforms[rows.tolist()], has_equal_thumbnails
            )
        return levels

    def _compare_details(
        self, pairs: IndexArray, transforms: Tensor, has_equal_thumbnails: BoolArray
    ) -> Array:
        queries, references = (self.details[indices] for indices in pairs.T)
        halves = functional.avg_pool2d(references, 2), functional.avg_pool2d(queries, 2)
        transforms = alignment.refine_transforms(*halves, transforms, step_count=2)
        aligned, mask = alignment.align_images(references, queries, transforms, margin=3)
        edges = alignment.compute_edges(references), alignment.compute_edges(aligned)
        textures = alignment.normalize_contrast(edges[0]), alignment.normalize_contrast(edges[1])
        directions = [alignment.compute_gradient_directions(x) for x in (references, aligned)]
        # Either measure alone is high for some distinct images: the first for a plain shape, and
        # the second for equal shading.
        correlations = torch.minimum(
            alignment.correlate_images(*textures, mask),
            alignment.correlate_images(directions[0], directions[1], mask),
        ).numpy()
        overlaps = mask.mean((1, 2, 3))
        textured_fractions = (textures[0].square() * mask).mean((1, 2, 3)) / (overlaps + 1e-6)
        thresholds = np.interp(textured_fractions, TEXTURED_FRACTIONS, CLOSE_TEXTURE_CORRELATIONS)
        has_equal_edges = alignment.correlate_images(*edges, mask).numpy() >= CLOSE_EDGE_CORRELATION
        has_equal_edges |= correlations >= SMOOTH_TEXTURE_CORRELATION
        is_plausible = (overlaps.numpy() >= MIN_OVERLAP) & (correlations >= MIN_TEXTURE_CORRELATION)
        halved = [functional.avg_pool2d(images, 2) for images in (references, aligned, mask)]
        pixel_correlations = alignment.correlate_pixels(*halved).numpy() * has_equal_edges
        conditions = [
            ~is_plausible,
            has_equal_thumbnails | (pixel_correlations >= EXACT_PIXEL_CORRELATION),
            (correlations >= thresholds) | (pixel_correlations >= CLOSE_PIXEL_CORRELATION),
        ]
        return np.select(conditions, [MatchLevel.NONE, MatchLevel.EXACT, MatchLevel.CLOSE])

    def _compute_spectra(self, scale: float) -> ArrayStore:
        store, start = None, 0
        for chunk in self.fingerprints.iterate_chunks(2**17):
            spectra = self.motion.compute_spectra(_to_thumbnails(chunk), scale).numpy()
            store = store or ArrayStore(len(self.fingerprints), spectra.shape[1:], spectra.dtype)
            for index, spectrum in enumerate(spectra, start):
                store.write_row([index], spectrum.tobytes())
            start += len(chunk)
        assert store is not None
        return store

    def _estimate_transforms(self, pairs: IndexArray) -> tuple[Tensor, Tensor]:
        return self.motion.estimate_transforms(
            torch.from_numpy(self.reference_spectra[pairs[:, 1]]),
            torch.from_numpy(self.query_spectra[pairs[:, 0]]),
        )


def _to_thumbnails(fingerprints: Array) -> Tensor:
    pixels = torch.from_numpy(fingerprints).view(-1, FINGERPRINT_SIDE, FINGERPRINT_SIDE, 3)
    return pixels.permute(0, 3, 1, 2).contiguous().float()


def _project_magnitudes(spectra: ArrayStore) -> FloatArray:
    chunks = spectra.iterate_chunks(2**22)
    return project_randomly(np.abs(chunk).reshape(len(chunk), -1) for chunk in chunks)
