"""A real browser: the distribution's Chromium, driven by Playwright.

Playwright runs an event loop of its own while it is open, so a test that uses it cannot be async.
"""

import contextlib

import pytest

from rigs.programs import require


@contextlib.contextmanager
def open_page(width=1280, height=720, **options):
    """A Playwright page. It takes any certificate, as each fleet has an authority of its own."""
    from playwright.sync_api import sync_playwright  # Slow to import, and few tests need it.

    program = require("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        with contextlib.closing(browser):
            viewport = {"width": width, "height": height}
            yield browser.new_page(viewport=viewport, ignore_https_errors=True, **options)


@pytest.fixture
def page():
    with open_page() as page:
        yield page
