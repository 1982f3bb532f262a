"""The parts of `templates/report.html` that the training, evaluation and audit reports share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from hubel.core.anomaly import AnomalyScoringTask
from hubel.core.categorical import CategoricalTask
from hubel.core.regression import NumericTask
from hubel.reporting import sections, summaries
from hubel.reporting.anomaly import create_anomaly_section
from hubel.reporting.baseline import format_baseline
from hubel.reporting.charts import Point, create_reliability_diagram
from hubel.reporting.confusion import create_confusion_matrix
from hubel.reporting.curves import create_curve_section
from hubel.reporting.decision_rule import format_guarantees
from hubel.reporting.glossary import describe_metric
from hubel.reporting.html import write_html
from hubel.reporting.recommendations import (
    Recommendation,
    recommend_data_changes,
    recommend_model_changes,
    select_recommendations,
)
from hubel.reporting.regression import create_regression_section
from hubel.reporting.sections import PreviewSource
from hubel.utils.logging import format_count
from hubel.utils.outputs import OutputWriter

if TYPE_CHECKING:
    from hubel.analysis.audit import AuditResult
    from hubel.inference.evaluation import Evaluation
    from hubel.inference.model import Model
    from hubel.storage.card import ModelCard

_MAX_CLASS_ROWS = 2000
# The standard terms for two released values of `TrainingSummary.method`.
_METHOD_NAMES = {"frozen backbone": "linear probe", "tuned": "fine-tuning"}


@dataclass
class ReportBuilder:
    """Collects template variables. The template omits each section whose variables are unset.

    Attributes:
        title: The name of the dataset.
        previews: The samples from which the gallery of preprocessed inputs is drawn.
        subtitle: The line below the title.
        variables: The template variables of the sections that were added.
        recommendations: The candidates for the list at the top of the page.
    """

    title: str
    previews: PreviewSource
    subtitle: str = ""
    variables: dict[str, object] = field(default_factory=dict)
    recommendations: list[Recommendation] = field(default_factory=list)

    def add_evaluation(
        self,
        model: "Model",
        evaluation: "Evaluation",
        previews: PreviewSource,
        learning_curve: Sequence[Point] = (),
    ) -> None:
        """Add the scores, and the sections on the predictions for the samples in `previews`."""
        task, scores = evaluation.task, evaluation.scores
        self.subtitle = summaries.format_score_basis(scores, previews.noun)
        self.variables.update(
            headline_metrics=summaries.get_headline_metrics(task, scores),
            metric_descriptions={
                name: describe_metric(key, previews.noun)
                for key, name in task.headline_metrics.items()
            },
            chance_warning=summaries.format_chance_warning(scores, previews.noun),
        )
        abstentions = summaries.format_abstentions(scores, previews.noun)
        rule = [*format_guarantees(model.card), abstentions]
        self.variables["decision_rule"] = list(filter(None, rule))
        if comparison := scores.get("baseline"):
            self.variables["baseline"] = format_baseline(task, comparison, previews.noun)
            self.variables["disagreements"] = sections.create_disagreement_listing(
                evaluation, previews
            )
        most_confused = None
        if isinstance(task, CategoricalTask):
            self.subtitle += f", {format_count(len(task.class_names), task.class_noun)}"
        if isinstance(task, CategoricalTask) and "accuracy" in scores:
            matrix = create_confusion_matrix(task, evaluation, previews)
            most_confused = matrix.most_confused
            class_metrics = summaries.get_class_metrics(scores, sort_by_f1=True)
            self.variables.update(
                matrix=matrix,
                class_table=summaries.create_class_table(
                    task.class_noun, previews.noun, class_metrics[:_MAX_CLASS_ROWS]
                ),
                omitted_class_count=len(class_metrics[_MAX_CLASS_ROWS:]),
                curves=create_curve_section(evaluation),
                mistakes=sections.create_mistake_listing(model, evaluation, previews),
                has_saliency=model.engine.has_network and evaluation.predictions.ndim == 2,
                coverage=scores["coverage"],
                calibration=summaries.format_calibration(scores, previews.noun),
                reliability_diagram=create_reliability_diagram(
                    scores["reliability"], scores["count"]
                ),
            )
        elif isinstance(task, NumericTask):
            self.variables["regression"] = create_regression_section(task, evaluation, previews)
        elif isinstance(task, AnomalyScoringTask):
            self.variables["anomaly"] = create_anomaly_section(task, evaluation, previews)
        else:
            self.variables["predictions"] = sections.create_prediction_gallery(evaluation, previews)
        self.recommendations += recommend_model_changes(
            model.card, evaluation, most_confused, learning_curve
        )

    def add_audit(self, audit: "AuditResult") -> None:
        """Add the findings of `audit`, whose samples must be those of `previews`."""
        self.variables["audit"] = sections.create_audit_section(audit, self.previews)
        self.recommendations += recommend_data_changes(audit)

    def add_configuration(self, card: "ModelCard") -> None:
        """Add the architecture and the training settings, if Hubel trained the model."""
        if card.network is None:
            return
        self.variables["settings"] = {
            "architecture": card.network.architecture,
            "training method": _METHOD_NAMES.get(card.training.method, card.training.method),
            "license of the weights": card.network.license,
            "input": card.preprocessing.description,
            "precision": card.training.precision,
            **card.recipe.model_dump(include={"effort", "seed"}),
            **card.recipe.model_dump(exclude_defaults=True),
        }
        if card.training.trainer:
            self.variables["hyperparameters"] = card.training.trainer.model_dump()

    def write_page(self, path: Path, writer: OutputWriter) -> Path:
        """Write the report, and return the path that holds it."""
        return write_html(
            path,
            "report.html",
            writer,
            title=self.title,
            subtitle=self.subtitle,
            noun=self.previews.noun,
            recommendations=select_recommendations(self.recommendations),
            inputs=sections.create_input_gallery(self.previews),
            **self.variables,
        )
