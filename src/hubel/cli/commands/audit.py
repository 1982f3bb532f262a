"""`hubel audit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import hubel
from hubel.cli import options
from hubel.cli.options import create_option
from hubel.cli.output import format_command, print_json, print_lines, print_list
from hubel.utils.outputs import OutputWriter
from hubel.utils.paths import find_unused_path

if TYPE_CHECKING:
    from hubel.analysis.audit import AuditResult

_MAX_GROUP_MEMBERS = 4


def run_audit(
    data: options.DataArgument,
    table_path: Annotated[
        Path | None, create_option("--out", "FILE.csv", "The label table. Default: DATA-audit.csv.")
    ] = None,
    report_path: options.ReportOption = None,
    effort: options.EffortOption = None,
    architecture: options.ArchitectureOption = None,
    modality_name: options.ModalityOption = None,
    task_name: options.TaskOption = None,
    path_column: options.PathColumnOption = None,
    text_column: options.TextColumnOption = None,
    label_column: options.LabelColumnOption = None,
    group_column: options.GroupColumnOption = None,
    encoding: options.EncodingOption = None,
    sheet: options.SheetOption = None,
    layout: options.LayoutOption = None,
    device: options.DeviceOption = None,
    overwrite: options.OverwriteFlag = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Find corrupt files, duplicates, data leakage and label errors."""
    writer = OutputWriter("audit", overwrite=overwrite)
    writer.check_paths(report_path, table_path if overwrite else None)
    options.check_distinct_from_report("--out", table_path, report_path)
    recipe_fields = options.omit_unset(
        effort=effort,
        arch=architecture,
        medium=modality_name,
        task=task_name,
        device=device,
        path_column=path_column,
        text_column=text_column,
        label_column=label_column,
        group_column=group_column,
        encoding=encoding,
        sheet=sheet,
        layout=layout,
    )
    audit = hubel.audit(data, **recipe_fields)
    # An earlier table may hold corrections, so replacing it takes both --out and --overwrite.
    if not (table_path and overwrite):
        table_path = find_unused_path(
            table_path or options.get_default_output_path(data, "-audit.csv")
        )
    if as_json:
        print_json(audit.to_json() | {"table": str(table_path)})
    else:
        _print_findings(audit)
        _print_next_steps(audit, table_path)
    audit.write_labels(table_path, overwrite)
    if report_path:
        from hubel.reporting.pages.audit import write_audit_report

        with writer:
            write_audit_report(report_path, audit, writer)


def _print_findings(audit: "AuditResult") -> None:
    from hubel.reporting.summaries import format_class_balance

    findings = audit.to_json()
    print_list("Unreadable", [str(error) for error in audit.unreadable])
    for title, key, separator in [
        ("Groups of duplicates", "duplicates", " = "),
        ("Duplicates with conflicting labels", "conflicts", " = "),
        ("Leaks between splits", "leaks", " ~ "),
    ]:
        print_list(title, [separator.join(paths[:_MAX_GROUP_MEMBERS]) for paths in findings[key]])
    names = [sample.source.name for sample in audit.samples]
    suspects = [
        f"{names[row.sample_index]}: labeled '{row.label}', but predicted as '{row.suggested}'"
        f"{row.confidence_suffix}"
        for row in audit.suspect_labels
    ]
    print_list("Suspect labels", suspects)
    print_list("Outliers", findings["outliers"])
    if audit.suggestions:
        suggestions = [
            f"{names[row.sample_index]}: '{row.suggested}'{row.confidence_suffix}"
            for row in audit.suggestions
        ]
        print_list("Suggested labels", suggestions)
    print_lines(format_class_balance(audit.class_counts), "")


def _print_next_steps(audit: "AuditResult", table_path: Path) -> None:
    from hubel.core.task import LabelFormat
    from hubel.data.discovery import get_suffix

    # Add the options that `train` cannot infer from the table. It would take verbatim labels for
    # class names, and the files of a soundtrack dataset for videos.
    modality = audit.preprocessor.modality
    arguments = []
    if audit.task.label_format in (LabelFormat.STRING, LabelFormat.NUMBER):
        arguments += ["--task", audit.task.name]
    if get_suffix(audit.samples[0].source.name) in modality.extra_file_suffixes:
        arguments += ["--medium", modality.name]
    command = format_command("train", table_path, *arguments)
    verb = "Fill in" if audit.unlabeled else "Correct"
    print_lines(f"{verb} the labels in {table_path}, then run: {command}")
    if any(suspect.is_confident for suspect in audit.suspect_labels):
        print_lines("To accept the confident corrections unchanged, add: --label-column suggested")
