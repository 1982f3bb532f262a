"""The report of `hubel evaluate`."""

from functools import lru_cache
from pathlib import Path

from hubel.inference.evaluation import Evaluation
from hubel.inference.model import Model
from hubel.reporting.report import ReportBuilder
from hubel.reporting.sections import PreviewSource
from hubel.utils.logging import logger
from hubel.utils.outputs import OutputWriter


def write_evaluation_report(
    path: Path, model: Model, evaluation: Evaluation, title: str, writer: OutputWriter
) -> None:
    """Write the scores and mistakes in `evaluation`, and the configuration of `model`."""
    preprocessor = model.card.preprocessing
    samples = evaluation.samples
    # An evaluation keeps no inputs, and the gallery of mistakes reads each one several times.
    read_array = lru_cache(4)(lambda index: preprocessor.read_array(samples[index].source))
    previews = PreviewSource(preprocessor, samples, read_array)
    report = ReportBuilder(title, previews)
    report.add_evaluation(model, evaluation, previews)
    report.add_configuration(model.card)
    logger.info(f"Wrote {report.write_page(path, writer)}.")
