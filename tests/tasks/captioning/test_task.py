import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
from support.datasets import write_caption_dataset

from hubel.core.dataset import ReadOptions
from hubel.data.loading import load_dataset
from hubel.errors import DataError
from hubel.tasks.captioning import CaptioningTask
from hubel.tasks.captioning.tokenization import UNKNOWN_ID, UNKNOWN_TOKEN, split_words


@pytest.fixture
def task():
    return CaptioningTask(class_names=[UNKNOWN_TOKEN, "a", "dog"])


@pytest.mark.parametrize("order", [1, 4])
def test_bleu_matches_sacrebleu_on_the_original_texts(order):
    references = [
        ["A dog runs on the wet grass.", "The dog's ball, in a park", "a rare axolotl runs"],
        ["Two men sit on a bench!"],
    ]
    hypotheses = ["a dog runs on the grass", "two men sit on the wet bench"]
    task = CaptioningTask(class_names=[UNKNOWN_TOKEN, *sorted(set(" ".join(hypotheses).split()))])
    token_ids = task.encode_targets([[text] for text in hypotheses])
    outputs = np.pad(token_ids, [(0, 0), (0, 0), (1, 0)]).astype(float)
    metrics = task.compute_metrics(task.activate_logits(outputs), task.encode_targets(references))
    tokenized = [[" ".join(split_words(text)) for text in row] for row in references]
    bleu = sacrebleu.BLEU(max_ngram_order=order, tokenize="none")
    expected = bleu.corpus_score(hypotheses, list(itertools.zip_longest(*tokenized))).score
    assert metrics[f"bleu{order}"] == pytest.approx(expected / 100)


def test_new_word_is_encoded_as_the_unknown_token(task):
    assert task.encode_targets([["A cat"]]).tolist() == [[[2, UNKNOWN_ID]]]


@pytest.mark.parametrize("captions", [["a " * 201], ["a dog"] * 101], ids=["words", "references"])
def test_oversized_captions_are_rejected(task, captions):
    with pytest.raises(DataError, match="200 words per caption and 100 captions per image"):
        task.encode_targets([captions])


def test_decoding_omits_beams_with_zero_probability(task):
    beams = np.array([[[0.5, 2, 3], [0.25, 3, 0], [0, 2, 0]]])
    [output] = task.decode_predictions(beams, top_k=5)
    assert output.labels == ["a dog"]
    assert output.confidence == 0.5
    assert output.top == [("a dog", 0.5), ("dog", 0.25)]


def test_coco_annotations_load_like_a_table_with_one_sample_per_image():
    table, _ = write_caption_dataset(Path("coco/images"), 4, np.random.default_rng(0))
    expected = load_dataset(table, ReadOptions())
    images = [{"id": 9 - index, "file_name": f"{index}.png"} for index in range(4)]
    annotations = [
        {"image_id": 9 - index, "caption": sample.labels[caption_index]}
        for caption_index in (0, 1)
        for index, sample in enumerate(expected.samples)
    ]
    path = Path("coco/annotations/captions.json")
    path.parent.mkdir()
    path.write_text(json.dumps({"images": images, "annotations": annotations}))
    dataset = load_dataset(str(path), ReadOptions())
    assert dataset.task_name == expected.task_name == "caption"
    assert len(dataset.samples) == 4
    assert [(sample.source.location, sample.labels) for sample in dataset.samples] == [
        (sample.source.location, sample.labels) for sample in expected.samples
    ]
