import csv
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.browser import open_page
from support.labeling import (
    CLASS_NAMES,
    get_true_label,
    label_grids,
    open_pixel_session,
    write_tinted_images,
)
from support.servers import serve_app

from hubel.deploy.labeling_app import create_labeling_app

pytestmark = pytest.mark.slow

MARKUP_NAME = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_tinted_images(tmp_path_factory.mktemp("unlabeled") / "photos", 180)


@pytest.fixture(scope="module")
def page():
    with open_page(width=360) as browser_page:
        yield browser_page


@contextmanager
def open_app(page, photos, grid_count=0, token=None, **options):
    """Show a session in which `grid_count` grids are labeled already."""
    with open_pixel_session(photos, **options) as session:
        label_grids(session, grid_count)
        with serve_app(create_labeling_app(session, token)) as url:
            page.goto(url)
            if token:
                page.locator("#token").fill(token)
                page.locator("#token").press("Enter")
            expect(page.locator("#confirm")).to_be_enabled()
            expect(page.locator(".tile").first).to_be_focused()
            yield
            page.goto("about:blank")


def get_names(page):
    return page.locator(".tile .name").all_text_contents()


def read_labels():
    with Path("labels.csv").open() as file:
        return {row["path"]: row["label"] for row in csv.DictReader(file)}


def test_grids_are_labeled_by_keyboard_alone(page, photos):
    with open_app(page, photos, class_names=CLASS_NAMES[:2]):
        names = get_names(page)
        for name in names:
            if (label := get_true_label(name)) == "blue":
                page.keyboard.type("nblue\n")
            else:
                page.keyboard.press(str(CLASS_NAMES.index(label) + 1))
        expect(page.locator(".caption")).to_have_text([f"✓ {get_true_label(n)}" for n in names])
        page.keyboard.press("Enter")
        expect(page.locator("#confirm")).to_contain_text("Confirm")
        expect(page.locator("#confirm")).to_be_enabled()
        names += get_names(page)
        page.keyboard.press("Enter")
        expect(page.locator("#progress")).to_contain_text(f"{len(names)} of 180")
        assert read_labels() == {name: get_true_label(name) for name in names}


def test_grid_and_buttons_fit_a_phone(page, photos):
    with open_app(page, photos, grid_count=1):
        last_cell, dock = (page.locator(name).last.bounding_box() for name in (".cell", "#dock"))
        assert last_cell["y"] + last_cell["height"] <= dock["y"]
        expect(page.locator("#confirm")).to_be_in_viewport(ratio=1)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_undo_restores_the_grid_and_the_file(page, photos):
    with open_app(page, photos, grid_count=1):
        names, labels = get_names(page), read_labels()
        page.locator("#confirm").click()
        expect(page.locator(".tile .name")).not_to_have_text(names)
        page.locator("#undo").click()
        expect(page.locator(".tile .name")).to_have_text(names)
        assert read_labels() == labels


def test_correction_and_skip_are_saved_at_once(page, photos):
    with open_app(page, photos, grid_count=1):
        names = get_names(page)
        alternative = page.locator(".alternative").first.text_content().removeprefix("or ")
        page.locator(".alternative").first.click()
        page.locator(".tile").nth(1).click()
        page.locator("#skip").click()
        expect(page.locator(".caption").nth(1)).to_have_text("Skipped")
        assert read_labels()[names[0]] == alternative
        page.reload()
        page.get_by_role("button", name="Skipped").click()
        expect(page.locator(".tile .name")).to_have_text([names[1]])


def test_failed_save_is_reported_and_not_shown_as_saved(page, photos):
    with open_app(page, photos):
        Path("labels.csv").mkdir()
        page.keyboard.press("1")
        expect(page.get_by_role("alert")).to_contain_text("labels.csv")
        expect(page.get_by_role("alert")).to_be_in_viewport()
        expect(page.locator(".caption").first).to_have_text("No label")
        Path("labels.csv").rmdir()


def test_markup_stays_text_through_a_rename_and_a_merge(page, photos):
    with open_app(page, photos, grid_count=1):
        for name in ("red", "green"):
            page.locator(f"#classes [value={name}]").click()
            page.locator("#new-name").fill(MARKUP_NAME)
            page.locator("#rename").click()
            expect(page.locator(f"#classes [value={name}]")).to_have_count(0)
        expect(page.locator("#class-buttons button")).to_contain_text([MARKUP_NAME, "blue"])
        expect(page.locator("img[onerror]")).to_have_count(0)
        assert set(read_labels().values()) == {MARKUP_NAME, "blue"}


def test_several_labels_are_toggled_in_the_zoomed_view(page, photos):
    with open_app(page, photos):
        page.locator("#is_multilabel").click()
        expect(page.locator("#suggestion-option")).to_be_hidden()
        expect(page.locator(".tile").first).to_be_focused()
        page.keyboard.type("z1231")
        expect(page.locator("#zoom-caption")).to_contain_text("✓ green, blue")
        expect(page.locator("#zoom-image")).to_have_js_property("naturalWidth", 8)
        assert list(read_labels().values()) == ['["blue", "green"]']


def test_train_button_links_to_the_report(page, photos):
    with open_app(page, photos, grid_count=5, token="secret"):
        expect(page.locator("#accuracy")).to_have_text("100%")
        page.locator("#train").click()
        expect(page.locator("#training-progress")).to_be_visible()
        expect(page.locator("#training-note")).to_contain_text("labels-model")
        page.goto(page.locator("#report").evaluate("link => link.href"))
        expect(page.locator("body")).to_contain_text("accuracy", ignore_case=True)
    assert "36" in Path("labels-model/report.html").read_text()
