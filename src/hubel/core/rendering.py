"""`Renderer`: how a modality shows an input and its saliency in reports and figures."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

from PIL import Image

from hubel.core.input_source import InputSource
from hubel.core.types import Array, FloatArray

if TYPE_CHECKING:
    from matplotlib.figure import SubFigure


class Preview(NamedTuple):
    """An input for an HTML page: data URLs, or words that each have a saliency in 0..1."""

    image_url: str = ""
    audio_url: str = ""
    words: list[tuple[str, float]] | None = None


class Thumbnail(NamedTuple):
    """A reduced image, and the size of the upright original in pixels."""

    image: Image.Image
    original_width: int
    original_height: int


class SaliencySummary(NamedTuple):
    """What a saliency map says in the modality's own terms: a box, frames, a band or words."""

    sentence: str
    # Keys that `explain --json` adds.
    json_fields: dict[str, Any]


class Renderer(ABC):
    """In every method, `array` is a preprocessed input and `saliency` covers its first two axes."""

    @abstractmethod
    def render_preview(
        self, source: InputSource, array: Array, saliency: FloatArray | None = None, size: int = 128
    ) -> Preview:
        """Return the input for an HTML page, with images of about `size` pixels a side."""

    @abstractmethod
    def summarize_saliency(
        self, source: InputSource, array: Array, saliency: FloatArray
    ) -> SaliencySummary:
        """Describe the most salient part of the input."""

    @abstractmethod
    def draw_saliency(
        self,
        figure: "SubFigure",
        source: InputSource,
        array: Array,
        saliency: FloatArray,
        *,
        input_title: str,
        saliency_title: str,
        summary: SaliencySummary,
    ) -> None:
        """Draw the input and its saliency into `figure`."""

    def render_image(self, array: Array, saliency: FloatArray | None = None) -> Image.Image | None:
        """Return the input as one still image, or None if the modality has no such form."""
        return None

    def render_text(self, array: Array) -> str:
        """Return a short excerpt, for a modality whose `render_image` returns None."""
        return ""
