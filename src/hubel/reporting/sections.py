"""The content of the reports' sections. Each has a bounded size, whatever that of the dataset."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from pathlib import PurePath
from typing import TYPE_CHECKING, NamedTuple

from PIL import Image

from hubel.core.dataset import Sample
from hubel.core.preprocessor import Preprocessor
from hubel.core.rendering import Preview
from hubel.core.types import Array, FloatArray, IndexArray, PixelArray
from hubel.reporting.baseline import format_disagreement
from hubel.reporting.figures import render_tiles
from hubel.reporting.summaries import format_class_balance
from hubel.utils.images import encode_png_url, encode_thumbnail_url
from hubel.utils.sequences import sample_evenly

if TYPE_CHECKING:
    from hubel.analysis.audit import AuditResult
    from hubel.inference.evaluation import Evaluation
    from hubel.inference.model import Model

_MAX_GALLERY_SIZE = 12
_MAX_MISTAKE_COUNT = 8
_MAX_SKIPPED_COUNT = 100
_MAX_CAPTION_LENGTH = 70
_MAX_LISTING_LENGTH = 300
_MAX_NAMES_PER_ENTRY = 4
_TILE_CAPTIONS = {
    "dictionary": "The dictionary that was learned from whitened patches.",
    "filters": "The filters of the first layer.",
    "reconstructions": "Held-out images in the top row, and their reconstructions in the bottom "
    "row. A middle row shows the masked input.",
}


class PreviewSource:
    """Renders `samples` by index. `read_array` returns a sample's preprocessed input."""

    def __init__(
        self,
        preprocessor: Preprocessor,
        samples: Sequence[Sample],
        read_array: Callable[[int], Array],
    ) -> None:
        self.samples = samples
        self.read_array = read_array
        self.noun = preprocessor.modality.noun
        self._renderer = preprocessor.modality.create_renderer(preprocessor)

    def render_preview(
        self, index: int, saliency: FloatArray | None = None, size: int = 128
    ) -> Preview:
        """Return the sample at `index`, overlaid with any `saliency`, at about `size` pixels."""
        source = self.samples[index].source
        return self._renderer.render_preview(source, self.read_array(index), saliency, size)

    def render_thumbnails(self, indices: Sequence[int]) -> list[str]:
        """Return a data URL for each of `indices`, or none if the modality has no still image."""
        images = (self._renderer.render_image(self.read_array(index)) for index in indices)
        return [encode_thumbnail_url(image, 80) for image in images if image]


class GalleryItem(NamedTuple):
    """Previews side by side, above a `caption` and a smaller `detail` such as a file name."""

    previews: list[Preview]
    caption: str
    detail: str = ""


class Listing(NamedTuple):
    """A list of `total_count` entries: the first with previews, the next as text, the rest omitted.

    Attributes:
        total_count: The length of the whole list.
        items: The entries with previews.
        rows: The file names and the caption of the entries that follow.
        command: The command that prints the whole list.
    """

    total_count: int
    items: list[GalleryItem]
    rows: list[tuple[str, str]]
    command: str

    @property
    def omitted_count(self) -> int:
        """The number of entries that are not in the report."""
        return self.total_count - len(self.items) - len(self.rows)


class _Entry(NamedTuple):
    """The samples of one entry of a `Listing`, of which the first two get a preview."""

    indices: Sequence[int]
    caption: str


class AuditSection(NamedTuple):
    """The audit of a report. `skipped` has the name and the reason of the first skipped inputs."""

    listings: dict[str, Listing]
    skipped: list[tuple[str, str]]
    skipped_count: int
    class_balance: str
    has_label_check: bool


def shorten_path(name: str) -> str:
    """Return the last two components, which identify a file but not where the dataset is kept."""
    return "/".join(part for part in PurePath(name).parts[-2:] if part != "/")


def render_lossless_preview(pixels: PixelArray) -> Preview:
    """Return `pixels` as PNG, because JPEG compression would hide a small perturbation."""
    return Preview(encode_png_url(Image.fromarray(pixels)))


def create_input_gallery(previews: PreviewSource) -> list[GalleryItem]:
    """Return evenly spaced samples as the network receives them, with their labels."""
    return [
        GalleryItem(
            [previews.render_preview(index)], _truncate("; ".join(previews.samples[index].labels))
        )
        for index in sample_evenly(range(len(previews.samples)), _MAX_GALLERY_SIZE)
    ]


def create_prediction_gallery(
    evaluation: "Evaluation", previews: PreviewSource
) -> list[GalleryItem]:
    """Return evenly spaced predictions, each with the sample's first label as the detail."""
    indices = sample_evenly(range(len(evaluation.samples)), 2 * _MAX_GALLERY_SIZE)
    outputs = evaluation.task.decode_predictions(evaluation.predictions[indices], top_k=1)
    return [
        GalleryItem(
            [previews.render_preview(index, size=200)],
            "; ".join(output.labels),
            evaluation.samples[index].labels[0],
        )
        for index, output in zip(indices, outputs, strict=True)
    ]


def create_mistake_listing(
    model: "Model", evaluation: "Evaluation", previews: PreviewSource
) -> Listing:
    """Return the mistakes, most confident first, with saliency maps for a torch network."""

    def render_views(index: int) -> list[Preview]:
        views = [previews.render_preview(index, size=160)]
        if not model.engine.has_network:  # An ONNX model must not import torch.
            return views
        from hubel.analysis.saliency import compute_mistake_saliency

        saliency = compute_mistake_saliency(model, evaluation, index, previews.read_array(index))
        if saliency is None:
            return views
        overlay = previews.render_preview(index, saliency, 160)
        # Highlighted words stay legible, so a text needs no plain copy beside it.
        return [*views, overlay] if overlay.words is None else [overlay]

    mistakes = evaluation.mistakes()
    entries = (
        _Entry(
            [index],
            f"{label or 'No label'}, predicted as {predicted or 'no label'} ({confidence:.0%})",
        )
        for index, label, predicted, confidence in mistakes
    )
    # After a refit, only the audit can make held-out predictions for the training data.
    is_validation = "method" in evaluation.scores
    command = (
        "hubel audit DATA" if is_validation else "hubel evaluate MODEL DATA --mistakes FILE.csv"
    )
    return _create_listing(
        previews, entries, len(mistakes), command, _MAX_MISTAKE_COUNT, render_views
    )


def create_sample_listing(previews: PreviewSource, captions: Mapping[int, str]) -> Listing:
    """Return a short list of samples, given the caption of each by its index."""
    entries = (_Entry([index], caption) for index, caption in captions.items())
    return _create_listing(previews, entries, len(captions), command="")


def create_disagreement_listing(evaluation: "Evaluation", previews: PreviewSource) -> Listing:
    """Return the samples for which the model and the baseline predict differently."""
    rows = evaluation.scores["baseline"]["disagreements"]
    entries = (_Entry([row["index"]], format_disagreement(row)) for row in rows)
    command = "hubel evaluate MODEL DATA --baseline BASELINE --json"
    return _create_listing(previews, entries, len(rows), command)


def create_tile_figures(tiles: Mapping[str, FloatArray]) -> list[tuple[str, str]]:
    """Return the data URL and the caption of each result of unsupervised learning in `tiles`."""
    return [
        (render_lossless_preview(render_tiles(images)).image_url, _TILE_CAPTIONS[name])
        for name, images in tiles.items()
    ]


def create_audit_section(audit: "AuditResult", previews: PreviewSource) -> AuditSection:
    """Return the first findings of each kind in `audit`."""
    command = "hubel audit DATA --json"
    suspects = (
        _Entry(
            [row.sample_index],
            f"{row.label or 'No label'}, but predicted as {row.suggested or 'no label'}"
            f"{row.confidence_suffix}",
        )
        for row in audit.suspect_labels
    )
    listings = {
        "Suspect labels": _create_listing(previews, suspects, len(audit.suspect_labels), command)
    }
    groups_by_heading: dict[str, Sequence[IndexArray | list[int]]] = {
        "Duplicates with conflicting labels": audit.conflicts,
        "Leaks between splits": audit.leaks,
        "Groups of duplicates": audit.duplicates,
        "Outliers": [[index] for index in audit.outliers],
    }
    for heading, groups in groups_by_heading.items():
        entries = (_describe_group(audit, list(map(int, group))) for group in groups)
        listings[heading] = _create_listing(previews, entries, len(groups), command)
    return AuditSection(
        listings=listings,
        skipped=[
            (shorten_path(error.name), error.reason)
            for error in audit.unreadable[:_MAX_SKIPPED_COUNT]
        ],
        skipped_count=len(audit.unreadable),
        class_balance=format_class_balance(audit.class_counts),
        has_label_check=audit.has_label_check,
    )


def _describe_group(audit: "AuditResult", group: list[int]) -> _Entry:
    """Put the samples with different labels or splits first, if `group` has such."""
    representatives = {(audit.labels[index], audit.samples[index].split): index for index in group}
    indices = list(dict.fromkeys([*representatives.values(), *group]))
    labels = dict.fromkeys(audit.labels[index] for index in indices[:2])
    return _Entry(indices, _truncate(" / ".join(labels)))


def _create_listing(
    previews: PreviewSource,
    entries: Iterable[_Entry],
    total_count: int,
    command: str,
    gallery_size: int = _MAX_GALLERY_SIZE,
    render_views: Callable[[int], list[Preview]] | None = None,
) -> Listing:
    """Render the first `gallery_size` of `entries`, by default with one preview for each sample."""
    render_views = render_views or (lambda index: [previews.render_preview(index)])
    items: list[GalleryItem] = []
    rows = []
    for indices, caption in islice(entries, _MAX_LISTING_LENGTH):
        samples = [previews.samples[index] for index in indices[:_MAX_NAMES_PER_ENTRY]]
        names = ", ".join(shorten_path(sample.source.name) for sample in samples)
        if len(indices) > len(samples):
            names += f" and {len(indices) - len(samples):,} more"
        if len(items) < gallery_size:
            views = [view for index in indices[:2] for view in render_views(index)]
            items.append(GalleryItem(views, caption, names))
        else:
            rows.append((names, caption))
    return Listing(total_count, items, rows, command)


def _truncate(text: str) -> str:
    if len(text) <= _MAX_CAPTION_LENGTH:
        return text
    return text[: _MAX_CAPTION_LENGTH - 1] + "\N{HORIZONTAL ELLIPSIS}"
