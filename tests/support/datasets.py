"""Small, easy datasets for each modality and task.

Each `write_*_dataset` function returns the data source and one input for `predict`.
"""

import csv
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from support.images import create_background, draw_shape, paint_shape

VIDEO_CODECS = {
    ".mp4": "libx264",
    ".mov": "libx264",
    ".mkv": "libx264",
    ".avi": "mpeg4",
    ".webm": "libvpx",
}
AUDIO_CODECS = {
    ".wav": "pcm_s16le",
    ".flac": "flac",
    ".ogg": "libopus",
    ".mp3": "mp3",
    ".m4a": "aac",
}
AUDIO_CODECS |= {".webm": "libopus"}


def write_video(path, frames, rate=25, times=None, rotation=0):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream(VIDEO_CODECS[path.suffix.lower()], rate, bit_rate=400_000)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.thread_count = 1
        if times is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = index if times is None else round(1000 * times[index])
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def create_moving_bar(speed, rng, count=16, side=16):
    """A bar that wraps around, at `speed` pixels per frame, which no single frame reveals."""
    frames = np.full((count, side, side, 3), rng.integers(20, 90, 3), np.uint8)
    start, row = rng.integers(side), rng.integers(side - 8)
    for index, frame in enumerate(frames):
        frame[row : row + 8, (start + round(index * speed) + np.arange(3)) % side] = 230
    return frames


def write_audio(path, samples, rate):
    """`samples` are channels x time."""
    path, samples = Path(path), np.atleast_2d(samples).astype(np.float32)
    path.parent.mkdir(parents=True, exist_ok=True)
    layout = {1: "mono", 2: "stereo", 6: "5.1"}[len(samples)]
    with av.open(path, "w") as container:
        stream = container.add_stream(AUDIO_CODECS[path.suffix], rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", layout)
        frame.sample_rate = rate
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def create_chirp(kind, seconds, rate, pitch=900):
    time = np.arange(round(seconds * rate)) / rate
    slope = {"rising": 700, "falling": -700, "steady": 0}[kind] / seconds
    tone = np.sin(2 * np.pi * (pitch * time + slope * time * (time - seconds) / 2))
    return 0.3 * tone * np.sin(np.pi * time / seconds) ** 0.5


def write_table(path, header, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return Path(path)


def write_video_dataset(directory, count, rng):
    for index in range(count):
        label, speed = [("left", -1), ("right", 1), ("racing", 3)][index % 3]
        write_video(directory / label / f"{index}.mp4", create_moving_bar(speed, rng), rate=12)
    return directory, next((directory / "racing").iterdir())


def write_audio_dataset(directory, count, rng):
    for index in range(count):
        label = ["rising", "falling", "steady"][index % 3]
        tone = create_chirp(label, rng.uniform(0.2, 0.4), 8000, rng.uniform(700, 1500))
        write_audio(
            directory / label / f"{index}.wav", tone + rng.normal(0, 0.003, len(tone)), 8000
        )
    return directory, next((directory / "rising").iterdir())


NEUTRAL_WORDS = [
    "the",
    "a",
    "film",
    "plot",
    "was",
    "is",
    "it",
    "and",
    "this",
    "story",
    "actor",
    "scene",
    "we",
    "saw",
    "today",
    "rather",
    "quite",
]
CLASS_WORDS = {
    "praise": ["wonderful", "superb", "lovely"],
    "blame": ["awful", "boring", "terrible"],
}


def generate_reviews(
    count, rng, neutral_words=NEUTRAL_WORDS, class_words=CLASS_WORDS, separator=" "
):
    for index in range(count):
        label = list(class_words)[index % len(class_words)]
        words = [*rng.choice(neutral_words, rng.integers(3, 12)), rng.choice(class_words[label])]
        yield separator.join(rng.permutation(words)), label


def write_text_dataset(directory, count, rng):
    table = write_table(
        directory / "reviews.csv", ["Review", "Label"], generate_reviews(count, rng)
    )
    return table, "We saw this film today, and it was superb!"


def write_sequence_dataset(directory, count, rng):
    directory.mkdir(parents=True)
    rows, font = [], ImageFont.load_default(20)
    for index in range(count):
        label = "".join(rng.choice(list("07A"), rng.integers(1, 4)))
        image = Image.new("RGB", (52, 28), tuple(rng.integers(0, 90, 3).tolist()))
        ImageDraw.Draw(image).text(tuple(rng.uniform(2, 6, 2)), label, "white", font)
        image.save(directory / f"{index}.png")
        rows.append((f"{index}.png", label))
    return write_table(directory / "labels.csv", ["path", "label"], rows), directory / "0.png"


def write_caption_dataset(directory, count, rng):
    directory.mkdir(parents=True)
    rows = []
    for index in range(count):
        shape = ["disc", "cross"][index % 2]
        draw_shape(shape, rng).save(directory / f"{index}.png")
        sentences = f"A {shape} lies on the ground.", f"There is one bright {shape} here"
        rows += [(f"{index}.png", sentence) for sentence in sentences]
    return write_table(directory / "captions.csv", ["image", "caption"], rows), directory / "0.png"


def write_image_dataset(directory, count, rng):
    for index in range(count):
        (class_directory := directory / ["disc", "cross"][index % 2]).mkdir(
            parents=True, exist_ok=True
        )
        draw_shape(class_directory.name, rng).save(class_directory / f"{index}.png")
    return directory, directory / "disc/0.png"


def write_regression_dataset(directory, count, rng):
    """Write images of a disc, and a table whose label is the disc's size in 0..1."""
    directory.mkdir(parents=True)
    rows = []
    for index, size in enumerate(rng.random(count)):
        image = create_background(rng, (64, 64))
        paint_shape(image, "disc", rng, rng.uniform(28, 36, 2), 5 + 22 * size)
        image.save(directory / f"{index}.png")
        rows.append((f"{index}.png", f"{size:.3f}"))
    return write_table(directory / "labels.csv", ["path", "label"], rows), directory / "0.png"
