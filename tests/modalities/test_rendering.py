import numpy as np
import pytest
from matplotlib.figure import Figure
from support.datasets import create_chirp, create_moving_bar, write_audio, write_video

from hubel.core.input_source import InputSource, create_input_source
from hubel.modalities.audio.preprocessing import AudioPreprocessor
from hubel.modalities.image.preprocessing import ImagePreprocessor
from hubel.modalities.text.preprocessing import TextPreprocessor
from hubel.modalities.video.preprocessing import VideoPreprocessor

PREPROCESSORS = {
    "image": ImagePreprocessor(height=8, width=8),
    "video": VideoPreprocessor(height=8, width=8, frames=4, frame_rate=10, most_clips=2),
    "audio": AudioPreprocessor(sample_rate=8000, bands=8, usual_frames=30),
    "text": TextPreprocessor(
        vocabulary=["[PAD]", "[UNK]", "a", "film", "##s"], strip_accents=False, usual_tokens=4
    ),
}


def create_source(modality_name):
    match modality_name:
        case "image":
            return create_input_source(np.zeros((80, 160, 3), np.uint8))
        case "video":
            frames = create_moving_bar(1, np.random.default_rng(0))
            return create_input_source(write_video("video.mp4", frames, rate=10))
        case "audio":
            samples = create_chirp("steady", 0.3, 8000)
            return create_input_source(write_audio("audio.wav", samples, 8000))
    return InputSource("#0", "a films a")


def prepare_rendering(modality_name):
    """Return a renderer, and its arguments with all saliency at index 1 of axis 0."""
    preprocessor = PREPROCESSORS[modality_name]
    source = create_source(modality_name)
    array = preprocessor.read_array(source)
    saliency = np.zeros((*array.shape, 1)[:2], np.float32)
    saliency[1, 0] = 1
    return preprocessor.modality.create_renderer(preprocessor), (source, array, saliency)


@pytest.mark.parametrize(
    ("modality_name", "expected"),
    [
        ("image", "Most salient region: left 0, top 10, right 20, bottom 20"),
        ("video", "Most salient frames: 1.20 s"),
        ("audio", "Most salient sound: 0.01 to 0.02 s, 40 to 394 Hz"),
        ("text", "Most salient words: films"),
    ],
)
def test_summary_locates_the_peak_in_the_original_input(modality_name, expected):
    renderer, arguments = prepare_rendering(modality_name)
    assert renderer.summarize_saliency(*arguments).sentence == expected


@pytest.mark.parametrize("modality_name", PREPROCESSORS)
def test_saliency_changes_the_preview(modality_name):
    renderer, (source, array, saliency) = prepare_rendering(modality_name)
    assert renderer.render_preview(source, array, saliency) != renderer.render_preview(
        source, array
    )


@pytest.mark.parametrize("modality_name", PREPROCESSORS)
def test_figure_has_the_saliency_title(modality_name):
    renderer, arguments = prepare_rendering(modality_name)
    figure = Figure().subfigures()
    summary = renderer.summarize_saliency(*arguments)
    renderer.draw_saliency(figure, *arguments, input_title="a", saliency_title="b", summary=summary)
    assert figure.axes[-1].get_title() == "b"


def test_audio_preview_is_playable():
    renderer, (source, array, _) = prepare_rendering("audio")
    assert renderer.render_preview(source, array).audio_url.startswith("data:audio/mpeg;base64,")


def test_long_text_preview_is_an_excerpt_around_the_peak():
    renderer, (source, _, _) = prepare_rendering("text")
    token_ids = np.array([2] * 200 + [3] + [2] * 200)
    words = renderer.render_preview(source, token_ids, np.float32(token_ids == 3)).words
    assert (len(words), words[0], words[-1]) == (82, ("…", 0), ("…", 0))
    assert ("film", 1) in words
