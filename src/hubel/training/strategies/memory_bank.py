"""The memory bank: a frozen backbone, and k-means centers of the normal images' patches."""

import copy
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, override

import numpy as np
import torch
from torch import Tensor

from hubel.core.task import Calibration
from hubel.core.types import FloatArray, IndexArray
from hubel.nn.heads import Head
from hubel.nn.memory_bank import MemoryBankHead, ScorePooling, fit_centers
from hubel.training.blocked_folds import select_group_ids
from hubel.training.candidate import Candidate, FoldResult
from hubel.training.strategies.base import Strategy
from hubel.utils.progress import track_progress

# The number of patches that are sampled for k-means, which bounds its time and memory.
PATCHES_PER_CENTER = 20
# The first is the default. Labeled defects can select another.
POOLINGS = {
    "memory bank": ScorePooling(top_count=3, background_weight=0.5),
    "memory bank for small defects": ScorePooling(top_count=1, background_weight=0.9),
    "memory bank for large defects": ScorePooling(top_count=32, background_weight=0),
}
MIN_DEFECTS_TO_SELECT_POOLING = 3
# `MemoryBankHead.max_background`, as a multiple of the highest median of a held-out normal sample.
BACKGROUND_MARGIN = 1.1


class _PatchSample(NamedTuple):
    patches: Tensor
    sample_indices: IndexArray


@dataclass(frozen=True)
class FittedMemoryBank:
    """A `FittedHead` whose outputs all come from banks without the samples that they score.

    Attributes:
        head: The head, with its centers.
        pooling: How distances become scores.
        held_out_indices: The samples that have `distances`, in ascending order.
        distances: The distance of each patch of those samples.
    """

    head: MemoryBankHead
    pooling: ScorePooling
    held_out_indices: IndexArray
    distances: Tensor

    @torch.no_grad()
    def compute_outputs(self, indices: IndexArray) -> FloatArray:
        """Return the unscaled scores of the samples at `indices`, which must be held out."""
        self.head.set_pooling(self.pooling)
        rows = np.searchsorted(self.held_out_indices, indices)
        return self.head.score_distances(self.distances[rows]).numpy()

    def compute_training_outputs(self) -> tuple[IndexArray, FloatArray]:
        """Return the held-out samples and their unscaled scores."""
        return self.held_out_indices, self.compute_outputs(self.held_out_indices)

    def copy_weights(self, head: Head, calibration: Calibration) -> None:
        """Set the centers and the pooling of `head`, and scale its scores by `calibration`."""
        assert isinstance(head, MemoryBankHead)
        head.load_state_dict(self.head.state_dict())
        head.set_pooling(self.pooling)
        head.score_scale.fill_(calibration.slope.item())


class MemoryBankStrategy(Strategy):
    """Clusters the normal samples' patches. Anomalous samples are only ever scored."""

    pooling_name = next(iter(POOLINGS))

    @property
    @override
    def name(self) -> str:
        return self.pooling_name

    @property
    @override
    def description(self) -> str:
        return self.pooling_name

    @override
    def fit_candidates(self) -> list[Candidate]:
        default = self.fit_candidate()
        defect_count = self.prepared.data.targets[default.validation_indices].sum()
        if defect_count < MIN_DEFECTS_TO_SELECT_POOLING:
            return [default]
        candidates = [default]
        for name in list(POOLINGS)[1:]:
            strategy = copy.copy(self)
            strategy.pooling_name = name
            results = [
                replace(result, head=replace(_get_bank(result), pooling=POOLINGS[name]))
                for result in default.results
            ]
            candidates.append(strategy.score_results(results))
        return candidates

    @override
    @torch.no_grad()
    def fit_fold(self, fold_index: int) -> FoldResult:
        train_indices, validation_indices = self.folds[fold_index]
        head = self._fit_head(train_indices)
        features = self.prepared.model.inputs.store.select_rows(validation_indices)
        distances = [torch.empty(0, head.linear.in_features)]
        with track_progress(f"Scoring fold {fold_index + 1}", len(features)) as advance:
            for chunk in features.iterate_chunks():
                distances.append(head.compute_distances(torch.from_numpy(chunk)))
                advance(len(chunk))
        return self._create_result(head, validation_indices, torch.cat(distances))

    @override
    def refit_model(self, candidate: Candidate) -> FoldResult:
        order = np.argsort(candidate.validation_indices)
        distances = torch.cat([_get_bank(result).distances for result in candidate.results])
        head = self._fit_head(self.prepared.select_final_indices(self.folds))
        is_normal = self.prepared.data.targets[candidate.validation_indices] == 0
        head.max_background = (
            BACKGROUND_MARGIN * distances[is_normal.tolist()].median(1).values.max()
        )
        return self._create_result(head, candidate.validation_indices[order], distances[order])

    @property
    def _initial_head(self) -> MemoryBankHead:
        head = self.prepared.model.network.head
        assert isinstance(head, MemoryBankHead)
        return head

    @cached_property
    def _patch_sample(self) -> _PatchSample:
        """Equally many random patches of each normal sample. All folds draw from these."""
        head, store = self._initial_head, self.prepared.model.inputs.store
        indices = np.flatnonzero(self.prepared.data.targets == 0)
        patch_count = math.prod(head.map_size)
        quota = min(math.ceil(PATCHES_PER_CENTER * len(head.centers) / len(indices)), patch_count)
        generator = np.random.default_rng(self.prepared.recipe.seed)
        patches = []
        for index in indices.tolist():
            [image_patches] = head.get_patches(torch.from_numpy(store[[index]]))
            patches.append(image_patches[generator.choice(patch_count, quota, replace=False)])
        return _PatchSample(torch.cat(patches), indices.repeat(quota))

    def _fit_head(self, indices: IndexArray) -> MemoryBankHead:
        head = copy.deepcopy(self._initial_head).cpu()
        patches, sample_indices = self._patch_sample
        is_selected = np.isin(sample_indices, indices)
        group_ids = select_group_ids(self.prepared.data)[sample_indices[is_selected]]
        seed = self.prepared.recipe.seed
        patches = patches[torch.from_numpy(is_selected)]
        head.set_centers(fit_centers(patches, torch.from_numpy(group_ids), len(head.centers), seed))
        return head

    def _create_result(
        self, head: MemoryBankHead, held_out_indices: IndexArray, distances: Tensor
    ) -> FoldResult:
        model = self.prepared.model
        assert model.features is not None
        bank = FittedMemoryBank(head, POOLINGS[self.pooling_name], held_out_indices, distances)
        return FoldResult(network=model.network, features=model.features, head=bank)


def _get_bank(result: FoldResult) -> FittedMemoryBank:
    assert isinstance(result.head, FittedMemoryBank)
    return result.head
