import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from support.datasets import VIDEO_CODECS, write_audio, write_video

from hubel.core.input_source import create_input_source
from hubel.errors import UnreadableError
from hubel.modalities.video.preprocessing import VideoPreprocessor

PREPROCESSOR = VideoPreprocessor(height=16, width=16, frames=8, frame_rate=10, most_clips=3)


def read_clips(path):
    return PREPROCESSOR.read_array(create_input_source(path))


def encode_timestamps(timestamps, levels_per_second=100):
    """Return frames whose gray level is their timestamp."""
    return [np.full((32, 48, 3), 20 + time * levels_per_second, np.uint8) for time in timestamps]


def decode_timestamps(clips, levels_per_second=100):
    return (clips.mean((2, 3, 4)) - 20) / levels_per_second


@pytest.mark.parametrize("suffix", VIDEO_CODECS)
@pytest.mark.parametrize("frame_rate", [10, 50])
def test_clips_have_real_speed_in_every_container(suffix, frame_rate):
    frames = encode_timestamps(np.arange(2 * frame_rate) / frame_rate)
    path = write_video(f"video{suffix.upper()}", frames, frame_rate)
    expected = np.add.outer([0, 0.6, 1.2], np.arange(8) / 10)
    clips = read_clips(path)
    assert np.allclose(decode_timestamps(clips), expected, atol=0.04)
    assert np.allclose(PREPROCESSOR.read_timestamps("", path), expected)
    assert np.array_equal(PREPROCESSOR("", path.read_bytes()), clips)


def test_variable_frame_rate_is_sampled_as_in_playback():
    timestamps = np.array([0, 0.02, 0.04, 0.3, 0.32, 0.55, 0.7])
    clips = read_clips(write_video("video.mkv", encode_timestamps(timestamps), times=timestamps))
    expected = [[0, 0.04, 0.04, 0.3, 0.32, 0.32, 0.55, 0.7]]
    assert np.allclose(decode_timestamps(clips), expected, atol=0.025)


@pytest.mark.parametrize("frame_count", [1, 3])
def test_short_video_repeats_its_last_frame(frame_count):
    clips = read_clips(write_video("video.mp4", encode_timestamps(np.arange(frame_count) / 10), 10))
    expected = [np.minimum(np.arange(8), frame_count - 1) / 10]
    assert np.allclose(decode_timestamps(clips), expected, atol=0.03)


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotation_metadata_is_applied(quarter_turns):
    upright = np.zeros((48, 32, 3), np.uint8)
    upright[:24, :16] = 255
    stored = np.rot90(upright, -quarter_turns)  # The metadata is a counterclockwise rotation.
    [[frame, *_]] = read_clips(write_video("video.mov", [stored] * 3, rotation=90 * quarter_turns))
    assert frame[:7, :7].min() > 200
    assert max(frame[9:].max(), frame[:, 9:].max()) < 50


@pytest.mark.parametrize("suffix", [".mp4", ".avi", ".webm"])
def test_long_video_is_sampled_evenly_in_bounded_memory(suffix):
    path = write_video(f"video{suffix}", encode_timestamps(np.arange(1000) / 10, 2), 10)
    tracemalloc.start()
    timestamps = decode_timestamps(read_clips(path), 2)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert np.allclose(timestamps[:, 0], [0, 49.6, 99.2], atol=2)
    assert peak_bytes < 500_000


@pytest.mark.parametrize(("content", "reason"), [(b"", "empty"), (b"<html></html>", "not video")])
def test_other_content_is_rejected(content, reason):
    Path("bad.mp4").write_bytes(content)
    with pytest.raises(UnreadableError, match=reason):
        read_clips("bad.mp4")


def test_truncated_video_is_rejected():
    frames = np.random.default_rng(0).integers(0, 255, (100, 32, 32, 3), "u1")
    data = write_video("video.mkv", frames).read_bytes()
    Path("bad.mp4").write_bytes(data[: len(data) // 3])
    with pytest.raises(UnreadableError, match="truncated"):
        read_clips("bad.mp4")


def test_playlist_does_not_open_another_file():
    write_video("video.mkv", encode_timestamps(np.arange(10) / 10))
    Path("bad.mp4").write_bytes(b"ffconcat version 1.0\nfile video.mkv\n")
    with pytest.raises(UnreadableError, match="not video"):
        read_clips("bad.mp4")


def test_container_without_video_track_is_rejected():
    write_audio("silence.m4a", np.zeros(800), 8000).rename("bad.mp4")
    with pytest.raises(UnreadableError, match="no video track"):
        read_clips("bad.mp4")
