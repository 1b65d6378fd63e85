import subprocess

import pytest

from tests.support.programs import OUTRIGGER, ROOT


@pytest.fixture
def in_a_shell(tmp_path):
    """Runs a printed command as it is, in another folder."""

    def run(proxy, line):
        function = f'outrigger() {{ {" ".join(OUTRIGGER)} "$@"; }}'
        env = proxy.env | {"PYTHONPATH": str(ROOT), "OUTRIGGER_STATE_DIR": str(tmp_path)}
        words = ["bash", "-c", f"{function}\n{line}"]
        return subprocess.run(words, capture_output=True, text=True, cwd=tmp_path, env=env, timeout=60)

    return run
