"""Runs `outrigger` as a fork of a process that has already imported it.

The tests start it some 800 times, and the imports are most of what a short run costs. A fork is still a process of its
own, with its own signals, environment and exit status. Nothing in it is replaced, so the tests run what ships.
"""

import gc
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryFile

_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ")
_ordering = threading.Lock()
_FIRST_ENVIRONMENT = dict(os.environ)
_LEFT_TO_EACH = ("__main__", "windows", "_startup", "service", "acl")


def can_fork(env):
    names = [name for name in env | _FIRST_ENVIRONMENT if name.startswith(_READ_AT_START)]
    return sys.platform == "linux" and all(env.get(name) == _FIRST_ENVIRONMENT.get(name) for name in names)


class Fork:
    """As much of subprocess.Popen as the tests use. `streams` are its three standard descriptors."""

    def __init__(self, words, streams, env, cwd):
        report, theirs = os.pipe()
        order = json.dumps([list(map(str, words)), env, str(cwd)]).encode()
        with _ordering:  # or two threads would each start a server, and one of them lose it
            socket.send_fds(_server()[0], [order], [*streams, theirs])
        os.close(theirs)
        self.args, self.returncode, self._report = words, None, os.fdopen(report)
        self.pid = int(self._report.readline())
        self._waiter = threading.Thread(target=self._take_status, daemon=True)
        self._waiter.start()

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._waiter.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def _take_status(self):
        with self._report:
            self.returncode = int(self._report.readline())


def run_fork(words, env, timeout, input="", cwd=None):
    with TemporaryFile("w+") as stdin, TemporaryFile("a+") as stdout, TemporaryFile("a+") as stderr:
        stdin.write(input)
        stdin.seek(0)
        fork = Fork(words, [file.fileno() for file in (stdin, stdout, stderr)], env, cwd or Path.cwd())
        try:
            fork.wait(timeout)
        finally:
            fork.send_signal(signal.SIGKILL)
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(words, fork.returncode, stdout.read(), stderr.read())


@cache
def _server():
    """It ends when this process does, which closes the socket."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        command, root = [sys.executable, "-m", __name__], Path(__file__).parents[2]
        return ours, subprocess.Popen(command, stdin=theirs, env=_FIRST_ENVIRONMENT, cwd=root)


def _load():
    from proxy.config.load import compile_config

    for path in sorted(Path("proxy").rglob("*.py")):
        if not any(word in str(path) for word in _LEFT_TO_EACH):
            import_module(".".join(path.with_suffix("").parts).removesuffix(".__init__"))
    import_module("uvloop")
    compile_config(b"{server: {drain: 1}, hosts: {a.test: {routes: [{match: GET /a, rate_limit: 1/s}]}}}")
    gc.freeze()


def _serve(orders):
    running = {}  # each fork and the pipe for its report, by a pipe that closes when it ends
    while True:
        ready = select.select([*running, orders], [], [])[0][0]
        if ready is not orders:
            pid, report = running.pop(ready)
            _tell(report, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            done_with = ready, report
        elif (received := socket.recv_fds(orders, 1 << 20, 4))[0]:
            order, (*done_with, report) = received[:2]
            ended, alive = os.pipe()
            if (pid := os.fork()) == 0:
                _close(report, ended, *running, *(other for _, other in running.values()))
                os._exit(_run(*json.loads(order), done_with))
            running[ended] = pid, report
            os.close(alive)
            _tell(report, pid)
        else:
            return
        _close(*done_with)


def _tell(report, number):
    with suppress(OSError):
        os.write(report, b"%d\n" % number)


def _close(*descriptors):
    for descriptor in descriptors:
        os.close(descriptor)


def _run(words, env, cwd, streams):
    from proxy.cli import main

    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.stdout, sys.stderr = (open(number, "w", 1, errors="backslashreplace", closefd=False) for number in (1, 2))  # noqa: SIM115
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:] = words
    try:
        main()
    except SystemExit as end:
        return end.code or 0
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError):
                stream.flush()


if __name__ == "__main__":
    _load()
    _serve(socket.socket(fileno=0))
