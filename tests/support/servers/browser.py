"""Chromium from PATH, driven by Playwright."""

import contextlib
import re
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.support.programs import GUARDBAND, eventually, free_port, program, running

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
        try:
            yield browser
        finally:
            browser.close()


@contextlib.contextmanager
def tab(browser, home, expected="$^", **options):
    """A page that must ask for nothing outside `home`, and log no error but those that match `expected`."""
    context = browser.new_context(**{"viewport": DESKTOP} | options)
    page, faults = context.new_page(), []
    page.set_default_timeout(60_000)
    page.on("console", lambda said: said.type in ("error", "warning") and faults.append(said.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda dialog: (faults.append("a dialog opened"), dialog.dismiss()))
    page.on("request", lambda asked: asked.url.startswith(home) or faults.append(f"asked for {asked.url}"))
    try:
        yield page
    finally:
        context.close()
    assert not [fault for fault in faults if not re.search(expected, fault)], faults


@contextlib.contextmanager
def demo(folder):
    """The URL of `guardband demo --serve`, once its kill waits for approval. See also `demo_token`."""
    port, log = free_port(), folder / "demo.log"
    with running(GUARDBAND, "demo", "--serve", "--port", port, log=log) as process:
        eventually(lambda: "waits for your approval" in log.read_text() or process.poll() is not None, 180)
        assert process.poll() is None, log.read_text()
        yield f"http://127.0.0.1:{port}"


def demo_token(folder):
    """The token that the acts of that demo need."""
    return Path(re.search(r"the token in (.+)", (folder / "demo.log").read_text())[1]).read_text().strip()
