"""A pooled connection that is dropped silently, as by a NAT."""

import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from tests.support.programs import HOST, Outrigger, Program, environment, find

pytestmark = pytest.mark.needs("root", "ip", "nft", "curl")

API = """
import sys, time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        print(self.path, self.client_address[1], flush=True)
        time.sleep(2.5 if self.path == "/slow" else 0)
        self.wfile.write(b"HTTP/1.1 200 OK\\r\\nContent-Length: 2\\r\\n\\r\\nok")

server = ThreadingHTTPServer((sys.argv[1], int(sys.argv[2])), Handler)
print("listening", flush=True)
server.serve_forever()
"""


class PortTellingApi(Program):
    def command(self):
        return [sys.executable, "-c", API, HOST, self.port]

    def calls(self):
        """The path of each, and the port that it came from."""
        return [line.split() for line in self.output.read_text().splitlines()[1:]]


@pytest.fixture
def inside():
    """The prefix of a command in a network namespace that has only its loopback."""
    ip, name = find("ip"), f"outrigger-{os.getpid()}-nat"
    subprocess.run([ip, "netns", "add", name], check=True)
    try:
        subprocess.run([ip, "-n", name, "link", "set", "lo", "up"], check=True)
        yield [ip, "netns", "exec", name]
    finally:
        subprocess.run([ip, "netns", "delete", name])


@pytest.fixture
def line(inside, keep):
    """A proxy that makes no retries, with one pooled connection to an API."""

    def start(program):
        program.prefix, program.is_ready = inside, lambda: "listening" in program.output.read_text()
        return keep(program)

    def get(path):
        command = [*inside, "curl", "-s", "-m", "30", "-x", proxy.url, f"http://{HOST}:{api.port}{path}"]
        return subprocess.run(command, capture_output=True, text=True, env=environment()).stdout

    def drop(port):
        """On the way in, so that the sender's TCP takes its packets for sent."""
        chain = f"type filter hook input priority 0; tcp sport {port} drop; tcp dport {port} drop;"
        rules = f"table inet nat {{\n chain forgotten {{ {chain} }}\n}}"
        subprocess.run([*inside, find("nft"), "-f", "-"], input=rules, text=True, check=True)

    api, proxy = start(PortTellingApi()), start(Outrigger(defaults={"retry": False}))
    assert get("/first") == "ok"
    return SimpleNamespace(api=api, proxy=proxy, get=get, drop=drop, pooled=api.calls()[0][1])


def test_read_on_a_dropped_connection_is_sent_again_at_no_cost(line):
    line.drop(line.pooled)
    began = time.monotonic()
    assert line.get("/second") == "ok"
    assert time.monotonic() - began > 1  # any sooner, and it never met the dropped connection
    assert [path for path, _ in line.api.calls()] == ["/first", "/second"]
    assert [event["attempts"] for event in line.proxy.logged("call", 2)] == [1, 1]


def test_slow_read_that_was_acknowledged_is_sent_once(line):
    assert line.get("/slow") == "ok"
    assert line.api.calls() == [["/first", line.pooled], ["/slow", line.pooled]]
