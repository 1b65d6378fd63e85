"""Each row of the table in docs/clients.md holds for the real client, which has to get past a 503."""

import re
import shlex
import ssl
import subprocess
from collections import namedtuple
from pathlib import Path

import pytest
import trustme

from tests.clients.catalogue import CLIENTS
from tests.support.manual import code_blocks
from tests.support.peers import Api, answer
from tests.support.programs import ROOT, Outrigger, environment, outrigger, unused_port, wait_for

pytestmark = pytest.mark.usefixtures("bare_machine")

PAGE = ROOT / "docs/clients.md"
Row = namedtuple("Row", "client line under_run")
LINES = re.findall(r"^\|(.*)\|$", PAGE.read_text(), re.M)[2:]
ROWS = [Row(*(cell.strip() for cell in line.split("|"))) for line in LINES]
REVERSE = "a `reverse` listener"
OK = "all-is-well"
SOAP = (
    f'<e:Envelope xmlns:e="http://schemas.xmlsoap.org/soap/envelope/"><e:Body><r><v>{OK}</v></r></e:Body></e:Envelope>'
)
BODIES = {
    "/info/refs": f"{'1' * 40}\trefs/heads/{OK}\n",
    "/HEAD": f"ref: refs/heads/{OK}\n",
    "/customers/": f'{{"id": "{OK}", "object": "customer"}}',
    "/soap": SOAP,
}


def rows(wanted=lambda row: True):
    chosen = [row for row in ROWS if wanted(row) and row.client in CLIENTS]
    marked = [pytest.param(row, id=row.client, marks=pytest.mark.needs(*CLIENTS[row.client].needs)) for row in chosen]
    return pytest.mark.parametrize("row", marked)


def serve(call):
    return answer(200, next((body for part, body in BODIES.items() if part in call.target), OK).encode())


class Trial:
    """An API that fails once, and a proxy with a file for it. The client's own files go to the current folder."""

    def __init__(self, server, ca_file):
        self.server = server
        self.reverse_port = unused_port()
        policy = {"retry": {"backoff": {"base": "5ms"}, "methods": ["GET", "POST"]}, "tls": {"ca": str(ca_file)}}
        self.proxy = Outrigger(
            server={"unlisted": "deny", "reverse": [{"listen": self.reverse_port, "upstream": server.url}]},
            hosts={"api.test": policy | {"upstream": server.url}, "localhost": policy},
        )

    def in_full(self, text):
        text = re.sub(r"\b(?:ca\.pem|bundle\.pem|truststore\.p12)", rf"{self.proxy.state}/public/\g<0>", text)
        return text.replace("3128", str(self.proxy.port))

    def command(self, row, with_line=True, base="https://api.test"):
        line = row.line.strip("`") if with_line else ""
        if with_line and row.line == REVERSE:
            base = f"http://127.0.0.1:{self.reverse_port}"
        elif line.startswith("cert-sync"):
            self.proxy.run("ca")
            subprocess.run(shlex.split(self.in_full(line)), check=True, capture_output=True)
        return [*CLIENTS[row.client].prepared(Path.cwd(), line), base + CLIENTS[row.client].path]

    def variables_for_run(self, row):
        added = {"http_proxy": self.proxy.url, "https_proxy": self.proxy.url}
        spans = [self.in_full(span) for span in re.findall(r"`(.*?)`", row.under_run)]
        if "(#java)" in row.under_run:
            return {"JAVA_TOOL_OPTIONS": self.in_full(code_blocks(PAGE, "text")[0])}
        if spans == ["outrigger env"]:
            lines = outrigger("env", "-c", self.proxy.file).stdout.splitlines()
            return dict(shlex.split(line)[1].split("=", 1) for line in lines)
        if " in " in row.under_run:
            setting, file = spans
            Path(file).write_text(setting + "\n")
            return added | {"PHPRC": str(Path.cwd())}
        return added | dict(span.split("=") for span in spans)


@pytest.fixture
def trial(api, pki, bare_machine):
    return Trial(api(503, serve, tls=pki.server()), pki.file)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    ca = trustme.CA()
    ca.cert_pem.write_to_path(ca_file := tmp_path_factory.mktemp("api") / "ca.pem")
    ca.issue_cert("localhost").configure_cert(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    with Api(tls=tls) as server, (trial := Trial(server, ca_file)).proxy:
        yield trial


def test_table_has_a_row_for_each_client():
    assert [row.client for row in ROWS] == list(CLIENTS)


@rows()
def test_under_exec(trial, row):
    done = trial.proxy.run("exec", "--", *trial.command(row))
    assert OK in done.stdout and "failed: 0, retries: 1" in done.stderr, done.stdout + done.stderr


@rows(lambda row: row.line)
def test_exec_alone_is_not_enough(trial, row):
    done = trial.proxy.run("exec", "--", *trial.command(row, with_line=False))
    assert OK not in done.stdout and "calls: " in done.stderr and not trial.server.calls, done.stderr


@rows(lambda row: not row.line and re.search("curl|urllib|aiohttp|Node|URLConnection|Net::HTTP|LWP", row.client))
def test_plain_http_needs_no_more(trial, row):
    done = trial.proxy.run("exec", "--", *trial.command(row, base="http://api.test"))
    assert OK in done.stdout and "failed: 0, retries: 1" in done.stderr, done.stdout + done.stderr


@rows(lambda row: row.line != REVERSE)
def test_under_run(running, row):
    running.server.answers = [503, serve]
    retries = running.proxy.metric("retries_total")
    variables = environment(**running.variables_for_run(row))
    done = subprocess.run(running.command(row), env=variables, capture_output=True, text=True, timeout=90)
    assert OK in done.stdout, done.stdout + done.stderr
    wait_for(lambda: running.proxy.metric("retries_total") == retries + 1)
