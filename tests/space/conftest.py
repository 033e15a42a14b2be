"""One server and one browser for the whole run."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

SPACE = Path(__file__).parents[2] / "space"
sys.path.insert(0, str(SPACE))
expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    environment = {k: v for k, v in os.environ.items() if not k.startswith("GRADIO_")}
    with subprocess.Popen(
        [sys.executable, "-u", SPACE / "app.py"],
        cwd=folder,
        env=environment | {"GRADIO_TEMP_DIR": str(folder)},
        stdout=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            found = (re.search(r"http://\S+", line) for line in server.stdout)
            match = next(filter(None, found), None)
            assert match, "the app ended without serving"
            yield match[0]
        finally:
            server.kill()


@pytest.fixture(scope="session")
def chromium():
    with sync_playwright() as playwright:
        # The flag gives WebGL on a machine with no GPU.
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--enable-unsafe-swiftshader"]
        )


@pytest.fixture(scope="module")
def page(address, chromium):
    """Shared by a module's tests. It must raise no error, and ask no other host for anything."""
    page = chromium.new_page(viewport={"width": 1280, "height": 1000})
    errors, foreign = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.route(
        re.compile(f"^(?!{re.escape(address)}/)http"),
        lambda route: (foreign.append(route.request.url), route.abort()),
    )
    page.goto(address)
    yield page
    page.close()
    assert not errors
    assert not foreign
