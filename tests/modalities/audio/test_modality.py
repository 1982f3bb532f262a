import numpy as np
import pytest
from support.datasets import create_chirp, write_audio, write_audio_dataset

import hubel
from hubel.core.dataset import ReadOptions
from hubel.data.loading import load_dataset


@pytest.fixture(scope="module")
def audio_model(tmp_path_factory):
    data, _ = write_audio_dataset(tmp_path_factory.mktemp("audio"), 60, np.random.default_rng(0))
    return hubel.train(data, effort="fast", epochs=10, valid_share=0.5, precision="float32")


def predict_chirp(model, name, sample_rate, channel_count=1, gain=1, silence_seconds=0):
    # Noise made of tones below 4 kHz is the same at every sample rate.
    rng = np.random.default_rng(0)
    time = np.arange(round(0.3 * sample_rate))[:, None] / sample_rate
    noise = np.sin(rng.uniform(0, 7, 900) + 2 * np.pi * rng.uniform(0, 4000, 900) * time).sum(1)
    samples = create_chirp("rising", 0.3, sample_rate) + noise * 1.4e-4
    samples = gain * np.pad(samples, silence_seconds * sample_rate)
    [prediction] = model.predict(
        write_audio(name, np.tile(samples, (channel_count, 1)), sample_rate)
    )
    return prediction


@pytest.mark.parametrize(
    ("name", "sample_rate", "channel_count"),
    [("a.wav", 44100, 2), ("a.flac", 96000, 6), ("a.wav", 11025, 1)],
)
def test_sample_rate_and_channels_do_not_change_the_probabilities(
    audio_model, name, sample_rate, channel_count
):
    expected = predict_chirp(audio_model, "reference.wav", 8000)
    prediction = predict_chirp(audio_model, name, sample_rate, channel_count)
    assert np.allclose(prediction.probabilities, expected.probabilities, atol=0.01)


@pytest.mark.parametrize(
    ("name", "sample_rate", "options"),
    [
        ("a.wav", 8000, {}),
        ("a.mp3", 44100, {"channel_count": 2}),
        ("a.m4a", 22050, {}),
        ("a.ogg", 48000, {}),
        ("a.webm", 48000, {}),
        ("a.wav", 8000, {"gain": 0.2}),
        ("a.wav", 8000, {"silence_seconds": 200}),
    ],
)
def test_codec_gain_and_silence_do_not_change_the_label(audio_model, name, sample_rate, options):
    assert predict_chirp(audio_model, name, sample_rate, **options).label == "rising"


def test_silence_is_out_of_distribution(audio_model):
    paths = [write_audio(f"{length}.wav", np.zeros(length), 8000) for length in (1, 8000)]
    predictions = audio_model.predict(paths)
    assert [prediction.unfamiliar for prediction in predictions] == [True, True]
    assert [prediction.probabilities.sum() for prediction in predictions] == pytest.approx([1, 1])


def test_array_is_rejected_for_lack_of_a_sample_rate(audio_model):
    assert "has no frame rate or sample rate" in audio_model.predict(np.zeros(8000))[0].error


def test_audio_in_a_video_container_is_detected_as_audio():
    for name in ("a/1.webm", "b/1.webm"):
        write_audio(f"data/{name}", create_chirp("steady", 0.1, 48000), 48000)
    assert load_dataset("data", ReadOptions()).modality_name == "audio"
