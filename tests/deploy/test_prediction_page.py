from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect
from support.browser import open_page, wait_until
from support.servers import serve_app

import hubel
from hubel.deploy.app import make_app

pytestmark = pytest.mark.slow

MARKUP_LABEL = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def logged_out_page(model):
    """The page of a server with a token, and with HTML as the name of the class `cross`."""
    task = model.card.task.model_copy(update={"class_names": ["bars", MARKUP_LABEL, "disc"]})
    renamed_model = hubel.Model(model.card.model_copy(update={"task": task}), model.engine)
    with serve_app(make_app(renamed_model, "secret")) as url, open_page(width=360) as page:
        page.goto(url)
        yield page


@pytest.fixture
def page(logged_out_page):
    logged_out_page.reload()
    logged_out_page.locator("#token").fill("secret")
    logged_out_page.locator("#token").press("Enter")
    expect(logged_out_page.locator("#main")).to_be_visible()
    yield logged_out_page
    logged_out_page.unroute_all()


def drop_paths(page, *paths):
    """Drop files or directories as the operating system does."""
    data = {"items": [], "files": [str(path.absolute()) for path in paths], "dragOperationsMask": 1}
    session = page.context.new_cdp_session(page)
    for event_type in ("dragEnter", "dragOver", "drop"):
        session.send(
            "Input.dispatchDragEvent", {"type": event_type, "x": 99, "y": 99, "data": data}
        )


def test_wrong_token_is_reported(logged_out_page):
    logged_out_page.reload()
    logged_out_page.locator("#token").fill("wrong")
    logged_out_page.locator("#token").press("Enter")
    expect(logged_out_page.get_by_role("alert")).to_have_text("The token is invalid.")


def test_prediction_is_visible_without_scrolling_and_announced(page, image_paths):
    drop_paths(page, image_paths["disc"])
    expect(page.locator("#label")).to_have_text("disc")
    expect(page.locator("#confidence")).to_be_in_viewport()
    expect(page.locator("#bars > *")).to_have_count(3)
    expect(page.locator("#notice")).to_be_empty()
    expect(page.get_by_role("status")).to_contain_text(f"{image_paths['disc'].name}: disc")


def test_wide_window_has_the_answer_beside_the_input(page):
    page.set_viewport_size({"width": 1200, "height": 760})
    input_box, answer_box = (page.locator(name).bounding_box() for name in ("#input", "#answer"))
    page.set_viewport_size({"width": 360, "height": 760})
    assert input_box["x"] + input_box["width"] < answer_box["x"]


def test_markup_in_a_class_name_stays_text(page, images):
    page.evaluate(
        """(bytes) => {
            const clipboardData = new DataTransfer();
            clipboardData.items.add(new File([Uint8Array.from(bytes)], 'a.png'));
            document.dispatchEvent(new ClipboardEvent('paste', {clipboardData}));
        }""",
        list(images["cross"]),
    )
    expect(page.locator("#label")).to_have_text(MARKUP_LABEL)
    expect(page.locator("img")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_tiff_gets_a_preview_and_a_saliency_map(page, image_paths):
    Image.open(image_paths["disc"]).save("disc.tiff")
    drop_paths(page, Path("disc.tiff"))
    expect(page.locator("#image")).to_be_visible()
    expect(page.locator("#overlay")).to_be_visible()


def test_each_image_of_a_directory_gets_a_result(page, images):
    Path("photos/inner").mkdir(parents=True)
    Path("photos/a.png").write_bytes(images["disc"])
    Path("photos/broken.png").write_bytes(b"plain text")
    Path("photos/inner/b.png").write_bytes(images["bars"])
    Path("photos/notes.txt").write_bytes(b"plain text")
    drop_paths(page, Path("photos"))
    expect(page.locator("#result-count")).to_have_text("Predicted 2 of 3 files, 1 failed")
    expected_names = ["photos/a.png", "photos/broken.png", "photos/inner/b.png"]
    expect(page.locator(".tile .name")).to_have_text(expected_names)
    expect(page.locator(".tile .caption")).to_contain_text(["disc", "not an image", "bars"])
    expect(page.locator(".tile img[src]")).to_have_count(2)
    page.locator(".tile").last.click()
    expect(page.locator("#label")).to_have_text("bars")


def test_previous_answer_is_never_shown_for_a_new_image(page, image_paths):
    drop_paths(page, image_paths["disc"])
    expect(page.locator("#label")).to_have_text("disc")
    delayed_routes = []
    page.route("**/predict?*", lambda route: delayed_routes.append(route), times=1)
    with page.expect_event("requestfailed") as failure:
        drop_paths(page, image_paths["cross"])
        wait_until(lambda: page.evaluate("true") and delayed_routes)
        expect(page.locator("#label")).to_have_text("Predicting…")
        drop_paths(page, image_paths["bars"])
    assert failure.value.url == delayed_routes[0].request.url
    expect(page.locator("#label")).to_have_text("bars")


def test_camera_streams_after_an_unreadable_file(page):
    Path("a.png").write_bytes(b"plain text")
    drop_paths(page, Path("a.png"))
    expect(page.locator("#notice")).to_contain_text("not an image")
    expect(page.locator("#notice")).to_be_in_viewport()
    page.locator("#camera").click()
    expect(page.locator("#frame-rate")).to_contain_text("frames per second")
    expect(page.locator("#notice")).to_contain_text("Out of distribution")
    page.locator("#camera").click()
    expect(page.locator("#frame-rate")).to_be_empty()
    expect(page.locator("#error")).to_be_empty()
