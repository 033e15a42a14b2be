"""Serves the static Space that `make web-space` writes, and runs scripts in Node and Chromium."""

import json
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import playwright
import pytest
from playwright.sync_api import sync_playwright

FOLDER = Path(__file__).resolve().parents[2] / "build/web-space"
NODE = shutil.which("node") or Path(playwright.__file__).parent / "driver/node"
SERVE_LINES = f"""
import {{ createInterface }} from "node:readline";
import init from "{(FOLDER / "vis4d_ops.mjs").as_uri()}";
const ops = await init();
for await (const line of createInterface({{ input: process.stdin }})) {{
  const [source, argument] = JSON.parse(line);
  const answer = (async () => [await eval(source)(ops, argument, init)])();
  console.log(JSON.stringify(await answer.catch((error) => [null, error.stack])));
}}
"""


@pytest.fixture(scope="session")
def address():
    handler = partial(SimpleHTTPRequestHandler, directory=FOLDER)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="session")
def chromium():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(scope="session")
def in_node():
    command = [NODE, "--input-type=module", "--eval", SERVE_LINES]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as node:

        def run(source, argument=None):
            print(json.dumps([source, argument]), file=node.stdin, flush=True)
            value, *error = json.loads(node.stdout.readline())
            assert not error, error[0]
            return value

        yield run


@pytest.fixture(scope="session")
def in_chromium(address, chromium):
    page = chromium.new_page()
    page.goto(address)
    page.evaluate(
        "async () => { init = (await import('./vis4d_ops.mjs')).default; ops = await init(); }"
    )
    return lambda source, argument=None: page.evaluate(
        f"(argument) => ({source})(ops, argument, init)", argument
    )


@pytest.fixture(params=["in_node", "in_chromium"])
def js(request):
    """Runs the source of a function, which takes the module, one argument and `init`."""
    return request.getfixturevalue(request.param)
