import subprocess

import pytest
from playwright.sync_api import sync_playwright

from tests.support.programs import HOST, OUTRIGGER, ROOT, find

# The page asks again as soon as a test wants, and not after its own two seconds.
HURRY = "const later = setTimeout; window.setTimeout = (run, ms) => later(run, ms === 2000 ? 200 : ms)"
DESKTOP = {"width": 1280, "height": 800}
# Chromium draws parts of its own window as web pages, even when it is headless.
NO_TOOLBAR = "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIReloadButton,InitialWebUI"


@pytest.fixture(scope="module")
def tab():
    """One for a file's tests, since a new one costs as much as most of them."""
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=find("chromium"), args=[NO_TOOLBAR]) as browser,
    ):
        page = browser.new_page()
        page.add_init_script(HURRY)
        yield page


@pytest.fixture
def visit(tab):
    """Opens a proxy's page. It may ask nobody else, and may not fail."""
    asked = []
    homes = []
    listeners = {
        "request": lambda request: asked.append(request.url),
        "pageerror": lambda error: asked.append(str(error)),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size(DESKTOP)
    tab.emulate_media(color_scheme="light")

    def run(proxy, query=""):
        homes.append(f"http://{HOST}:{proxy.admin_port}/")
        tab.goto(homes[-1] + query)
        return tab

    yield run
    tab.goto("about:blank")
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert [url for url in asked if not url.startswith(tuple(homes))] == []


@pytest.fixture
def in_a_shell(tmp_path):
    """Runs a printed command as it is, in another folder."""

    def run(proxy, line):
        function = f'outrigger() {{ {" ".join(OUTRIGGER)} "$@"; }}'
        env = proxy.env | {"PYTHONPATH": str(ROOT), "OUTRIGGER_STATE_DIR": str(tmp_path)}
        words = ["bash", "-c", f"{function}\n{line}"]
        return subprocess.run(words, capture_output=True, text=True, cwd=tmp_path, env=env, timeout=60)

    return run
