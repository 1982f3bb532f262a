"""The system's Chromium, headless and with a fake camera, driven by Playwright."""

import time
from contextlib import contextmanager

from support.prerequisites import require_chromium

TIMEOUT_MILLISECONDS = 60_000
FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    *("--use-fake-device-for-media-stream=fps=30", "--use-fake-ui-for-media-stream"),
]


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition still false after {timeout} s"
        time.sleep(0.05)
    return result


@contextmanager
def open_page(width=1000):
    """Yield a Playwright page whose viewport is `width` pixels wide.

    Playwright runs an event loop in this thread, so `asyncio.run` fails inside the context.
    """
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=require_chromium(), args=FLAGS) as browser,
    ):
        page = browser.new_page(viewport={"width": width, "height": 760})
        page.set_default_timeout(TIMEOUT_MILLISECONDS)
        yield page
