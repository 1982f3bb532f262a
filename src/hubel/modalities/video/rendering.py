"""`VideoRenderer`: animated previews, and saliency per frame."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, override

import numpy as np
from PIL import Image

from hubel.core.input_source import InputSource
from hubel.core.rendering import Preview, Renderer, SaliencySummary
from hubel.core.types import Array, FloatArray
from hubel.modalities.common import select_most_salient
from hubel.modalities.video.preprocessing import VideoPreprocessor
from hubel.utils.images import create_thumbnail, encode_image_url, overlay_saliency

if TYPE_CHECKING:
    from matplotlib.figure import SubFigure

MAX_PREVIEW_CLIPS = 3
_BAR_COLOR = (255, 120, 20)


@dataclass(frozen=True)
class VideoRenderer(Renderer):
    """Saliency has one value per frame, as clips x frames."""

    preprocessor: VideoPreprocessor

    @override
    def render_preview(
        self, source: InputSource, array: Array, saliency: FloatArray | None = None, size: int = 128
    ) -> Preview:
        frames = [Image.fromarray(frame) for clip in array[:MAX_PREVIEW_CLIPS] for frame in clip]
        if saliency is not None:
            frames = list(map(overlay_saliency, frames, saliency.reshape(-1, 1, 1)))
        first_frame, *other_frames = (create_thumbnail(frame, size) for frame in frames)
        image_url = encode_image_url(
            first_frame,
            "WEBP",
            save_all=True,
            append_images=other_frames,
            duration=max(round(1000 / self.preprocessor.frame_rate), 20),
            quality=50,
            method=0,
        )
        return Preview(image_url=image_url)

    @override
    def summarize_saliency(
        self, source: InputSource, array: Array, saliency: FloatArray
    ) -> SaliencySummary:
        content = source.load_content(streaming=True)
        timestamps = self.preprocessor.read_timestamps(source.name, content).round(3)
        weights: dict[float, float] = {}
        for time, weight in zip(
            timestamps.ravel().tolist(), saliency.ravel().tolist(), strict=True
        ):
            weights[time] = max(weight, weights.get(time, 0))  # Overlapping clips share frames.
        times = ", ".join(f"{time:.2f} s" for time in sorted(select_most_salient(weights)))
        frames = [{"time": time, "weight": weights[time]} for time in sorted(weights)]
        return SaliencySummary(f"Most salient frames: {times or 'none'}", {"frames": frames})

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
        # Each clip is a row, and each frame has a bar below it whose height is its saliency.
        bar_height = max(array.shape[2] // 3, 4)
        is_filled = np.arange(bar_height)[::-1] < saliency[..., None] * (bar_height - 1)
        bars = np.where(is_filled[..., None, None], _BAR_COLOR, 255).astype(np.uint8)
        bars = np.broadcast_to(bars, (*saliency.shape, bar_height, *array.shape[3:]))
        tiles = np.concatenate([array, bars], 2)
        axes = figure.subplots()
        axes.imshow(np.vstack([np.hstack(list(clip)) for clip in tiles]))
        axes.set(title=saliency_title, xlabel=summary.sentence)

    @override
    def render_image(self, array: Array, saliency: FloatArray | None = None) -> Image.Image:
        middle = array.shape[1] // 2
        frame = Image.fromarray(array[0, middle])
        return frame if saliency is None else overlay_saliency(frame, saliency[:1, middle, None])
