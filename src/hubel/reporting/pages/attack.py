"""The output of `hubel attack`: tables, adversarial examples as PNG, and a report."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hubel.reporting.charts import Chart, create_line_chart
from hubel.reporting.figures import write_png
from hubel.reporting.html import write_html
from hubel.reporting.sections import GalleryItem, render_lossless_preview, shorten_path
from hubel.reporting.summaries import Table
from hubel.utils.logging import format_count, logger
from hubel.utils.outputs import OutputWriter
from hubel.utils.paths import sanitize_file_name
from hubel.utils.sequences import sample_evenly

if TYPE_CHECKING:
    from hubel.analysis.robustness.result import AttackResult, RobustnessResult

_MAX_EXAMPLE_COUNT = 6
_CONTROL_NAME = "random noise"
_SEVERITIES = ("mild", "moderate", "severe")


def format_threat_model(result: "RobustnessResult") -> str:
    """Return the number of attacked images and the perturbation budget."""
    if result.config.norm == "l2":
        budget = f"an L2 norm of up to {result.epsilon:.3g}"
    else:
        budget = f"an L-infinity norm of up to {result.epsilon * 255:.3g}/255"
    return f"Attacks on {format_count(len(result.labels), 'image')}, with {budget}"


def create_attack_table(result: "RobustnessResult") -> Table:
    """Return a row for the clean images, for random noise and for each attack."""
    # The title and the format specification of each key in `AttackResult.scores`.
    columns = {
        "accuracy": ("accuracy", ".1%"),
        "success": ("reached target" if result.config.target else "success rate", ".1%"),
        "distortion": ("RMS distortion", ".4f"),
        "unfamiliar": ("flagged OOD", ".0%"),
    }
    if result.transfer_clean_accuracy is not None:
        columns["transfer_accuracy"] = ("transfer accuracy", ".1%")
    scores_by_name = {
        "clean": {
            "accuracy": result.clean_accuracy,
            "transfer_accuracy": result.transfer_clean_accuracy,
        },
        _CONTROL_NAME: result.control.scores,
        **{name: attack.scores for name, attack in result.attacks.items()},
    }
    rows = []
    for name, scores in scores_by_name.items():
        cells = [
            "" if scores.get(key) is None else format(scores[key], format_spec)
            for key, (_, format_spec) in columns.items()
        ]
        rows.append([name, *cells])
    return Table(["", *(title for title, _ in columns.values())], rows)


def create_corruption_table(result: "RobustnessResult") -> Table:
    """Return the accuracy under each corruption at each severity."""
    rows = [
        [
            name,
            _format_strengths(scores),
            *(f"{point['accuracy']:.1%}" for point in scores["curve"]),
        ]
        for name, scores in result.corruptions.items()
    ]
    return Table(["corruption", "strengths", *_SEVERITIES], rows)


def write_adversarial_examples(
    directory: Path, result: "RobustnessResult", writer: OutputWriter
) -> list[dict[str, Any]]:
    """Write each successful example to `directory/ATTACK/CLASS/`, and return its JSON record."""
    records = []
    for name, attack in result.attacks.items():
        for index in attack.fooled_indices.tolist():
            source_name = result.samples[index].source.name
            file_name = f"{index}-{sanitize_file_name(Path(source_name).stem)}.png"
            path = directory / name / sanitize_file_name(result.labels[index]) / file_name
            records.append(
                {
                    "attack": name,
                    "path": str(write_png(path, attack.images[index], writer)),
                    "source": source_name,
                    "label": result.labels[index],
                    "predicted": attack.predictions[index].label,
                    "confidence": attack.predictions[index].confidence,
                }
            )
    logger.info(f"Wrote {format_count(len(records), 'adversarial example')} to {directory}.")
    return records


def write_attack_report(
    path: Path, result: "RobustnessResult", title: str, writer: OutputWriter
) -> None:
    """Write the HTML report of `result`."""
    galleries = {
        name: [
            _create_example(result, attack, index)
            for index in sample_evenly(attack.fooled_indices.tolist(), _MAX_EXAMPLE_COUNT)
        ]
        for name, attack in result.attacks.items()
        if len(attack.fooled_indices)
    }
    path = write_html(
        path,
        "attack.html",
        writer,
        title=title,
        subtitle=format_threat_model(result),
        noun="image",
        attack_table=create_attack_table(result),
        attack_charts=_create_attack_charts(result),
        corruption_charts=_create_corruption_charts(result),
        galleries=galleries,
    )
    logger.info(f"Wrote {path}.")


def _format_strengths(corruption_scores: dict[str, Any]) -> str:
    strengths = ", ".join(f"{point['strength']:g}" for point in corruption_scores["curve"])
    return f"{strengths} ({corruption_scores['unit']})"


def _create_attack_charts(result: "RobustnessResult") -> list[Chart]:
    is_linf = result.config.norm == "linf"
    x_label = "epsilon (L-infinity norm, in units of 1/255)" if is_linf else "epsilon (L2 norm)"
    x_scale = 255 if is_linf else 1
    charts = []
    for name, attack in (result.attacks | {_CONTROL_NAME: result.control}).items():
        if curve := attack.scores.get("curve"):
            points = [(point["epsilon"] * x_scale, point["accuracy"]) for point in curve]
            charts.append(
                create_line_chart(f"Accuracy under {name}", x_label, points, ".0%", y_limit=1)
            )
    return charts


def _create_corruption_charts(result: "RobustnessResult") -> list[Chart]:
    return [
        create_line_chart(
            f"{name}: {_format_strengths(scores)}",
            f"severity (none, {', '.join(_SEVERITIES)})",
            list(enumerate([result.clean_accuracy, *(row["accuracy"] for row in scores["curve"])])),
            ".0%",
            y_limit=1,
        )
        for name, scores in result.corruptions.items()
    ]


def _create_example(result: "RobustnessResult", attack: "AttackResult", index: int) -> GalleryItem:
    """Return the original image, the amplified perturbation and the adversarial example."""
    original = result.images[index]
    adversarial = attack.images[index]
    perturbation = adversarial.astype(int) - original
    gain = max(127 // max(int(np.abs(perturbation).max()), 1), 1)
    amplified = (128 + gain * perturbation).clip(0, 255).astype(np.uint8)
    before = result.predictions[index]
    after = attack.predictions[index]
    ood_note = ", out of distribution" if after.unfamiliar else ""
    return GalleryItem(
        [render_lossless_preview(pixels) for pixels in (original, amplified, adversarial)],
        f"{before.label} ({before.confidence:.0%}), the perturbation times {gain}, "
        f"{after.label} ({after.confidence:.0%}{ood_note})",
        shorten_path(result.samples[index].source.name),
    )
