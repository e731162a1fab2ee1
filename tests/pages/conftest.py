import os
import shutil

import onnx
import pytest
from support import onnx_models, pages
from support.cli import cli


# Playwright holds the thread's event loop while it runs, so it must not outlive these modules.
@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH: apt-get install chromium")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=15_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page from disk. The test fails if the page logs anything, raises, or asks for another file."""
    context = browser.new_context(viewport={"width": 1400, "height": 900})
    tab, file, problems = context.new_page(), tmp_path / "page.html", []
    tab.on("console", lambda message: problems.append(message.text))
    tab.on("pageerror", lambda error: problems.append(error.stack))
    tab.on("request", lambda request: request.url.startswith(file.as_uri()) or problems.append(request.url))

    def open_page(text, fragment=""):
        file.write_text(text, encoding="utf-8")
        tab.goto("about:blank")
        tab.goto(file.as_uri() + fragment)
        tab.locator("#summary").or_(tab.get_by_text("could not be shown")).wait_for()
        pages.settle(tab)
        assert problems == []
        return tab

    yield open_page
    context.close()
    assert problems == []


@pytest.fixture(scope="session")
def cnn_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("cnn") / "model.onnx"
    onnx.save(onnx_models.small_cnn(), path)
    return path


@pytest.fixture(scope="session")
def cnn_dump(cnn_file):
    cli("profile", cnn_file, "--number", 10, "--repeat", 3, "--out", cnn_file.parent / "dumps")
    return cnn_file.parent / "dumps"
