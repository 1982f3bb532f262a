"""The figure of `hubel explain`: the saliency map, feature maps and nearest training samples."""

import math
import textwrap
from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure, SubFigure
from PIL import Image

from hubel.analysis.explanation import MAX_CHANNEL_COUNT, NEIGHBOR_COUNT, Explanation
from hubel.core.rendering import Renderer
from hubel.reporting.figures import save_figure
from hubel.utils.images import overlay_saliency
from hubel.utils.logging import escape_control_characters
from hubel.utils.outputs import OutputWriter

_WIDTH_INCHES = 9
_TOKENS_PER_ROW = 6
_MAX_TOKEN_COUNT = 24


def write_explanation_figure(path: Path, explanation: Explanation, writer: OutputWriter) -> None:
    """Write one PNG with a panel for each part that `explanation` has."""
    # The height in inches of the panel that each function draws.
    panels: dict[Callable[[SubFigure, Explanation], None], float] = {_draw_saliency: 3.6}
    if explanation.token_saliency:
        panels[_draw_token_saliency] = 1.7 * _count_token_rows(explanation) + 0.3
    if explanation.layers:
        panels[_draw_feature_maps] = len(explanation.layers) + 0.4
    if explanation.nearest:
        panels[_draw_neighbors] = 1.9
    heights = list(panels.values())
    figure = Figure(figsize=(_WIDTH_INCHES, sum(heights)), layout="constrained")
    subfigures = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    for draw_panel, subfigure in zip(panels, subfigures, strict=True):
        draw_panel(subfigure, explanation)
    save_figure(path, figure, writer)


def _create_renderer(explanation: Explanation) -> Renderer:
    return explanation.preprocessor.modality.create_renderer(explanation.preprocessor)


def _count_token_rows(explanation: Explanation) -> int:
    return math.ceil(min(len(explanation.token_saliency), _MAX_TOKEN_COUNT) / _TOKENS_PER_ROW)


def _draw_saliency(panel: SubFigure, explanation: Explanation) -> None:
    prediction = explanation.prediction
    if prediction.top:
        label, confidence = prediction.top[0]
        input_title = f"{label[:120]}: {confidence:.1%}"
        saliency_title = f"Saliency map for {explanation.label[:30]} ({explanation.confidence:.1%})"
    elif prediction.score is not None:
        input_title = f"{explanation.label}: score {prediction.score:.2f}"
        saliency_title = "Anomaly map"
    else:
        input_title = explanation.label[:120]
        saliency_title = "Saliency map"
    if prediction.unfamiliar:
        input_title += ", out of distribution"
    if explanation.token_saliency:
        saliency_title = "Saliency map for all tokens"
    _create_renderer(explanation).draw_saliency(
        panel,
        explanation.source,
        explanation.array,
        explanation.saliency,
        input_title=textwrap.fill(escape_control_characters(input_title), 44),
        saliency_title=escape_control_characters(saliency_title),
        summary=explanation.summary,
    )


def _draw_token_saliency(panel: SubFigure, explanation: Explanation) -> None:
    assert explanation.image is not None  # Only tasks on a spatial modality emit tokens.
    panel.suptitle("Saliency map for each predicted token")
    image = Image.fromarray(explanation.image)
    image.thumbnail((240, 240))
    grid = panel.subplots(_count_token_rows(explanation), _TOKENS_PER_ROW)
    for axes, (token, saliency) in zip(grid.flat, explanation.token_saliency, strict=False):
        axes.imshow(overlay_saliency(image, saliency))
        axes.set_title(escape_control_characters(token))


def _draw_feature_maps(panel: SubFigure, explanation: Explanation) -> None:
    panel.suptitle("Feature maps with the highest variance, from the first stage to the last")
    grid = panel.subplots(len(explanation.layers), MAX_CHANNEL_COUNT, squeeze=False)
    for row, layer in zip(grid, explanation.layers, strict=True):
        row[0].set_ylabel(" x ".join(map(str, layer.shape)), fontsize=8)
        for axes, feature_map in zip(row, layer.feature_maps, strict=False):
            low, high = np.percentile(feature_map, [1, 99])
            axes.imshow(feature_map, cmap="magma", vmin=low, vmax=high)


def _draw_neighbors(panel: SubFigure, explanation: Explanation) -> None:
    panel.suptitle(f"Nearest training {explanation.preprocessor.modality.noun}s")
    renderer = _create_renderer(explanation)
    images = [renderer.render_image(neighbor.array) for neighbor in explanation.nearest]
    # Images stand side by side, and text excerpts below each other.
    grid = panel.subplots(1, NEIGHBOR_COUNT) if all(images) else panel.subplots(NEIGHBOR_COUNT, 1)
    for axes, neighbor, image in zip(grid, explanation.nearest, images, strict=False):
        title = neighbor.label[:20]
        if image:
            axes.imshow(image)
        else:
            title += f": {renderer.render_text(neighbor.array)}"
        axes.set_title(escape_control_characters(title), fontsize=9, pad=6 if image else 0)
