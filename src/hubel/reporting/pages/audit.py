"""The report of `hubel audit`."""

from pathlib import Path

from hubel.analysis.audit import AuditResult
from hubel.reporting.report import ReportBuilder
from hubel.reporting.sections import PreviewSource
from hubel.utils.logging import format_count, logger
from hubel.utils.outputs import OutputWriter
from hubel.utils.paths import derive_dataset_name


def write_audit_report(path: Path, audit: AuditResult, writer: OutputWriter) -> None:
    """Write the findings of `audit`, with previews of the samples."""
    previews = PreviewSource(
        audit.preprocessor, audit.samples, lambda index: audit.arrays[[index]][0]
    )
    subtitle = f"Audit of {format_count(len(audit.samples), previews.noun)}"
    report = ReportBuilder(derive_dataset_name(audit.dataset_name), previews, subtitle)
    report.add_audit(audit)
    logger.info(f"Wrote {report.write_page(path, writer)}.")
