"""Starts real programs, and ends them by their ID."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from http.client import HTTPConnection
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace

import psutil
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.forking import Fork, can_fork, run_fork

HOST = "127.0.0.1"
ROOT = Path(__file__).parents[2]
SYSTEM_ROOT = ROOT / "tests/support/system_root.pem"
OUTRIGGER = [sys.executable, "-m", "proxy"]
_SLOWER = 10 if sys.platform == "win32" else 1  # as under Wine, on an emulated processor
forks = SimpleNamespace(allowed=False)  # the tests allow them; benchmarks measure whole processes
ready_ca = SimpleNamespace(key=None)  # if set, each new state folder starts with a copy of this file

# Below the kernel's own range, so that no outgoing connection takes a port before its server does.
# Each of pytest's workers has a range of its own.
_range = int(os.environ.get("PYTEST_XDIST_WORKER", "").removeprefix("gw") or os.getpid()) % 12
_candidates = cycle(range(20_000 + _range * 1000, 21_000 + _range * 1000))


def unused_port():
    for port in _candidates:
        with suppress(OSError), socket.create_server((HOST, port)):
            return port
    raise AssertionError


def wait_for(condition, seconds=20):
    """A costly condition, such as one that runs a command, is asked less often, or it would fill a core."""
    deadline = time.monotonic() + seconds * _SLOWER
    while True:
        asked_at = time.monotonic()
        if result := condition():
            return result
        assert asked_at < deadline, f"still false after {seconds} s"
        took = time.monotonic() - asked_at
        time.sleep(min(0.01 * _SLOWER + 5 * took, 0.3))


def find(name):
    return shutil.which(name, path=os.pathsep.join([os.environ["PATH"], str(Path(sys.executable).parent), "/usr/sbin"]))


def environment(**added):
    unwanted = ("_proxy", "outrigger_config", "java_tool_options")
    return {name: value for name, value in os.environ.items() if not name.lower().endswith(unwanted)} | added


def _is_forked(words, env):
    return forks.allowed and words[: len(OUTRIGGER)] == OUTRIGGER and can_fork(env)


def launch(words, stdout, stderr, env, cwd):
    if not _is_forked(words, env):
        return subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, env=env, cwd=cwd)
    with Path(os.devnull).open() as nothing:
        return Fork(words[len(OUTRIGGER) :], [nothing.fileno(), stdout, stderr], env, cwd)


def outrigger(*words, env=None, timeout=90 * _SLOWER, **options):
    """Runs a command to its end."""
    line = [*OUTRIGGER, *words]
    env = environment() if env is None else env
    if _is_forked(line, env) and options.keys() <= {"input", "cwd"}:
        return run_fork(words, env, timeout, **options)
    return subprocess.run(line, capture_output=True, text=True, env=env, timeout=timeout, **options)


def is_listening(port, host=HOST):
    with suppress(OSError), socket.create_connection((host, port), 1):
        return True
    return False


class Program:
    """A server with a folder of its own. Entering starts it, and leaving kills it."""

    def __init__(self):
        self._temporary = tempfile.TemporaryDirectory(prefix="outrigger-test-")
        self.folder = Path(self._temporary.name)
        self.output = self.folder / "output"
        self.port = unused_port()
        self.prefix, self.env = [], environment()
        self.process = None

    def command(self):
        raise NotImplementedError

    def is_ready(self):
        return is_listening(self.port)

    def start(self, stdout=None):
        with self.output.open("ab") as output:
            words = [*self.prefix, *map(str, self.command())]
            self.process = launch(words, stdout or output.fileno(), output.fileno(), self.env, self.folder)
        wait_for(lambda: self.process.poll() is not None or self.is_ready(), 30)
        assert self.process.poll() is None, self.output.read_text()
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(40)

    def family(self):
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    def cpu_seconds(self):
        return sum(sum(process.cpu_times()[:2]) for process in self.family())

    def memory(self):
        return psutil.Process(self.process.pid).memory_info().rss

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        if self.process and self.process.poll() is None:
            for process in self.family():
                with suppress(psutil.Error):
                    process.kill()
            self.process.wait()
        self._temporary.cleanup()


class Outrigger(Program):
    def __init__(self, env=None, **sections):
        super().__init__()
        self.admin_port, self.env = unused_port(), environment(**env or {})
        self.file, self.state = self.folder / "outrigger.yaml", self.folder / "state"
        self.url = f"http://{HOST}:{self.port}"
        self.configure(**sections)
        if ready_ca.key:
            self.state.mkdir()
            shutil.copy(ready_ca.key, self.state)

    def configure(self, server=None, **sections):
        ours = {"listen": f"{HOST}:{self.port}", "admin": f"{HOST}:{self.admin_port}", "state_dir": str(self.state)}
        draft = self.folder / "draft"
        draft.write_text(yaml.safe_dump({"server": ours | (server or {}), **sections}, sort_keys=False))
        draft.replace(self.file)

    def command(self):
        return [*OUTRIGGER, "run", "-c", self.file]

    def is_ready(self):
        return is_listening(self.admin_port)

    def admin(self, path):
        with closing(HTTPConnection(HOST, self.admin_port, timeout=10)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def status(self):
        return json.loads(self.admin("/status.json")[1])

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.admin("/metrics")[1])
        samples = [sample for family in families for sample in family.samples if sample.name == f"outrigger_{name}"]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def logged(self, name, at_least=1):
        def events():
            complete = self.output.read_text().rpartition("\n")[0].splitlines()
            return [event for event in map(json.loads, complete) if event["event"] == name]

        wait_for(lambda: len(events()) >= at_least)
        return events()

    def run(self, command, *words, **options):
        return outrigger(command, "-c", self.file, *words, env=self.env, **options)

    def journal(self):
        return json.loads(self.run("journal", "--json").stdout)


class Redis(Program):
    @property
    def url(self):
        return f"redis://{HOST}:{self.port}/0"

    def command(self):
        return [find("redis-server"), "--bind", HOST, "--port", self.port, "--save", ""]


class Squid(Program):
    """No cache, and the access log on."""

    def __init__(self, access="http_access allow localhost"):
        super().__init__()
        self.folder.chmod(0o777)  # started as root, it changes to another user
        self.access_log, self.access = self.folder / "access.log", access

    def command(self):
        settings = f"""
            http_port {HOST}:{self.port}
            {self.access}
            http_access deny all
            cache deny all
            access_log stdio:{self.access_log}
            cache_log {self.folder}/cache.log
            pid_filename none
            netdb_filename none
            pinger_enable off
            visible_hostname localhost
            dns_nameservers {HOST}
            max_filedescriptors 4096
        """
        (self.folder / "squid.conf").write_text(settings)
        return [find("squid"), "-N", "-n", f"test{self.port}", "-f", self.folder / "squid.conf"]
