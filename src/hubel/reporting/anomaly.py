"""An anomaly detector's threshold and results, for the terminal and the HTML reports."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hubel.core.anomaly import AnomalyScoringTask
from hubel.core.types import IndexArray
from hubel.reporting.charts import Chart, create_line_chart
from hubel.reporting.sections import GalleryItem, PreviewSource, shorten_path
from hubel.reporting.summaries import Table, format_anomaly_threshold
from hubel.utils.sequences import sample_evenly

if TYPE_CHECKING:
    from hubel.inference.evaluation import Evaluation

_MAX_GALLERY_SIZE = 8
_MAX_CLASS_ROWS = 50
_CURVE_POINT_COUNT = 100


class AnomalySection(NamedTuple):
    """The content of `templates/anomaly.html`. `galleries` has the items for each heading."""

    threshold: str
    charts: list[Chart]
    class_table: Table
    galleries: dict[str, list[GalleryItem]]


def create_anomaly_section(
    task: AnomalyScoringTask, evaluation: "Evaluation", previews: PreviewSource
) -> AnomalySection:
    """Return the rates at each threshold, the results by class, and the hardest images."""
    scores = task.get_scores(evaluation.predictions)
    order = np.argsort(scores, kind="stable")
    is_anomalous = evaluation.targets[order] == 1
    normal, anomalous = order[~is_anomalous][::-1], order[is_anomalous]
    detected = anomalous[task.find_anomalies(evaluation.predictions[anomalous])]
    indices_by_heading = {
        "Normal images with the highest scores": normal,
        "Missed anomalies": anomalous[: len(anomalous) - len(detected)],
        "Detected anomalies": np.array(sample_evenly(detected.tolist(), _MAX_GALLERY_SIZE), int),
    }
    thresholds = np.linspace(0, max(float(scores.max()), task.threshold), _CURVE_POINT_COUNT)
    charts = []
    for title, indices in {"False positive rate": normal, "Recall": anomalous}.items():
        if len(indices):
            points = [(value, np.mean(scores[indices] > value)) for value in thresholds.tolist()]
            charts.append(create_line_chart(f"{title} by threshold", "threshold", points, ".0%"))
    return AnomalySection(
        threshold=format_anomaly_threshold(task),
        charts=charts,
        class_table=create_anomaly_table(task, evaluation),
        galleries={
            heading: _create_gallery(task, evaluation, previews, indices[:_MAX_GALLERY_SIZE])
            for heading, indices in indices_by_heading.items()
            if len(indices)
        },
    )


def create_anomaly_table(task: AnomalyScoringTask, evaluation: "Evaluation") -> Table:
    """Return the median score and the flagged fraction of each class in the data."""
    labels = np.array([sample.labels[0] for sample in evaluation.samples])
    scores = task.get_scores(evaluation.predictions)
    is_flagged = task.find_anomalies(evaluation.predictions)
    rows = []
    for label in np.unique(labels)[:_MAX_CLASS_ROWS].tolist():
        mask = labels == label
        median, rate = np.median(scores[mask]), is_flagged[mask].mean()
        rows.append([label, str(mask.sum()), f"{median:.2f}", f"{rate:.1%}"])
    return Table(["class", "images", "median score", "flagged"], rows)


def _create_gallery(
    task: AnomalyScoringTask, evaluation: "Evaluation", previews: PreviewSource, indices: IndexArray
) -> list[GalleryItem]:
    items = []
    scores = task.get_scores(evaluation.predictions)
    is_flagged = task.find_anomalies(evaluation.predictions)
    for index in indices.tolist():
        prediction = evaluation.predictions[index]
        views = [
            previews.render_preview(index, heat_map, 200)
            for heat_map in (None, task.compute_heat_map(prediction))
        ]
        caption = f"Score {scores[index]:.2f}{', flagged' if is_flagged[index] else ''}"
        items.append(GalleryItem(views, caption, shorten_path(previews.samples[index].source.name)))
    return items
