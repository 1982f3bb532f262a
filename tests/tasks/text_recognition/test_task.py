import itertools
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, strategies
from support.datasets import write_sequence_dataset, write_table

import hubel
from hubel.core.decision_rule import Guarantees, HeldOutPredictions
from hubel.errors import DataError, UsageError
from hubel.tasks.text_recognition import TextRecognitionTask

DECODERS = ["ctc", "positions"]


@pytest.mark.parametrize(("decoder", "position_count"), [("ctc", 7), ("positions", 4)])
@given(strategies.integers(0, 1000))
def test_likelihood_matches_the_training_loss(decoder, position_count, seed):
    task = TextRecognitionTask(class_names=list("abc"), decoder=decoder)
    targets = task.encode_targets([["a"], ["bb"], ["cab"], ["aac"]])
    logits = np.random.default_rng(seed).normal(0, 2, (4, position_count, 4))
    losses = task.create_criterion()(torch.from_numpy(logits), torch.from_numpy(targets))
    likelihoods = task.compute_likelihoods(task.activate_logits(logits), targets)
    assert np.allclose(likelihoods, (-losses).exp())


@pytest.fixture(params=DECODERS)
def random_predictions(request):
    task = TextRecognitionTask(class_names=list("ab"), decoder=request.param)
    probabilities = task.activate_logits(np.random.default_rng(0).normal(0, 3, (200, 3, 3)))
    texts = list(map(task.format_target, task.predict_targets(probabilities)))
    return SimpleNamespace(task=task, probabilities=probabilities, texts=texts)


def test_prediction_is_almost_always_the_most_probable_string(random_predictions):
    task = random_predictions.task
    min_length = 0 if task.decoder == "ctc" else 1
    strings = [
        "".join(characters)
        for length in range(min_length, 4)
        for characters in itertools.product("ab", repeat=length)
    ]
    likelihoods = [
        task.compute_likelihoods(
            random_predictions.probabilities, task.encode_targets([[text]] * 200)
        )
        for text in strings
    ]
    expected = np.array(strings)[np.argmax(likelihoods, 0)]
    assert np.mean(random_predictions.texts == expected) > 0.97


def test_first_top_label_is_the_prediction(random_predictions):
    task, probabilities = random_predictions.task, random_predictions.probabilities
    top_labels = [task.get_top_labels(row, 3)[0].label for row in probabilities]
    assert top_labels == random_predictions.texts


def test_confidence_is_the_likelihood_of_the_prediction(random_predictions):
    task, probabilities = random_predictions.task, random_predictions.probabilities
    expected = task.compute_likelihoods(probabilities, task.predict_targets(probabilities))
    outputs = task.decode_predictions(probabilities, top_k=0)
    assert [output.confidence for output in outputs] == expected.tolist()


@pytest.fixture(scope="module")
def overconfident_metrics():
    task = TextRecognitionTask(class_names=list("0123"), decoder="positions")
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (3000, 4, 5))
    logits[:, :, 0] = -50
    logits[:, 0, 3] = 50
    targets = (logits + rng.gumbel(size=logits.shape)).argmax(2)[:, 1:]
    return SimpleNamespace(
        uncalibrated=task.compute_metrics(task.activate_logits(3 * logits), targets),
        calibrated=task.compute_metrics(task.calibrate_outputs(3 * logits, targets), targets),
    )


def test_calibration_applies_to_whole_strings(overconfident_metrics):
    assert (
        overconfident_metrics.calibrated["ece"] < 0.03 < overconfident_metrics.uncalibrated["ece"]
    )


def test_character_accuracy_exceeds_sequence_accuracy(overconfident_metrics):
    metrics = overconfident_metrics.calibrated
    assert metrics["accuracy"] < metrics["character_accuracy"]


def test_calibration_abstains_on_the_strings_that_are_often_wrong():
    task = TextRecognitionTask(class_names=list("0123"), decoder="positions")
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 6, (1000, 4, 5))
    logits[:, :, 0] = -50
    logits[:, 0, 3] = 50
    targets = (logits + rng.gumbel(size=logits.shape)).argmax(2)[:, 1:]
    held_out = HeldOutPredictions(task.activate_logits(logits), targets, np.arange(1000))
    task = task.calibrate_decision_rule(held_out, Guarantees(accuracy=0.9))
    is_answered = [not row.abstains for row in task.decode_predictions(held_out.predictions, 1)]
    is_correct = task.check_predictions(held_out.predictions, targets)
    assert is_correct.mean() < 0.9 < is_correct[is_answered].mean()


def test_unknown_characters_are_case_sensitive():
    task = TextRecognitionTask(class_names=list("ab"))
    assert task.find_unknown_classes([["abc"], ["A"]]) == ["A", "c"]


@pytest.mark.parametrize(
    ("labels", "message"), [(["a", "b"], "one sequence per image"), (["a" * 65], "limit of 64")]
)
def test_invalid_labels_are_rejected(labels, message):
    with pytest.raises(DataError, match=message):
        TextRecognitionTask(class_names=list("ab")).encode_targets([labels])


def test_token_saliency_uses_the_first_position_of_each_character():
    task = TextRecognitionTask(class_names=list("ab"))
    computer = SimpleNamespace(compute_output_saliency=lambda output_indices: output_indices)
    assert task.compute_token_saliency(np.eye(3)[[1, 1, 0, 2]], computer) == [("a", 1), ("b", 11)]


@pytest.fixture
def code_table():
    write_sequence_dataset(Path("data"), 40, np.random.default_rng(0))
    rows = [(f"{index}.png", f"{7 * index:03}") for index in range(40)]
    return write_table("data/codes.csv", ["path", "label"], rows)


def test_training_on_short_codes_requires_an_explicit_task(code_table, run_command):
    result = run_command("train", code_table)
    assert result.exit_code == 1
    assert "--task sequence" in result.stderr
    assert "40 classes" in result.stderr


def test_horizontal_flips_are_rejected(code_table):
    with pytest.raises(UsageError, match="`mirror` does not apply"):
        hubel.train(code_table, task="sequence", mirror=True)


def train_positional_model(**fields):
    table, image_path = write_sequence_dataset(Path("data"), 100, np.random.default_rng(0))
    defaults = {"effort": "fast", "valid_share": 0.35, "precision": "float32", "report": False}
    model = hubel.train(table, "model", task="sequence", reader="positions", **defaults, **fields)
    assert model.classes == ["0", "7", "A"]
    assert hubel.load("model", precision="float32").predict(image_path) == model.predict(image_path)
    return model


@pytest.mark.slow
def test_positional_decoder_learns_and_reloads():
    model = train_positional_model(size=16, epochs=40, augment=False)
    assert model.scores["accuracy"] > 0.7


def test_pretrained_backbone_trains_and_reloads():
    model = train_positional_model(arch="resnet18.a1_in1k", size=32, epochs=1)
    assert model.card.network.architecture == "resnet18.a1_in1k"
