"""An image model classifies a video one frame at a time."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from support.datasets import write_video
from support.images import create_image_arrays
from support.training import train_quickly


@pytest.fixture(scope="module")
def slideshow(tmp_path_factory):
    """A video that shows each of six images for half a second, and a model of those images."""
    directory = tmp_path_factory.mktemp("slideshow")
    images, labels = create_image_arrays({"disc": 3, "bars": 3})
    model = train_quickly((images, labels), directory / "model")
    video_path = write_video(directory / "video.mp4", images.repeat(5, 0), rate=10)
    return SimpleNamespace(model=model, images=images, arguments=(directory / "model", video_path))


def test_frames_are_predicted_like_still_images(slideshow, run_command):
    records = run_command("predict", *slideshow.arguments, "--every", 0.5, "--json").records
    assert [record["time"] for record in records] == [0, 0.5, 1, 1.5, 2, 2.5]
    for record, expected in zip(records, slideshow.model.predict(slideshow.images), strict=True):
        confidences = {entry["label"]: entry["confidence"] for entry in record["top"]}
        assert confidences[expected.label] == pytest.approx(expected.confidence, abs=0.05)


def test_csv_has_the_timestamp_of_each_frame(slideshow, run_command):
    run_command("predict", *slideshow.arguments, "--every", 0.5, "--out", "frames.csv")
    assert Path("frames.csv").read_text().splitlines()[2].endswith(",0.5,suggestion")


def test_frames_cannot_be_sorted_into_directories(slideshow, run_command):
    assert run_command("predict", *slideshow.arguments, "--sort-into", "sorted").exit_code == 2
