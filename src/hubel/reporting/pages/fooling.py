"""The output of `hubel fool`: summaries, PNG files and a gallery page."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hubel.reporting.figures import write_png
from hubel.reporting.html import INDEX_FILE, write_html
from hubel.reporting.sections import GalleryItem, render_lossless_preview
from hubel.utils.logging import format_count
from hubel.utils.outputs import OutputWriter
from hubel.utils.paths import sanitize_file_name

if TYPE_CHECKING:
    from hubel.analysis.robustness.fooling import FoolingImage

HIGH_CONFIDENCE = 0.99
_METHOD_TITLES = {
    "gradient": "Gradient ascent",
    "pixels": "Evolved pixels",
    "cppn": "Evolved CPPNs",
}


def format_fooling_summaries(images: Sequence["FoolingImage"]) -> dict[str, str]:
    """Return a summary of the `images` of each method, by the method's title."""
    return {
        _METHOD_TITLES[method]: _format_summary(method_images)
        for method, method_images in _group_by_method(images).items()
    }


def write_fooling_gallery(
    directory: Path, images: Sequence["FoolingImage"], title: str, writer: OutputWriter
) -> list[dict[str, Any]]:
    """Write `directory/METHOD/INDEX-CLASS.png` and a page, and return each image's JSON record."""
    records = []
    sections = []
    for method, method_images in _group_by_method(images).items():
        items = []
        for index, image in enumerate(method_images):
            path = directory / method / f"{index}-{sanitize_file_name(image.label)}.png"
            records.append(
                {
                    "method": method,
                    "label": image.label,
                    "confidence": image.confidence,
                    "unfamiliar": image.unfamiliar,
                    "path": str(write_png(path, image.pixels, writer)),
                }
            )
            caption = f"{image.label}: {image.confidence:.1%}"
            detail = "out of distribution" if image.unfamiliar else "not flagged"
            items.append(GalleryItem([render_lossless_preview(image.pixels)], caption, detail))
        sections.append((_METHOD_TITLES[method], _format_summary(method_images), items))
    write_html(
        directory / INDEX_FILE,
        "fooling.html",
        writer,
        title=title,
        subtitle="Fooling images: unrecognizable inputs, and the model's confidence in them",
        sections=sections,
    )
    return records


def _group_by_method(images: Sequence["FoolingImage"]) -> dict[str, list["FoolingImage"]]:
    groups: dict[str, list[FoolingImage]] = {}
    for image in images:
        groups.setdefault(image.method, []).append(image)
    return groups


def _format_summary(images: Sequence["FoolingImage"]) -> str:
    confident_images = [image for image in images if image.confidence >= HIGH_CONFIDENCE]
    median_confidence = statistics.median(image.confidence for image in images)
    summary = (
        f"{len(confident_images)} of {format_count(len(images), 'class')} reached "
        f"{HIGH_CONFIDENCE:.0%} confidence, and the median is {median_confidence:.1%}."
    )
    if not confident_images:
        return summary
    flagged_count = sum(1 for image in confident_images if image.unfamiliar)
    return f"{summary} The out-of-distribution detector flagged {flagged_count} of those."
