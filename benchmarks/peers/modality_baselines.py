"""Fit a simple baseline on TRAIN, and print its scores on TEST as JSON.

frames, mfcc and tfidf are fixed features under a logistic regression with a cross-validated
penalty. nearest-neighbor copies a caption of the most similar training image.
"""

import argparse
import csv
import json
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
from peer_utils import DEFAULT_BACKBONE
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler

THREAD_COUNT = 2

# A file path or a text, and its label.
type Sample = tuple[Path | str, str]
type Embedder = Callable[[Iterable], np.ndarray]


def read_samples(source: Path) -> list[Sample]:
    """Read class directories, or a CSV file with an input column and a label column."""
    if source.is_dir():
        return [(path, path.parent.name) for path in sorted(source.glob("*/*"))]
    with source.open(newline="", encoding="utf-8") as file:
        (input_column, _), *rows = csv.reader(file)
    has_paths = input_column == "path"
    return [(source.parent / value if has_paths else value, label) for value, label in rows]


def create_embedder(image_size: int) -> Embedder:
    """Return a single-threaded function from PIL images to the features of Hubel's backbone."""
    import timm
    import torch

    model = timm.create_model(DEFAULT_BACKBONE, pretrained=True, num_classes=0).eval()
    model.to(memory_format=torch.channels_last)
    mean = torch.tensor(model.pretrained_cfg["mean"])
    std = torch.tensor(model.pretrained_cfg["std"])

    def embed_images(images: Iterable) -> np.ndarray:
        pixels = np.stack([image.resize((image_size, image_size)) for image in images])
        batch = torch.from_numpy(pixels)
        with torch.inference_mode():
            return model(((batch / 255 - mean) / std).permute(0, 3, 1, 2)).numpy()

    torch.set_num_threads(1)
    return embed_images


def embed_frames(embed_images: Embedder, video_path: Path) -> np.ndarray:
    """Return the features of four evenly spaced frames."""
    import av

    with av.open(video_path) as container:
        frames = list(container.decode(video=0))
    frame_indices = np.linspace(0, len(frames) - 1, 4, dtype=int)
    return embed_images([frames[index].to_image() for index in frame_indices])


def extract_video_features(paths: Sequence[Path]) -> np.ndarray:
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        frame_features = list(pool.map(partial(embed_frames, create_embedder(128)), paths))
    return np.array(frame_features).mean(1)


def compute_mfcc_features(path: Path) -> np.ndarray:
    """Return the means in five segments, and the deviations, of 20 MFCCs and their deltas."""
    from scipy import fft, signal
    from scipy.io import wavfile

    sample_rate, waveform = wavfile.read(path)
    frequencies, _, power = signal.spectrogram(waveform / 2**15, sample_rate, "hann", 256, 176)
    band_edges = 700 * np.expm1(np.linspace(0, np.log1p(sample_rate / 1400), 42))
    mel_filters = np.array(
        [np.interp(frequencies, band_edges[band : band + 3], [0, 1, 0]) for band in range(40)]
    )
    mfccs = fft.dct(np.log(mel_filters @ power + 1e-12), axis=0, norm="ortho")[:20]
    features = np.vstack([mfccs, np.gradient(mfccs, axis=1)])
    segment_means = [segment.mean(1) for segment in np.array_split(features, 5, 1)]
    return np.hstack([*segment_means, features.std(1)])


def select_consensus_caption(captions: Sequence[str]) -> str:
    """Return the caption with the highest total Jaccard similarity to all of `captions`."""
    word_sets = [set(caption.split()) for caption in captions]
    similarities = [
        sum(len(words & other_words) / len(words | other_words) for other_words in word_sets)
        for words in word_sets
    ]
    return captions[np.argmax(similarities)]


def evaluate_caption_retrieval(train: Sequence[Sample], test: Sequence[Sample]):
    from PIL import Image

    from hubel.tasks.captioning.bleu import compute_bleu
    from hubel.tasks.captioning.tokenization import split_words

    embed_images = create_embedder(224)
    captions: dict[Path | str, list[str]] = {}
    for path, caption in [*train, *test]:
        captions.setdefault(path, []).append(" ".join(split_words(caption)))
    paths = list(captions)
    train_count = len({path for path, _ in train})
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        batches = pool.map(lambda batch: embed_images(map(Image.open, batch)), batched(paths, 4))
        features = np.concatenate(list(batches))
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    nearest_indices = (features[train_count:] @ features[:train_count].T).argmax(1)
    hypotheses = [select_consensus_caption(captions[paths[index]]) for index in nearest_indices]
    return compute_bleu(hypotheses, [captions[path] for path in paths[train_count:]])


def evaluate_classifier(method: str, train: Sequence[Sample], test: Sequence[Sample]):
    inputs, labels = zip(*train, *test, strict=True)
    if method == "tfidf":
        from sklearn.feature_extraction.text import TfidfVectorizer

        transformer = make_union(
            TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\S+"),
            TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
        )
        inverse_penalties = [1, 10, 100]
    else:
        if method == "frames":
            inputs = extract_video_features(inputs)
        else:
            inputs = np.array([compute_mfcc_features(path) for path in inputs])
        transformer = StandardScaler()
        inverse_penalties = [0.01, 0.1, 1, 10]
    classifier = LogisticRegressionCV(Cs=inverse_penalties, cv=3, max_iter=500)
    model = make_pipeline(transformer, classifier).fit(inputs[: len(train)], labels[: len(train)])
    is_correct = model.predict(inputs[len(train) :]) == np.array(labels[len(train) :])
    return {"accuracy": float(is_correct.mean())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=["frames", "mfcc", "tfidf", "nearest-neighbor"])
    parser.add_argument("train", type=Path, metavar="TRAIN")
    parser.add_argument("test", type=Path, metavar="TEST")
    arguments = parser.parse_args()
    train = read_samples(arguments.train)
    test = read_samples(arguments.test)
    if arguments.method == "nearest-neighbor":
        print(json.dumps(evaluate_caption_retrieval(train, test)))
    else:
        print(json.dumps(evaluate_classifier(arguments.method, train, test)))


if __name__ == "__main__":
    main()
