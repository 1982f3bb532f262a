import re
from pathlib import Path

import numpy as np
import pytest
from support.images import write_class_directories
from support.training import train_quickly

import hubel


@pytest.mark.slow
@pytest.mark.parametrize("class_count", [2, 40])
def test_the_report_fits_a_phone_and_every_image_loads(class_count, page):
    images = np.random.default_rng(0).integers(0, 256, (240, 8, 8, 3), np.uint8)
    labels = [f"a_rather_long_name_of_class_{index % class_count}" for index in range(240)]
    train_quickly((images, labels), "model", report=True)
    page.goto(Path("model/report.html").absolute().as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    image_widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(image_widths) > 20
    assert all(image_widths)


@pytest.fixture(scope="module")
def random_label_report(tmp_path_factory):
    """The report of a model that cannot learn, because both classes have the same shape."""
    directory = tmp_path_factory.mktemp("random-labels")
    for index, path in enumerate(write_class_directories(directory, {"disc": 60}, size=(32, 32))):
        destination = directory / "data" / "ab"[index % 2] / f"{'long_name_' * 6}{index}.png"
        destination.parent.mkdir(parents=True, exist_ok=True)
        path.rename(destination)
    hubel.train(
        directory / "data", directory / "m", effort="fast", size=32, epochs=0, scratch=False
    )
    return directory / "m/report.html"


def test_a_model_at_chance_says_so_above_the_metrics(random_label_report):
    html = random_label_report.read_text()
    assert 0 < html.index("not measurably better than chance") < html.index('class="metrics"')


def test_a_cut_list_gives_its_length_and_the_remaining_entries(random_label_report):
    section = random_label_report.read_text().split("Most confident mistakes")[1].split("<h2>")[0]
    accuracy = hubel.load(random_label_report.parent).scores["accuracy"]
    mistake_count = round(60 * (1 - accuracy))
    assert f"The first 8 of {mistake_count} are shown" in section
    assert len(set(re.findall(r"long_name_\d+\.png", section))) == mistake_count


@pytest.mark.slow
def test_file_names_are_not_clipped_on_a_phone(random_label_report, page):
    page.goto(random_label_report.as_uri())
    overflows = page.locator(".gallery small", has_text=".png").evaluate_all(
        "names => names.map(name => name.scrollWidth - name.clientWidth)"
    )
    assert set(overflows) == {0}
