"""The `report.html` in a model directory."""

from collections.abc import Sequence
from pathlib import Path

from hubel.analysis.audit import audit_training_result
from hubel.reporting.charts import Chart, Point, create_line_chart
from hubel.reporting.recommendations import recommend_model_changes
from hubel.reporting.report import ReportBuilder
from hubel.reporting.sections import PreviewSource, create_tile_figures
from hubel.reporting.summaries import format_scores, format_training_size
from hubel.training.candidate import Candidate
from hubel.training.pipeline import TrainingResult
from hubel.training.strategies.linear_probe import compute_learning_curve
from hubel.utils.outputs import OutputWriter
from hubel.utils.paths import derive_dataset_name


def write_training_report(path: Path, result: TrainingResult) -> None:
    """Write the scores, learning curves and dataset audit of a run, replacing any `path`."""
    card = result.model.card
    audit = audit_training_result(result)
    learning_curve = compute_learning_curve(result.linear_probe) if result.linear_probe else []
    decoded = result.best_candidate.prepared.data.decoded
    previews = PreviewSource(
        decoded.preprocessor, decoded.samples, lambda index: decoded.arrays[[index]][0]
    )
    report = ReportBuilder(derive_dataset_name(audit.dataset_name), previews)
    if result.validation:
        indices = result.best_candidate.validation_indices
        validation_previews = PreviewSource(
            decoded.preprocessor,
            result.validation.samples,
            lambda index: previews.read_array(indices[index]),
        )
        report.add_evaluation(result.model, result.validation, validation_previews, learning_curve)
    else:
        [report.subtitle] = format_scores(card.task, {}, previews.noun)
        report.recommendations += recommend_model_changes(card, evaluation=None)
    report.add_audit(audit)
    report.add_configuration(card)
    report.variables.update(
        training_charts=_create_charts(result.candidates, learning_curve),
        has_learning_curve=bool(learning_curve),
        training_size=format_training_size(card),
        tile_figures=create_tile_figures(result.visualizations),
    )
    # `train` has already checked the model directory against its own `overwrite`.
    report.write_page(path, OutputWriter("train", overwrite=True))


def _create_charts(candidates: Sequence[Candidate], learning_curve: Sequence[Point]) -> list[Chart]:
    charts = []
    if learning_curve:
        title = "Validation error of the linear probe"
        charts.append(create_line_chart(title, "training set size", learning_curve, ".0%"))
    for candidate in candidates:
        state = candidate.results[0].trainer_state
        if state and state.loss_history:
            points: Sequence[Point] = [(record.epoch, record.loss) for record in state.loss_history]
            name = candidate.description.removeprefix("training ")
            charts.append(create_line_chart(f"Training loss ({name})", "epoch", points, ".2g"))
            if len(points := state.validation_history) > 1:
                charts.append(
                    create_line_chart(f"Validation loss ({name})", "epoch", points, ".2g")
                )
    return charts
