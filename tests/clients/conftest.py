import os
import sys
from pathlib import Path

import pytest

from tests.clients.catalogue import MACHINE_VARIABLES


@pytest.fixture
def bare_machine(monkeypatch, tmp_path):
    """No CA variable of this machine's, and an empty home, which is also the current folder."""
    for name in list(os.environ):
        if MACHINE_VARIABLES.search(name) and name != "SSL_CERT_FILE":  # which names the tests' own root
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("DENO_NO_UPDATE_CHECK", "1")
    monkeypatch.setenv("PATH", os.pathsep.join([os.environ["PATH"], str(Path(sys.executable).parent)]))
    monkeypatch.chdir(tmp_path)
