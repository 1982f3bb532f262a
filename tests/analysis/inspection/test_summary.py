"""`hubel inspect` on trained models."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.images import create_image_arrays, write_class_directories
from torch import nn

import hubel


@pytest.fixture(scope="module")
def inspection(model):
    return hubel.inspect(model)


def test_model_is_inspected_on_data_with_an_unknown_class(model, run_command):
    write_class_directories(Path("d"), {"disc": 3, "left": 3})
    result = run_command("inspect", model.path, "--data", "d", "--out", "filters.png")
    assert result.exit_code == 0
    assert "conv_stem" in result.stdout
    assert "on 6 samples" in result.stdout
    assert Image.open("filters.png").width > 500


def test_parameter_count_matches_the_network(model, inspection):
    parameters = model.engine.source_network.parameters()
    assert inspection.parameter_count == sum(parameter.numel() for parameter in parameters)


def test_filter_spectrum_matches_numpy(inspection):
    spectrum = np.fft.fft2(inspection.filters[0].transpose(2, 0, 1), (32, 32))
    expected = np.linalg.norm(np.abs(np.fft.fftshift(spectrum, (1, 2))), axis=0)
    _, spectra = inspection.render_filters()
    assert spectra[0] == pytest.approx(expected / expected.max(), abs=1e-5)


def test_size_of_a_trained_model_cannot_be_changed(model, run_command):
    assert run_command("inspect", model.path, "--size", 9).exit_code == 2


def test_misspelled_architecture_gets_a_suggestion(run_command):
    assert "resnet18" in run_command("inspect", "resnet81").stderr


def test_timm_classifier_has_its_published_parameter_count():
    assert hubel.inspect("resnet18.a1_in1k").parameter_count == 11_689_512


def test_trained_custom_module_passes_the_gradient_check():
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
    data = create_image_arrays({"disc": 1, "bars": 1})
    inspection = hubel.inspect(hubel.train(data, arch=module, epochs=1, size=8), check=True)
    assert inspection.parameter_count == 112 + 8 + 10
    assert inspection.check_passed
