"""Memory, and the time to start."""

import resource
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from statistics import median

from bench.output import table
from bench.rivals import Nginx
from tests.support.programs import HOST, Outrigger, wait_for

_CLIENTS = 5000
_NAMED = {"hosts": {"api.example.com": {"rate_limit": "100/min"}}}


def memory():
    """Memory when idle, for each connection and for each waiting call"""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    rows = []
    for label, sections in (("Idle, with the defaults", {}), ("Idle, with a host to intercept", _NAMED)):
        with Outrigger(**sections) as proxy:
            time.sleep(2)
            rows.append([label, f"{proxy.memory() / 1e6:.1f} MB"])
    limited = {"rate_limit": "1/min", "timeouts": {"wait": False, "total": False}}
    for label, policy in (
        ("Each idle connection, after a call", {}),
        ("Each waiting call, with its connection", limited),
    ):
        with Nginx() as api, Outrigger(defaults=policy) as proxy, ExitStack() as clients:
            before = proxy.memory()
            for _ in range(_CLIENTS):
                client = clients.enter_context(socket.create_connection((HOST, proxy.port)))
                client.sendall(f"GET http://{HOST}:{api.port}/ HTTP/1.1\r\nHost: {HOST}:{api.port}\r\n\r\n".encode())
                if not policy:
                    client.recv(4096)
            wait_for(lambda policy=policy, proxy=proxy: not policy or proxy.metric("queued") == _CLIENTS - 1, 30)
            rows.append([label, f"{(proxy.memory() - before) / _CLIENTS / 1000:.1f} KB"])
    table("Resident memory", ["", "Outrigger"], rows)


def start():
    """Time from start to ready"""

    def seconds(action):
        began = time.perf_counter()
        action()
        return time.perf_counter() - began

    bare = median(
        seconds(lambda: subprocess.run([sys.executable, "-c", "import aiohttp"], check=True)) for _ in range(9)
    )
    rows = []
    for label, sections in (("With the defaults", {}), ("With a host to intercept", _NAMED)):
        times = []
        with Outrigger(**sections) as proxy:
            for _ in range(9):
                proxy.stop()
                times.append(seconds(proxy.start))
        rows.append([label, f"{median(times) * 1000:.0f}", f"{bare * 1000:.0f}", f"{median(times) / bare:.1f}"])
    table("Start to ready, ms", ["", "Outrigger", '`python -c "import aiohttp"`', "Ratio"], rows)
