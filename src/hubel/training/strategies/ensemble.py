"""An ensemble of a linear probe and a network that is trained end to end."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, override

from hubel.core.task import Calibration
from hubel.core.types import FloatArray, IndexArray
from hubel.data.splitting import Fold
from hubel.nn.heads import Head
from hubel.training.candidate import Candidate, FoldResult
from hubel.training.context import RunContext
from hubel.training.preparation import prepare_end_to_end_run
from hubel.training.prepared import PreparedRun
from hubel.training.strategies.base import Strategy
from hubel.training.strategies.end_to_end import EndToEndStrategy
from hubel.training.strategies.linear_probe import LinearProbeStrategy


class EnsembleWeights(NamedTuple):
    """The factors on the calibrated logits of the two models."""

    probe: float
    member: float


# Both models always count. A model that mostly repeats the other's information counts for less.
WEIGHT_OPTIONS = (EnsembleWeights(1, 1), EnsembleWeights(0.3, 1), EnsembleWeights(1, 0.3))


@dataclass(frozen=True, kw_only=True)
class EnsembleHead:
    """A `FittedHead` that adds the logits of two models.

    Each is calibrated on its own, so that the sum weights it by its reliability.

    Attributes:
        probe: The linear probe.
        member: The network that was trained end to end.
        probe_calibration: The calibration of `probe`, multiplied by its ensemble weight.
        member_calibration: The calibration of `member`, multiplied by its ensemble weight.
    """

    probe: FoldResult
    member: FoldResult
    probe_calibration: Calibration
    member_calibration: Calibration

    def compute_outputs(self, indices: IndexArray) -> FloatArray:
        """Return the sum of both models' logits for the samples at `indices`."""
        probe_logits = self.probe_calibration(self.probe.head.compute_outputs(indices))
        return probe_logits + self.member_calibration(self.member.head.compute_outputs(indices))

    def compute_training_outputs(self) -> tuple[IndexArray, FloatArray]:
        """Return the training samples that both models have features for, and their outputs."""
        indices = self.member.sampled_indices
        assert indices is not None
        return indices, self.compute_outputs(indices)

    def copy_weights(self, head: Head, calibration: Calibration) -> None:
        """Set `head` and the member's head, so that their sum is the calibrated output."""
        probe = _scale_calibration(self.probe_calibration, calibration.slope)
        self.probe.head.copy_weights(
            head, Calibration(probe.slope, probe.offset + calibration.offset)
        )
        member = _scale_calibration(self.member_calibration, calibration.slope)
        self.member.head.copy_weights(self.member.network.head, member)


class _MemberStrategy(EndToEndStrategy):
    @property
    @override
    def name(self) -> str:
        return self.prepared.model.plan.architecture

    @property
    @override
    def description(self) -> str:
        return f"{self.name} network"

    @property
    @override
    def progress_message(self) -> str:
        return f"Training the {self.description} of the ensemble"


class EnsembleStrategy(Strategy):
    """Fits a linear probe and `plan.ensemble_member`, and selects the weights of their logits."""

    # `fit_candidate` sets these.
    _probe: Candidate
    _member: Candidate
    _member_calibration: Calibration
    _weights: EnsembleWeights

    def __init__(self, prepared: PreparedRun, folds: Sequence[Fold], context: RunContext) -> None:
        super().__init__(prepared, folds, context)
        plan = prepared.model.plan.ensemble_member
        assert plan
        member_run = prepare_end_to_end_run(prepared, plan, prepared.data.decoded)
        self._member_strategy = _MemberStrategy(member_run, folds, context)

    @property
    @override
    def name(self) -> str:
        return f"{self._probe.name} and {self._member.name}"

    @property
    @override
    def description(self) -> str:
        return f"ensemble of a {self._probe.description} and a {self._member.description}"

    @override
    def fit_candidate(self) -> Candidate:
        self._probe = LinearProbeStrategy(self.prepared, self.folds, self.context).fit_candidate()
        self._member = member = self._member_strategy.fit_candidate()
        self._match_member_precision()
        data = self.prepared.data
        if len(member.validation_indices):
            targets = data.targets[member.validation_indices]
            self._member_calibration = data.task.fit_calibration(member.validation_outputs, targets)
        else:
            self._member_calibration = member.results[0].fit_calibration(data)

        unweighted_results = [self.fit_fold(index) for index in range(len(self.folds))]
        options = {
            weights: self.score_results(
                [_apply_weights(result, weights) for result in unweighted_results]
            )
            for weights in WEIGHT_OPTIONS
        }
        self._weights = min(options, key=lambda weights: options[weights].validation_loss)
        return replace(options[self._weights], members=(self._probe, member))

    @override
    def fit_fold(self, fold_index: int) -> FoldResult:
        return self._combine_results(
            self._probe.results[fold_index], self._member.results[fold_index]
        )

    @override
    def refit_model(self, candidate: Candidate) -> FoldResult:
        member_result = self._member.results[0]
        if self._member_strategy.run_count > len(self.folds):
            member_result = self._member_strategy.refit_model(self._member)
        self._match_member_precision()
        probe_result = self._probe.strategy.refit_model(self._probe)
        return _apply_weights(self._combine_results(probe_result, member_result), self._weights)

    def _match_member_precision(self) -> None:
        """Fit the probe again in float32 if the member has overflowed in bfloat16."""
        if self._member.prepared.model.device_context != self.prepared.model.device_context:
            self.prepared = self.prepared.convert_to_float32()
            self._probe = LinearProbeStrategy(
                self.prepared, self.folds, self.context
            ).fit_candidate()

    def _combine_results(self, probe: FoldResult, member: FoldResult) -> FoldResult:
        head = EnsembleHead(
            probe=probe,
            member=member,
            probe_calibration=probe.fit_calibration(self.prepared.data),
            member_calibration=self._member_calibration,
        )
        return FoldResult(
            network=probe.network.with_ensemble_member(member.network),
            features=probe.features,
            head=head,
            trainer_state=member.trainer_state,
        )


def _apply_weights(result: FoldResult, weights: EnsembleWeights) -> FoldResult:
    head = result.head
    assert isinstance(head, EnsembleHead)
    weighted_head = replace(
        head,
        probe_calibration=_scale_calibration(head.probe_calibration, weights.probe),
        member_calibration=_scale_calibration(head.member_calibration, weights.member),
    )
    return replace(result, head=weighted_head)


def _scale_calibration(calibration: Calibration, factor: float | FloatArray) -> Calibration:
    return Calibration(calibration.slope * factor, calibration.offset * factor)
