"""The types of the scores. Their keys are the keys of `--json` output and of `model.json`."""

from typing import Literal, NotRequired, TypedDict


class ClassMetrics(TypedDict):
    """The scores of one class."""

    count: int
    precision: float
    recall: float
    f1: float
    average_precision: NotRequired[float]
    # None unless the class has both positive and negative samples.
    auroc: NotRequired[float | None]


class ReliabilityBin(TypedDict):
    """One bin of a reliability diagram."""

    count: int
    confidence: float
    accuracy: float


class Coverage(TypedDict):
    """The `share` of the samples at or above the `min_confidence` that guarantees `accuracy`."""

    accuracy: float
    share: float
    min_confidence: float | None


class Answered(TypedDict):
    """The samples on which a model that can abstain did not, and its accuracy on them."""

    count: int
    share: float
    accuracy: float | None


class RecallThreshold(TypedDict):
    """The highest probability threshold that guarantees a recall for `label` on new data.

    `recall` and `precision` are those of the evaluated samples. If they are too few, `guaranteed`
    is false, and `threshold` is the lowest probability among the samples of the class.
    """

    label: str
    threshold: float
    recall: float
    precision: float
    guaranteed: bool


class Disagreement(TypedDict):
    """A sample for which two models predict differently. `index` is into `Evaluation.samples`."""

    index: int
    path: str
    label: str
    predicted: str
    baseline_predicted: str


class BaselineComparison(TypedDict, total=False):
    """A paired test of whether `metric` differs between a model and the baseline `model`."""

    model: str
    # The numbers of samples that both models read, and that the baseline was trained on.
    count: int
    learnt: int
    metric: str
    value: float
    baseline_value: float
    p_value: float
    only_model_correct: int
    only_baseline_correct: int
    disagreements: list[Disagreement]


class Metrics(TypedDict, total=False):
    """The scores of a model on a dataset. A task with other scores subclasses this."""

    count: int
    accuracy: float
    # The 95% Wilson interval of `accuracy`.
    interval: list[float]
    balanced_accuracy: float
    top5: float
    auroc: float | None
    map: float
    f1: float
    micro_f1: float
    character_accuracy: float
    bleu1: float
    bleu2: float
    bleu3: float
    bleu4: float
    # Anomaly detection. A rate is None without any sample of the kind that it refers to.
    anomalous_count: int
    pixel_auroc: float
    recall: float | None
    false_positive_rate: float | None
    threshold: float
    ece: float
    reliability: list[ReliabilityBin]
    coverage: Coverage
    answered: Answered
    better_than_chance: bool
    baseline: BaselineComparison
    per_class: dict[str, ClassMetrics]
    at_recall: RecallThreshold
    method: Literal["validation", "cross-validation", "calibration"]
    # Classes of the dataset that the model lacks, and classes of the model without samples.
    unknown_classes: list[str]
    absent_classes: list[str]
    # The fraction of the samples that are flagged as out of distribution.
    unfamiliar: float
    # The numbers of samples that were unreadable, and that the model was trained on.
    left_out: int
    learnt: int
