"""`outrigger check` on server.redis. It connects to nothing."""

import subprocess
import sys

import pytest

from tests.support.programs import HOST, environment, outrigger


def check(folder, url):
    (file := folder / "outrigger.yaml").write_text(f"server:\n  redis: {url}\n")
    done = outrigger("check", "-c", file)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("scheme", "query"),
    [
        ("redis", "socket_timeout=abc"),
        ("redis", "socket_timeout=-1"),
        ("redis", "db=hunter2"),
        ("redis", "hunter2=1"),
        ("redis", "protocol=4"),
        ("redis", "timeout=1"),
        ("redis", "credential_provider=x"),
        ("redis", "encoding=hunter2"),
        ("redis", "ssl_cert_reqs=none"),
        ("rediss", "ssl_cert_reqs=hunter2"),
        ("rediss", "ssl_ca_certs=missing.pem"),
    ],
)
def test_refused_option_gives_the_line_and_no_password(tmp_path, scheme, query):
    code, said = check(tmp_path, f"{scheme}://app:hunter2@{HOST}/0?{query}")
    assert code and "outrigger.yaml:2" in said and "hunter2" not in said and "Traceback" not in said


def test_usable_options_pass(tmp_path):
    assert check(tmp_path, f"rediss://{HOST}/1?socket_timeout=2.5&ssl_cert_reqs=none&client_name=one")[0] == 0


@pytest.mark.parametrize("url", ["off", f"redis://{HOST}?db=1"])
def test_check_runs_without_the_redis_package(tmp_path, url):
    without = "import runpy, sys; sys.modules['redis'] = None; import proxy.app.proxy; runpy.run_module('proxy')"
    (file := tmp_path / "outrigger.yaml").write_text(f"server:\n  redis: {url}\n")
    line = [sys.executable, "-c", without, "check", "-c", file]
    assert "is valid" in subprocess.check_output(line, text=True, env=environment())
