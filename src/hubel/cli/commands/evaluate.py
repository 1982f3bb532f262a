"""`hubel evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import hubel
from hubel import ranks
from hubel.cli import options
from hubel.cli.launcher import relaunch_on_devices
from hubel.cli.options import create_option
from hubel.cli.output import print_json, print_lines, print_list, print_table
from hubel.core.capabilities import Capability
from hubel.utils.outputs import OutputWriter
from hubel.utils.paths import derive_dataset_name

if TYPE_CHECKING:
    from hubel.inference.evaluation import Evaluation

_MAX_CLASS_ROWS = 30


def run_evaluate(
    model: options.ModelArgument,
    data: options.DataArgument,
    mistakes_path: Annotated[
        Path | None, create_option("--mistakes", "FILE.csv", "Write the misclassified samples.")
    ] = None,
    report_path: options.ReportOption = None,
    recall: Annotated[
        str | None,
        create_option("--recall", "CLASS=0.95", "Find a threshold that guarantees this recall."),
    ] = None,
    baseline: Annotated[
        str | None, create_option("--baseline", "MODEL", "Run a paired test against this model.")
    ] = None,
    path_column: options.PathColumnOption = None,
    text_column: options.TextColumnOption = None,
    label_column: options.LabelColumnOption = None,
    encoding: options.EncodingOption = None,
    sheet: options.SheetOption = None,
    layout: options.LayoutOption = None,
    device: options.DeviceOption = None,
    device_count: options.DeviceCountOption = None,
    precision: options.PrecisionOption = None,
    overwrite: options.OverwriteFlag = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Measure a model's metrics and calibration on labeled data."""
    relaunch_on_devices(device_count, device)
    recall_target = options.parse_recall(recall) if recall else None
    writer = OutputWriter("evaluate", overwrite=overwrite)
    writer.check_paths(mistakes_path, report_path)
    options.check_distinct_from_report("--mistakes", mistakes_path, report_path)
    with ranks.together():
        loaded_model = hubel.load(model, device, precision)
        if recall_target:
            loaded_model.card.require_capability(Capability.RECALL_THRESHOLD)
        if mistakes_path:
            loaded_model.card.require_capability(Capability.MISTAKE_EXPORT)
        evaluation = loaded_model.evaluate(
            data,
            baseline=hubel.load(baseline, device, precision) if baseline else None,
            path_column=path_column,
            text_column=text_column,
            label_column=label_column,
            encoding=encoding,
            sheet=sheet,
            layout=layout,
        )
    if not ranks.is_rank_zero():
        return
    if recall_target:
        evaluation.scores["at_recall"] = evaluation.threshold_for(*recall_target)
    if as_json:
        print_json(evaluation.scores)
    else:
        _print_evaluation(evaluation, recall_target[1] if recall_target else None)
        _print_baseline(evaluation)
    with writer:
        if mistakes_path:
            writer.write_bytes(mistakes_path, evaluation.format_mistakes())
        if report_path:
            from hubel.reporting.pages.evaluation import write_evaluation_report

            title = derive_dataset_name(data)
            write_evaluation_report(report_path, loaded_model, evaluation, title, writer)


def _print_baseline(evaluation: "Evaluation") -> None:
    from hubel.reporting.baseline import format_baseline, format_disagreement

    if comparison := evaluation.scores.get("baseline"):
        print_lines("", *format_baseline(evaluation.task, comparison, evaluation.noun))
        print_list(
            f"{evaluation.noun.capitalize()}s on which the models differ (--json has all)",
            [f"{row['path']}: {format_disagreement(row)}" for row in comparison["disagreements"]],
        )


def _print_evaluation(evaluation: "Evaluation", recall: float | None) -> None:
    from hubel.core.anomaly import AnomalyScoringTask
    from hubel.core.categorical import CategoricalTask
    from hubel.reporting.anomaly import create_anomaly_table
    from hubel.reporting.decision_rule import format_recall_threshold
    from hubel.reporting.summaries import (
        create_class_table,
        format_calibration,
        format_scores,
        get_class_metrics,
    )

    task, scores, noun = evaluation.task, evaluation.scores, evaluation.noun
    print_lines(*format_scores(task, scores, noun))
    if isinstance(task, AnomalyScoringTask):
        print_lines("")
        print_table(*create_anomaly_table(task, evaluation))
    if not (isinstance(task, CategoricalTask) and "accuracy" in scores):
        return
    print_lines(format_calibration(scores, noun))
    if recall:
        print_lines(*format_recall_threshold(scores["at_recall"], recall, noun))
    print_lines("")
    class_metrics = get_class_metrics(scores, sort_by_f1=False)
    if len(class_metrics) > _MAX_CLASS_ROWS:
        print_lines(
            f"The {_MAX_CLASS_ROWS} of {len(class_metrics)} classes with the lowest F1 score "
            "(--json has all):"
        )
        class_metrics = get_class_metrics(scores, sort_by_f1=True)[:_MAX_CLASS_ROWS]
    print_table(*create_class_table(task.class_noun, noun, class_metrics))
