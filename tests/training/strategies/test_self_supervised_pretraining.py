"""Training a deep belief network or an autoencoder on unlabeled images."""

import shutil
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from support.images import create_image_arrays, write_class_directories
from support.training import QUICK_RECIPE
from torch import nn

import hubel
from hubel.api.arguments import load_training_dataset
from hubel.config.hyperparameters import create_pretraining_config
from hubel.data.loading import load_unlabeled_dataset
from hubel.errors import UsageError
from hubel.nn.self_supervised import RestrictedBoltzmannMachine
from hubel.training.strategies import pretraining


@pytest.fixture
def dataset():
    for seed, (split, count) in enumerate({"train": 45, "valid": 8, "test": 15}.items()):
        write_class_directories(
            Path("d", split), {"disc": count, "bars": count}, seed, (16, 16), noise=40
        )


@pytest.mark.parametrize("is_gaussian", [True, False])
def test_free_energy_marginalizes_the_hidden_units(is_gaussian):
    torch.manual_seed(0)
    lower = None if is_gaussian else RestrictedBoltzmannMachine(nn.Linear(4, 3), None)
    machine = RestrictedBoltzmannMachine(nn.Linear(4, 3), lower)
    bias = nn.init.normal_(machine.visible_bias)
    visible, hidden = torch.rand(5, 4), torch.tensor(list(product([0.0, 1.0], repeat=3)))
    visible_term = (visible - bias).square().sum(1) / 2 if is_gaussian else -visible @ bias
    energies = visible_term[:, None] - machine.layer(visible) @ hidden.T
    expected = -(-energies).logsumexp(1)
    assert torch.allclose(machine.compute_free_energy(visible), expected, atol=1e-5)


class StateRecorder(hubel.Callback):
    def __init__(self):
        self.states = []

    def handle_train_begin(self, state):
        self.states.append(state)


@pytest.mark.parametrize("arch", ["dbn", "autoencoder"])
def test_resumed_pretraining_matches_an_uninterrupted_run(arch, dataset, interrupt):
    write_class_directories(Path("unlabeled"), {"cross": 40}, 3, (16, 16))
    shutil.copytree("d/valid", "unlabeled/again")
    shutil.copytree("d/test", "unlabeled/test")
    fields = {"arch": arch, "unlabelled": "unlabeled", "epochs": 1, "pretraining_epochs": 6}
    with pytest.raises(KeyboardInterrupt):
        hubel.train("d", "m", callbacks=[StateRecorder()], **fields)
    recorder = StateRecorder()
    with mock.patch.object(pretraining, "BatchSampler", wraps=pretraining.BatchSampler) as sampler:
        resumed = hubel.train("d", "m", resume=True, callbacks=[recorder], **fields)

    # Only the 90 training images and the 40 new ones are used.
    assert len(sampler.call_args.args[0]) == 130
    history = recorder.states[0].loss_history
    assert history[-1].loss < 0.9 * history[0].loss
    assert "Unsupervised pretraining" in Path("m/report.html").read_text()
    uninterrupted = hubel.train("d", **fields)
    assert resumed.predict("d/test") == uninterrupted.predict("d/test")
    assert hubel.load("m").embed("d/test") == pytest.approx(uninterrupted.embed("d/test"), abs=0.1)


def test_autoencoder_trains_on_a_directory_without_labels(dataset, run_command):
    shutil.copytree("d/train/disc", "unlabeled")
    shutil.copytree("d/train/bars", "unlabeled", dirs_exist_ok=True)
    Path("r.toml").write_text("pretraining_epochs = 2\nvalid_share = 0.4")
    flags = "--arch", "autoencoder", "--recipe", "r.toml", "--out", "m"
    result = run_command("train", "unlabeled", *flags)
    assert result.exit_code == 0
    assert "no score" in result.stdout
    assert "Found 90 images" in result.stderr
    assert hubel.load("m").embed("d/test").shape == (30, 512)
    assert "without labels" in run_command("evaluate", "m", "d").stderr
    assert hubel.train("d", arch="m").scores["count"] == 16


def test_unlabeled_images_require_a_self_supervised_architecture(dataset):
    with pytest.raises(UsageError, match="autoencoder or dbn"):
        hubel.train("d", unlabelled="d/valid", **QUICK_RECIPE)


def test_unlabeled_samples_exclude_the_test_split_of_a_table_and_of_a_directory(dataset):
    paths = sorted(Path("d/train").glob("*/*"))
    rows = [
        f"{path},{path.parent.name},{'train' if index % 3 else 'test'}"
        for index, path in enumerate(paths)
    ]
    Path("t.csv").write_text("\n".join(["path,label,split", *rows]))
    Path("d/test").rename("d/seg_test")
    samples = load_training_dataset("t.csv", None, hubel.Recipe(arch="dbn"), "d").unlabeled_samples
    expected = {*Path("d/valid").glob("*/*"), *paths} - set(paths[::3])
    actual = {sample.source.location for sample in samples}
    assert actual == {str(path.resolve()) for path in expected}


def write_npz(images):
    np.savez("unlabeled.npz", images)
    return "unlabeled.npz"


@pytest.mark.parametrize("create_source", [np.array, list, write_npz])
def test_arrays_are_read_as_unlabeled_samples(create_source):
    images, _ = create_image_arrays({"disc": 40}, size=(16, 16))
    assert len(load_unlabeled_dataset(create_source(images)).samples) == 40


def test_resume_requires_the_same_unlabeled_samples(dataset):
    images, _ = create_image_arrays({"disc": 40}, size=(16, 16))
    fields = {"arch": "dbn", "epochs": 1, "pretraining_epochs": 1, "report": False, "resume": True}
    for _ in range(2):
        model = hubel.train("d", "m", unlabelled=images, **fields)
        assert model.card.training.unlabeled_count == 40
    for source in (None, "d/train"):
        with pytest.raises(hubel.HubelError, match="--overwrite"):
            hubel.train("d", "m", unlabelled=source, **fields)


@pytest.mark.parametrize(("has_labels", "expected"), [(False, 7), (True, 2)])
def test_epochs_apply_to_pretraining_only_without_labels(has_labels, expected):
    recipe = hubel.Recipe(arch="dbn", epochs=7)
    assert create_pretraining_config(recipe, 10**5, has_labels=has_labels).epochs == expected
