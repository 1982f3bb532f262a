"""`AudioRenderer`: spectrogram images, playable excerpts, and the most salient time and band."""

import io
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, override

import numpy as np
from PIL import Image

from hubel.core.input_source import InputSource
from hubel.core.rendering import Preview, Renderer, SaliencySummary
from hubel.core.types import Array, FloatArray
from hubel.errors import UnreadableError
from hubel.modalities.audio.decoding import read_waveform
from hubel.modalities.audio.preprocessing import (
    DECIBEL_RANGE,
    SEGMENT_COUNT,
    AudioPreprocessor,
    compute_mel_frequencies,
)
from hubel.modalities.ffmpeg import import_av
from hubel.utils.images import (
    encode_data_url,
    encode_thumbnail_url,
    find_salient_box,
    overlay_saliency,
)

if TYPE_CHECKING:
    from matplotlib.figure import SubFigure

DISPLAY_DECIBELS = 70
PREVIEW_SAMPLE_RATE = 16_000
MAX_PREVIEW_SAMPLES = 6 * PREVIEW_SAMPLE_RATE
# The silence that a preview keeps before the first sound.
_LEAD_IN_SAMPLES = 800


@dataclass(frozen=True)
class AudioRenderer(Renderer):
    """Spectrograms are drawn with time to the right and frequency upward."""

    preprocessor: AudioPreprocessor

    @override
    def render_preview(
        self, source: InputSource, array: Array, saliency: FloatArray | None = None, size: int = 128
    ) -> Preview:
        image_url = encode_thumbnail_url(self.render_image(array, saliency), 2 * size)
        # A saliency preview is shown beside the plain one, which already has the player.
        if saliency is not None or not len(waveform := _read_excerpt(source)):
            return Preview(image_url=image_url)
        return Preview(image_url, encode_data_url("audio/mpeg", _encode_mp3(waveform)))

    @override
    def summarize_saliency(
        self, source: InputSource, array: Array, saliency: FloatArray
    ) -> SaliencySummary:
        preprocessor = self.preprocessor
        frame_count, band_count = saliency.shape
        # The box has bands from left to right, and frames from top to bottom.
        box = find_salient_box(saliency, band_count, frame_count)
        frame_indices = np.arange(len(array))
        if len(array) > preprocessor.most_frames - SEGMENT_COUNT:  # Frames may have been skipped.
            content = source.load_content(streaming=True)
            spectrogram = preprocessor.compute_spectrogram(source.name, content)
            frame_indices = preprocessor.select_frames(spectrogram)
        frame_bounds = np.array([frame_indices[box.top], frame_indices[box.bottom - 1] + 1])
        start, end = (frame_bounds * preprocessor.hop_length / preprocessor.sample_rate).tolist()
        frequencies = compute_mel_frequencies(preprocessor.sample_rate, preprocessor.bands)
        low, high = frequencies[[box.left, box.right + 1]].round().tolist()
        return SaliencySummary(
            f"Most salient sound: {start:.2f} to {end:.2f} s, {low:,.0f} to {high:,.0f} Hz",
            {"region": {"start": start, "end": end, "low_hertz": low, "high_hertz": high}},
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
        panels = [(input_title, None), (saliency_title, saliency)]
        for axes, (title, overlay) in zip(figure.subplots(1, 2), panels, strict=True):
            axes.imshow(self.render_image(array, overlay))
            axes.set(title=title, xlabel="time", ylabel="frequency")
        figure.supxlabel(summary.sentence)

    @override
    def render_image(self, array: Array, saliency: FloatArray | None = None) -> Image.Image:
        # All-zero input is silence, which would otherwise be drawn as its own peak.
        peak = float(array.max()) or np.inf
        decibels = (array.T[::-1] - peak) * DECIBEL_RANGE / 255
        levels = (1 + decibels / DISPLAY_DECIBELS).clip(0)
        colors = np.dstack([levels**2, levels**1.4, 0.15 + 0.8 * levels]) * 255
        image = Image.fromarray(colors.astype(np.uint8))
        image = image.resize((480, 270), Image.Resampling.BILINEAR)
        return image if saliency is None else overlay_saliency(image, saliency.T[::-1])


def _read_excerpt(source: InputSource) -> Array:
    """Return up to `MAX_PREVIEW_SAMPLES` from the first sound, or none on a read error."""
    waveform = np.zeros(0, np.float32)
    with suppress(UnreadableError):
        content = source.load_content(streaming=True)
        for block, _ in read_waveform(source.name, content, PREVIEW_SAMPLE_RATE):
            waveform = np.concatenate([waveform, block])
            is_audible = np.abs(waveform) > 1e-3
            onset = int(is_audible.argmax()) if is_audible.any() else len(waveform)
            waveform = waveform[max(onset - _LEAD_IN_SAMPLES, 0) :]
            if len(waveform) >= MAX_PREVIEW_SAMPLES:
                break
    return waveform[:MAX_PREVIEW_SAMPLES]


def _encode_mp3(waveform: Array) -> bytes:
    av = import_av()
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp3") as container:
        stream = container.add_stream("mp3", PREVIEW_SAMPLE_RATE, layout="mono", bit_rate=32_000)
        frame = av.AudioFrame.from_ndarray(waveform[None].clip(-1, 1), "fltp", "mono")
        frame.sample_rate = PREVIEW_SAMPLE_RATE
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return buffer.getvalue()
