"""`TextRenderer`: quoted words, highlighted by their saliency."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, override

import numpy as np

from hubel.core.input_source import InputSource
from hubel.core.rendering import Preview, Renderer, SaliencySummary
from hubel.core.types import Array, FloatArray
from hubel.modalities.common import select_most_salient
from hubel.modalities.text.preprocessing import TextPreprocessor
from hubel.utils.logging import escape_control_characters

if TYPE_CHECKING:
    from matplotlib.figure import SubFigure

MAX_PREVIEW_WORDS = 80
_LINE_WIDTH = 88
# CJK characters lie above this code point, and take two columns.
_FIRST_WIDE_CODE_POINT = 0x2E80


class WeightedWord(NamedTuple):
    """A word and its saliency in 0..1."""

    text: str
    weight: float


_ELLIPSIS = WeightedWord("\N{HORIZONTAL ELLIPSIS}", 0.0)


@dataclass(frozen=True)
class TextRenderer(Renderer):
    """The saliency of a word is the sum over its tokens."""

    preprocessor: TextPreprocessor

    @override
    def render_preview(
        self, source: InputSource, array: Array, saliency: FloatArray | None = None, size: int = 128
    ) -> Preview:
        saliency = np.zeros(len(array)) if saliency is None else saliency
        return Preview(words=list(self._select_excerpt(array, saliency)))

    @override
    def summarize_saliency(
        self, source: InputSource, array: Array, saliency: FloatArray
    ) -> SaliencySummary:
        words = self._weigh_words(array, saliency)
        # In ascending order, a repeated word keeps its highest weight.
        salient_words = select_most_salient(dict(sorted(words, key=lambda word: word.weight)))
        return SaliencySummary(
            f"Most salient words: {', '.join(salient_words) or 'none'}",
            {"words": [{"word": word.text, "weight": word.weight} for word in words]},
        )

    @override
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
        from hubel.utils.fonts import find_font_families

        axes = figure.subplots()
        axes.set(title=saliency_title, xlim=(0, _LINE_WIDTH), ylim=(9, -1))
        line = column = 0
        for word in self._select_excerpt(array, saliency):
            text = escape_control_characters(word.text)
            width = sum(2 if ord(letter) > _FIRST_WIDE_CODE_POINT else 1 for letter in text) + 1
            if column + width > _LINE_WIDTH:
                line += 1
                column = 0
            highlight = {"facecolor": (1, 0.55, 0.1, word.weight), "linewidth": 0, "pad": 2}
            fonts = ["DejaVu Sans Mono", *find_font_families(text)]
            axes.text(
                column, line, text, size=11, bbox=highlight, parse_math=False, fontfamily=fonts
            )
            column += width

    @override
    def render_text(self, array: Array) -> str:
        return " ".join(word for word, _ in self.preprocessor.decode_words(array[:60]))[:100]

    def _weigh_words(self, array: Array, saliency: FloatArray) -> list[WeightedWord]:
        words = [
            WeightedWord(text, float(saliency[span].sum()))
            for text, span in self.preprocessor.decode_words(array)
        ]
        peak = max((word.weight for word in words), default=0) or 1
        return [WeightedWord(word.text, word.weight / peak) for word in words]

    def _select_excerpt(self, array: Array, saliency: FloatArray) -> list[WeightedWord]:
        """Return up to `MAX_PREVIEW_WORDS` around the most salient word."""
        words = self._weigh_words(array, saliency)
        peak_index = int(np.argmax([0, *(word.weight for word in words)]))
        start = max(min(peak_index - MAX_PREVIEW_WORDS // 2, len(words) - MAX_PREVIEW_WORDS), 0)
        excerpt = words[start : start + MAX_PREVIEW_WORDS]
        if start > 0:
            excerpt.insert(0, _ELLIPSIS)
        if start + MAX_PREVIEW_WORDS < len(words):
            excerpt.append(_ELLIPSIS)
        return excerpt
