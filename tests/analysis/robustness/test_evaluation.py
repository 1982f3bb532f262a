"""`hubel attack`, and the training options that make a model more robust."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from support.commands import run_hubel
from support.images import create_image_arrays, write_class_directories

import hubel

pytestmark = pytest.mark.xdist_group("robustness")


@pytest.fixture(scope="module")
def attack(digits, digit_model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("attack")
    images, labels = digits.test
    np.savez(directory / "test.npz", images=images[:40], labels=labels[:40])
    arguments = "attack", digit_model.path, directory / "test.npz", "--epsilon"
    flags = "--json", "--out", directory / "output", "--transfer", digit_model.path
    [record] = run_hubel(*arguments, "40/255", *flags).records
    page = (directory / "output/index.html").read_text()
    return SimpleNamespace(arguments=arguments, record=record, page=page)


def test_stronger_attacks_leave_less_accuracy(attack):
    record = attack.record
    fgsm, pgd = record["attacks"].values()
    assert record["clean"] >= record["control"]["accuracy"] > fgsm["accuracy"] >= pgd["accuracy"]


def test_transfer_to_the_same_model_has_the_same_accuracy(attack):
    pgd = attack.record["attacks"]["pgd"]
    assert pgd["transfer_accuracy"] == pgd["accuracy"]


def test_accuracy_curve_has_five_points(attack):
    assert len(attack.record["attacks"]["pgd"]["curve"]) == 5


def test_all_corruptions_are_scored(attack):
    assert list(attack.record["damage"]) == ["blur", "noise", "jpeg", "light", "rotation"]


def test_saved_examples_are_misclassified(attack, digit_model):
    examples = attack.record["examples"]
    predictions = digit_model.predict([example["path"] for example in examples])
    assert len(predictions) > 20
    for example, prediction in zip(examples, predictions, strict=True):
        assert example["label"] != prediction.label == example["predicted"]


def test_saved_examples_are_within_the_budget(attack, digits):
    images, _ = digits.test
    for example in attack.record["examples"]:
        original = images[int(example["source"].rpartition("#")[2])]
        perturbed = np.asarray(Image.open(example["path"]), int)[..., 0]
        assert np.abs(perturbed - original).max() <= 40


def test_page_shows_the_curves_and_the_examples(attack):
    assert "Accuracy under pgd" in attack.page
    assert attack.page.count("data:image/png") == 36


def test_epsilon_in_levels_gets_a_suggestion(attack, run_command):
    assert "40/255" in run_command(*attack.arguments, 40).stderr


def test_text_output_lists_the_severities(attack, run_command):
    assert "severe" in run_command(*attack.arguments, "40/255").stdout


def measure_robust_accuracy(model, data):
    result = hubel.attack(model, data, methods="pgd", epsilon=0.15, steps=20, damage=False)
    return result.attacks["pgd"].scores["accuracy"]


@pytest.mark.slow
def test_adversarial_training_raises_the_robust_accuracy(digits, digit_model):
    model = hubel.train(
        digits.train, arch="convnet", epochs=12, adversarial="3/20", **digits.recipe
    )
    baseline = measure_robust_accuracy(digit_model, digits.test)
    assert measure_robust_accuracy(model, digits.test) > baseline + 0.15


class CollapsingErrors(hubel.Callback):
    """Replaces each epoch's error under attack before early stopping reads it."""

    def handle_epoch_end(self, state, metrics):
        metrics["validation_error"] = [0.6, 0.5, 0.55, 0.9][state.epoch]


def test_adversarial_training_stops_at_catastrophic_overfitting(digits, capsys):
    fields = {"layers": ["linear"], "epochs": 9, "adversarial": 0.1}
    hubel.train(digits.train, callbacks=[CollapsingErrors()], **fields | digits.recipe)
    assert "after epoch 4. Restoring the weights of epoch 2" in capsys.readouterr().err


def test_adversarial_training_updates_a_whole_pretrained_network(digits):
    write_class_directories(Path("d"), {"disc": 40, "cross": 40})
    fields = {"effort": "fast", "size": 32, "epochs": 1, "valid_share": 0.4, "adversarial": 0.01}
    model = hubel.train("d", "m", **fields | digits.recipe)
    assert model.card.training.ridge is None
    assert model.card.training.trainer.trainable_fraction == 1
    images, _ = create_image_arrays({"disc": 2})
    assert hubel.load("m", precision="float32").predict(images) == model.predict(images)
