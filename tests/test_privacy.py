"""The files that users share contain no rare token of the training data."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.datasets import generate_reviews, write_caption_dataset, write_table

import hubel
from hubel.core.dataset import Sample
from hubel.core.input_source import InputSource
from hubel.errors import DataError
from hubel.modalities.text import pretrained
from hubel.modalities.text.preprocessing import SUBWORD_PREFIX, TextPreprocessor
from hubel.modalities.text.vocabulary import build_pretrained_vocabulary, build_scratch_vocabulary
from hubel.tasks.captioning import CaptioningTask
from hubel.tasks.captioning.tokenization import UNKNOWN_TOKEN
from hubel.utils.privacy import find_supported_patterns, is_identifier_like

FILLERS = ["der", "film", "war", "heute", "wieder", "ziemlich", "und", "wir", "sahen", "ihn"]
FILLERS += ["geschichte", "szene", "gestern", "abend", "wirklich", "schön", "lang", "ende"]
CLASS_WORDS = {"lob": ["wunderbar", "herrlich"], "tadel": ["furchtbar", "langweilig"]}
SECRETS = ["zebulon", "quaxlberger", "89370400440532013000", "xylophonkaktus"]
RECORD = "Zebulon Quaxlberger hat das Konto 89370400440532013000 mit dem Kennwort Xylophonkaktus"
TRAINING_OPTIONS = {"effort": "fast", "epochs": 1, "precision": "float32", "report": False}


def create_reviews(count, seed=0):
    return list(generate_reviews(count, np.random.default_rng(seed), FILLERS, CLASS_WORDS))


def create_texts(count, seed=0):
    return [text for text, _ in create_reviews(count, seed)]


def create_filler(seed):
    return create_texts(1, seed + 100)[0]


DUPLICATORS = {
    "exact": lambda record, index: record,
    "case": lambda record, index: record[:index].upper() + record[index:].lower(),
    "spacing": lambda record, index: record.replace(" ", "", index % 4) + " " * index,
    "punctuation": lambda record, index: record.replace(" ", ", ", index) + "!" * index,
    "greeting": lambda record, index: f"{create_filler(index)} {record}",
    "timestamp": lambda record, index: f"2024-03-{index:02} 10:{index:02} {record} #{index}",
    "quoted_reply": lambda record, index: (
        f"{create_filler(index)}\n> {record}\n{create_filler(index + 50)}"
    ),
    "reply_with_name": lambda record, index: (
        f"{create_filler(index)} Zebulon {create_filler(index + 50)}\n> {record}"
    ),
    "inflection": lambda record, index: record + "abcdefghij"[index % 10] * (index // 10 + 1),
    "inserted_words": lambda record, index: record.replace(
        " ", f" {FILLERS[index % 18]} ", index % 3 + 1
    ),
}


def find_secret_fragments(tokens):
    fragments = {token.removeprefix(SUBWORD_PREFIX) for token in tokens}
    return {
        text for text in fragments if len(text) > 2 and any(text in secret for secret in SECRETS)
    }


@pytest.mark.parametrize("copy_count", [2, 5, 50])
@pytest.mark.parametrize("duplicator", DUPLICATORS)
def test_duplicates_add_no_word_or_affix_of_a_private_record(duplicator, copy_count):
    copies = [DUPLICATORS[duplicator](RECORD, index) for index in range(copy_count)]
    tokens = build_scratch_vocabulary([*create_texts(200), *copies]).tokens
    assert find_secret_fragments(tokens) == set()
    assert {*CLASS_WORDS["lob"], *CLASS_WORDS["tadel"]} <= set(tokens)


@pytest.mark.parametrize("identifier", ["89370400440532013000", "12345", "hunter2x", "q" * 25])
def test_identifiers_are_dropped_even_in_unrelated_contexts(identifier):
    texts = [f"{create_filler(index)} {identifier} {create_filler(-index)}" for index in range(60)]
    tokens = {
        token.removeprefix(SUBWORD_PREFIX) for token in build_scratch_vocabulary(texts).tokens
    }
    assert [token for token in tokens if len(token) > 2 and token in identifier] == []


@pytest.mark.parametrize("token", ["1999", "mp3", "geschwindigkeitsgrenze"])
def test_years_and_compounds_are_not_identifiers(token):
    assert not is_identifier_like(token)


def test_a_pattern_needs_the_minimum_number_of_contexts():
    texts = ["one red key", "the red door", "her red scarf"]
    assert find_supported_patterns(texts, lambda _: {" red "}, 3) == {" red "}
    assert find_supported_patterns(texts[:2] * 9, lambda _: {" red "}, 3) == set()


def test_rare_characters_do_not_change_the_vocabulary():
    texts = create_texts(200)
    private_texts = [f"{create_filler(index)} 龘靐 þorð 🦄" for index in range(50)]
    tokens = build_scratch_vocabulary([*texts, *private_texts]).tokens
    characters = {token for token in tokens if len(token) == 1}
    assert characters == {
        token for token in build_scratch_vocabulary(texts).tokens if len(token) == 1
    }


def test_a_tiny_dataset_is_spelled_by_character():
    texts = ["очень хорошо", "ужасно", "отлично", "очень плохо"]
    tokens, _, strip_accents = build_scratch_vocabulary(texts)
    preprocessor = TextPreprocessor(vocabulary=tokens, strip_accents=strip_accents, usual_tokens=1)
    words = preprocessor.decode_words(preprocessor("", texts[0]))
    assert [word for word, _ in words] == ["очень", "хорошо"]
    model = hubel.train((texts, ["a", "b", "a", "b"]), **TRAINING_OPTIONS)
    assert model.predict(texts)[0].error is None


@pytest.mark.parametrize("duplicator", ["exact", "case", "timestamp", "quoted_reply"])
def test_pretrained_order_does_not_reveal_rare_tokens(duplicator):
    record = "Margaret Thornton of Wichita has leukemia, password walrus 🦄 龘"
    texts = [text for text, _ in generate_reviews(200, np.random.default_rng(0))] + create_texts(
        200
    )
    copies = [DUPLICATORS[duplicator](record, index) for index in range(50)]
    tokens, trainable_count, _ = build_pretrained_vocabulary([*texts, *copies])
    trainable = set(tokens[:trainable_count])
    assert "superb" in trainable
    assert trainable.isdisjoint(record.lower().replace(",", "").split())
    assert {"🦄", "龘"}.isdisjoint(tokens)
    pretrained_tokens = pretrained.load_tokens()
    frozen = set(tokens[trainable_count:]).intersection(pretrained_tokens)
    expected = [token for token in pretrained_tokens if token in frozen]
    assert [token for token in tokens if token in frozen] == expected


@pytest.mark.slow
def test_shared_files_contain_no_secret():
    copies = [(duplicate(RECORD, 7), "lob") for duplicate in DUPLICATORS.values()] * 2
    table = write_table("d.csv", ["text", "label"], [*create_reviews(200), *copies])
    hubel.export(hubel.train(table, "m", **TRAINING_OPTIONS), "m.onnx")
    for path in ("m/model.json", "m/model.safetensors", "m.onnx"):
        content = Path(path).read_bytes().lower()
        assert b"wunderbar" in content
        assert [secret for secret in SECRETS if secret[:7].encode() in content] == []


def create_captioning_task(labels):
    samples = [Sample(InputSource("", b""), tuple(captions)) for captions in labels]
    return CaptioningTask.from_samples(samples, hubel.Recipe(), "captions")


def test_caption_words_need_unrelated_images():
    labels = [["a dog runs, id ab12cd34"]] * 30 + [["a dog of Zebulon", "Zebulon runs"]] * 50
    task = create_captioning_task(labels)
    group_ids = [*range(30), *[30, 31] * 25]
    assert task.remove_private_labels(labels, group_ids).class_names == [
        UNKNOWN_TOKEN,
        "a",
        "dog",
        "id",
        "runs",
    ]


def test_a_tiny_caption_dataset_needs_two_images_per_word():
    labels = [["a dog"], ["a dog"], ["a cat"]]
    task = create_captioning_task(labels)
    assert task.remove_private_labels(labels, [0, 1, 2]).class_names == [UNKNOWN_TOKEN, "a", "dog"]
    with pytest.raises(DataError, match="2 unrelated images"):
        task.remove_private_labels(labels, [0, 0, 0])


def test_copies_of_an_image_add_no_caption_word():
    table, _ = write_caption_dataset(Path("d"), 24, np.random.default_rng(0))
    pixels = np.random.default_rng(1).integers(0, 255, (8, 8, 3), np.uint8)
    image = Image.fromarray(pixels).resize((64, 64), Image.Resampling.BICUBIC)
    image.save("d/private0.png")
    for index in (1, 2):
        shutil.copy("d/private0.png", f"d/private{index}.png")
    for index in (3, 4):
        image.save(f"d/private{index}.png", "JPEG", quality=90 + index)
    with table.open("a") as file:
        for index in range(5):
            file.write(f"private{index}.png,{RECORD}\nprivate{index}.png,A photo of Zebulon\n")
    model = hubel.train(table, "m", **TRAINING_OPTIONS)
    words = json.loads(Path("m/model.json").read_text())["target"]["classes"]
    assert {"disc", "cross"} <= set(words)
    assert set(SECRETS).isdisjoint(words)
    assert model.predict("d/0.png")[0].error is None
    assert hubel.train(table, "m", resume=True).classes == model.classes
