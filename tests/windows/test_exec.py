import asyncio
import json
import os
import signal
import subprocess
import sys
from math import inf

import psutil
import pytest
import yaml

from proxy.app import loop
from proxy.app.program import run_program
from tests.support.programs import wait_for
from tests.windows.support import CTRL_C, PATIENCE, in_a_console, outrigger, press

TEXTS = ["plain", "two words", "", "a&echo b", "a|b>c<d^e", "%OS%", "100%", "!OS!", "(a=b;c,d)", "C:\\a b\\", "é"]
TEXTS += ['"&echo b&"']
SHOWS_ITS_ARGUMENTS = "import json, sys; print(json.dumps(sys.argv[1:])); sys.exit(7)"


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("OUTRIGGER_STATE_DIR", str(tmp_path / "state"))


def run(*command):
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGBREAK)}
    try:
        return loop.run(run_program(list(command), dict(os.environ), inf, lambda: None))
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def test_program_calls_over_https_with_its_output_untouched(api, pki, tmp_path):
    server, file = api(503, 200, tls=pki.server()), tmp_path / "outrigger.yaml"
    file.write_text(yaml.safe_dump({"hosts": {"localhost": pki.trusted}}))
    script = f"import os, urllib.request as r; os.write(1, r.urlopen('{server.url}').read() + bytes([10, 26, 13, 255]))"
    done = outrigger("exec", "-c", file, "--log", tmp_path / "log", "--", sys.executable, "-c", script)
    assert (done.returncode, done.stdout, len(server.calls)) == (0, b"ok\n\x1a\r\xff", 2), done.stderr
    assert b'"event":"retry"' in (log := (tmp_path / "log").read_bytes()) and b"\r" not in log


def test_batch_file_is_found_by_pathext_and_its_arguments_stay_text(tmp_path):
    (folder := tmp_path / "my jobs").mkdir()
    (folder / "job").write_text("#!/bin/sh")
    (folder / "job.js").write_text("")
    (folder / "job.cmd").write_text(f'@"{sys.executable}" -c "{SHOWS_ITS_ARGUMENTS}" %*\n@exit /b %ERRORLEVEL%\n')
    added = {"PATH": f"{folder};{os.environ['PATH']}", "PATHEXT": ".EXE;.JS;.CMD"}
    done = outrigger("exec", "--", "job", *TEXTS, env=added, cwd=tmp_path)
    assert (json.loads(done.stdout), done.returncode) == (TEXTS, 7)


def test_arguments_of_a_program_stay_text(capfd):
    assert run(sys.executable, "-c", SHOWS_ITS_ARGUMENTS, *TEXTS, "a\nb") == 7
    assert json.loads(capfd.readouterr().out) == [*TEXTS, "a\nb"]


def test_program_that_cannot_start_is_explained(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.cmd").write_text("@exit /b 0")
    assert run("job", "a\necho b") == 126 and "line break" in capfd.readouterr().err
    assert run("no-such-job") == 127 and "PATHEXT" in capfd.readouterr().err


def test_crash_keeps_its_status():
    crash = "import ctypes; ctypes.windll.kernel32.ExitProcess(ctypes.c_uint(0xC0000005))"
    assert outrigger("exec", "--", sys.executable, "-c", crash).returncode == 0xC0000005


def test_timeout_ends_the_family_with_its_orphans(tmp_path, monkeypatch):
    async def runs_out_once_they_have_started(waiting, _):
        task = asyncio.ensure_future(waiting)
        await asyncio.to_thread(wait_for, lambda: pids.read_text().count("\n") == 2, PATIENCE)
        task.cancel()
        raise TimeoutError

    (pids := tmp_path / "pids").touch()
    sleeper = "[sys.executable, '-S', '-c', 'import time; time.sleep(900)']"
    starts = f"import subprocess, sys; print(subprocess.Popen({sleeper}).pid)"
    script = f"""
import os, subprocess, sys, time
with open(sys.argv[1], "a") as file:
    subprocess.run([sys.executable, "-S", "-c", {starts!r}], stdout=file)
with open(sys.argv[1], "a") as file:
    print(os.getpid(), file=file)
time.sleep(900)
"""
    monkeypatch.setattr(asyncio, "wait_for", runs_out_once_they_have_started)
    assert run(sys.executable, "-S", "-c", script, str(pids)) == 124
    wait_for(lambda: not set(map(int, pids.read_text().split())) & set(psutil.pids()))


def test_ctrl_c_lets_the_program_finish_behind_the_proxy(api, tmp_path):
    server, ready = api(), tmp_path / "ready"
    script = f"""
import pathlib, sys, time, urllib.request
try:
    pathlib.Path(sys.argv[1]).touch()
    for _ in range(600):
        time.sleep(0.1)
except KeyboardInterrupt:
    urllib.request.urlopen("{server.url}")
    sys.exit(5)
"""
    process = in_a_console("-m", "proxy", "exec", "--", sys.executable, "-c", script, ready, stderr=subprocess.PIPE)
    wait_for(ready.exists, PATIENCE)
    press(CTRL_C, process)
    assert b"calls: 1, failed: 0" in process.communicate(timeout=PATIENCE)[1] and process.returncode == 5
