import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.programs import HOST, find, outrigger

# The page asks again as soon as a test wants, and not after its own two seconds.
HURRY = """
    const later = setTimeout;
    window.refreshMs = 200;
    window.setTimeout = (run, ms) => later(run, ms === 2000 ? refreshMs : ms);
"""
# A limit's use is sampled every five seconds, and a count of the night stands for fifty times as long as it took.
PATIENCE_MS = 90_000
DESKTOP = {"width": 1280, "height": 800}
# Chromium draws parts of its own window as web pages, even when it is headless.
NO_TOOLBAR = "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIReloadButton,InitialWebUI"


@pytest.fixture(scope="module")
def tab():
    """One for a file's tests, since a new one costs as much as most of them."""
    expect.set_options(timeout=PATIENCE_MS)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=find("chromium"), args=[NO_TOOLBAR, "--disable-gpu"]) as browser,
    ):
        page = browser.new_page()
        page.set_default_timeout(PATIENCE_MS)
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
    """Runs a printed command as it is, in another folder. The shell reads it, and a fork runs what the shell would."""

    def run(proxy, line):
        function = r"""outrigger() { printf '%s\0' "$OUTRIGGER_STATE_DIR" "$@"; }"""
        env = proxy.env | {"OUTRIGGER_STATE_DIR": str(tmp_path)}
        said = subprocess.check_output(["bash", "-c", f"{function}\n{line}"], text=True, cwd=tmp_path, env=env)
        state, *words = said.removesuffix("\0").split("\0")
        return outrigger(*words, env=env | {"OUTRIGGER_STATE_DIR": state}, cwd=tmp_path)

    return run
