import subprocess

import pytest
from playwright.sync_api import sync_playwright

from tests.support.processes import (
    PROBITY_COMMAND,
    find_free_port,
    http_client,
    require_program,
    start_process,
    wait_until,
)

CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require_program("chromium"), args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser):
    """A page that fails the test on a script error, a dialog, a CSP violation or a request to a remote host."""
    page, errors = browser.new_page(viewport={"width": 1280, "height": 720}), []
    page.on("pageerror", errors.append)
    page.on("dialog", errors.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
    page.on(
        "request", lambda request: request.url.startswith(("http://127.0.0.1:", "file:")) or errors.append(request.url)
    )
    yield page
    page.close()
    assert errors == []


@pytest.fixture(scope="module")
def demo():
    port = find_free_port()
    with start_process([*PROBITY_COMMAND, "demo", "--serve", "--port", str(port)], stdout=subprocess.DEVNULL):
        wait_until(lambda: http_client.get(f"http://127.0.0.1:{port}/console/requests?alias=phantom").json()["rows"])
        yield f"http://127.0.0.1:{port}"
