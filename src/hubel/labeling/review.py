"""The audit's findings about the user's labels, as a queue to review."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hubel.analysis.audit import audit_dataset
from hubel.config.recipe import Recipe
from hubel.core.dataset import Dataset
from hubel.labeling.annotations import Annotations, Labels
from hubel.labeling.source import MULTILABEL_TASK, SINGLE_LABEL_TASK
from hubel.utils.logging import capture_log_records


class Finding(NamedTuple):
    """A reason to check the image at `image_index`, valid while it keeps its `labels`."""

    image_index: int
    labels: Labels
    alternative: Labels | None
    note: str


def find_label_problems(
    dataset: Dataset, annotations: Annotations, recipe: Recipe
) -> list[Finding]:
    """Audit the user's labels. Duplicates that disagree come first, and then suspect labels.

    Raises:
        DataError: If the labels are too few for an audit.
    """
    indices = np.flatnonzero(annotations.has_user_label[: len(dataset.samples)]).tolist()
    samples = [
        dataset.samples[i]._replace(labels=annotations.items[i].labels or ()) for i in indices
    ]
    task_name = MULTILABEL_TASK if annotations.is_multilabel else SINGLE_LABEL_TASK
    with capture_log_records([]):
        result = audit_dataset(replace(dataset, samples=samples, task_name=task_name), recipe)
    index_by_name = {dataset.samples[index].source.name: index for index in indices}
    findings: dict[int, Finding] = {}

    def add_finding(position: int, alternative: Labels | None, note: str) -> None:
        sample = result.samples[position]
        index = index_by_name[sample.source.name]
        findings.setdefault(index, Finding(index, sample.labels, alternative, note))

    for group in result.conflicts:
        for position in group.tolist():
            group_labels = (result.samples[other].labels for other in group)
            own_labels = result.samples[position].labels
            alternative = next((labels for labels in group_labels if labels != own_labels), None)
            add_finding(position, alternative, "A duplicate differs")
    for suspect in result.suspect_labels:
        alternative = _parse_suggestion(suspect.suggested, annotations)
        add_finding(suspect.sample_index, alternative, f"Suspect ({suspect.confidence:.0%})")
    return list(findings.values())


def select_open_findings(findings: Sequence[Finding], annotations: Annotations) -> list[Finding]:
    """Return the findings that the user has neither corrected nor dismissed."""
    return [
        finding
        for finding in findings
        if annotations.items[finding.image_index].labels == finding.labels
        and not annotations.items[finding.image_index].is_reviewed
    ]


def _parse_suggestion(text: str, annotations: Annotations) -> Labels | None:
    """The audit joins several labels with semicolons, which a class name may contain too."""
    names = [text] if annotations.find_class(text) else list(filter(None, text.split("; ")))
    return annotations.resolve_labels(names) if all(map(annotations.find_class, names)) else None
