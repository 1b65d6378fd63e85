"""Twelve programs that know nothing of the proxy, and their rehearsal beside their API's own count."""

import json
import re
import ssl
import sys
from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import trustme
import yaml

from tests.clients.catalogue import PASCAL_UNITS, Client, compiled_java, php
from tests.rehearsal import model_apis
from tests.support.peers import Api
from tests.support.programs import outrigger

PROGRAMS = Path(__file__).parent / "programs"


class Example(NamedTuple):
    client: Client
    api: Callable[[], model_apis.ModelApi]
    login: str | None = None  # for --repeats
    has_tls: bool = False


class Count(NamedTuple):
    twice: int
    missing: int


class Row(NamedTuple):
    fault: str
    endpoint: str
    verdict: Count
    by_the_api: Count


class Rehearsed(NamedTuple):
    rows: list[Row]
    status: int
    printed: dict


def _script(interpreter, file, *extras):
    return Client([interpreter, str(PROGRAMS / file)], extras=extras)


def _java(name):
    return compiled_java(name, (PROGRAMS / f"{name}.java").read_text())


def _pascal(name):
    file = f"{name}.pas"
    return Client([f"./{name}"], file, (PROGRAMS / file).read_text(), ["fpc", file], extras=(PASCAL_UNITS,))


_python, _node, _php = (partial(_script, interpreter) for interpreter in (sys.executable, "node", "php"))

EXAMPLES = {
    "Python, JSON, stops at an error": Example(_python("export_orders.py"), partial(model_apis.Rest, "order_no")),
    "Python, JSON, new timestamp": Example(_python("resend_bookings.py"), partial(model_apis.Rest, "bookingRef")),
    "Python, Stripe SDK": Example(_python("charge_customers.py"), model_apis.Stripe),
    "Python, searches first, PUT": Example(_python("sync_products.py"), partial(model_apis.Shop, "sku")),
    "Node, lines under an order's ID": Example(_node("orders_with_lines.js"), partial(model_apis.Rest, "order_no")),
    "Node, GraphQL, four at once": Example(_node("graphql_tickets.js"), model_apis.Helpdesk),
    "Node, HTTPS, login, no reference": Example(
        _node("send_texts.js"), partial(model_apis.Texts, "to"), login="POST /login", has_tls=True
    ),
    "Java, form, cookie, redirect": Example(_java("PostTimesheets"), model_apis.Intranet, login="POST /login"),
    "Java, SOAP 1.2, HTTPS": Example(_java("SendShipments"), model_apis.Carrier, has_tls=True),
    "PHP, SOAP, logs in again": Example(
        _php("soap_orders.php", *php("", "soap").extras), model_apis.SoapErp, login="POST /soap Login"
    ),
    "PHP, multipart, swallows errors": Example(
        _php("upload_invoices.php", *php("", "curl").extras), model_apis.Archive
    ),
    "Free Pascal, form, new timestamp": Example(_pascal("receipts"), model_apis.Tills),
}
WITHOUT_A_TIMEOUT = Example(
    Client(["env", "ERP_TIMEOUT=0", *_python("export_orders.py").command]), partial(model_apis.Rest, "order_no")
)


@contextmanager
def set_up(example):
    with TemporaryDirectory() as name:
        folder, model, tls, hosts = Path(name), example.api(), None, {}
        if example.has_tls:
            ca, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            ca.issue_cert("localhost").configure_cert(tls)
            ca.cert_pem.write_to_path(folder / "api-ca.pem")
        with Api(model, tls=tls) as server, Api(model) as back_door:
            if example.has_tls:
                hosts = {"hosts": {server.host: {"tls": {"ca": "api-ca.pem"}}}}
            (folder / "first.yaml").write_text(
                yaml.safe_dump({"server": {"state_dir": str(folder / "state")}, **hosts})
            )
            yield Setup(example, folder, model, server, reset=f"curl -fsS {back_door.url}/reset")


class Setup:
    """A program and its API. The folder has `first.yaml`, which sets no policy."""

    def __init__(self, example, folder, model, server, reset):
        self.folder = folder
        self._model = model
        self._command = [*example.client.prepared(folder), server.url]
        self._options = ["--json", "--test-host", server.host, "--before", reset]
        if example.login:
            self._options += ["--repeats", example.login]

    def rehearse(self, file, *options):
        self._model.runs.clear()
        words = ["rehearse", "-c", file, *self._options, *options, "--", *self._command]
        done = outrigger(*words, cwd=self.folder, timeout=600)
        assert done.returncode in (0, 1) and done.stdout, done.stderr
        # Its progress names each run, and so says which of the API's counts belongs to it.
        titles = re.findall(r"^outrigger: (?:\[\d+/\d+\] |(?=Running))(.*)", done.stderr, re.M)
        saved = dict(zip(titles, self._model.runs, strict=True))
        printed = json.loads(done.stdout)
        return Rehearsed(
            [_row(run, saved, clean=self._model.runs[0]) for run in printed["runs"]], done.returncode, printed
        )

    def passes_check(self, file):
        return outrigger("check", "-c", self.folder / file).returncode == 0


def _row(run, saved, clean):
    """A rerun has a row for each endpoint. Any other row is of all endpoints."""
    fault, endpoint = run["fault"], run["endpoint"]
    if fault == "rerun":
        times = [saved[fault][record] for record in clean if record[0] == endpoint]
    else:
        times = [saved[f"{fault} at {endpoint}"][record] for record in clean]
    verdict = Count(run["saved_twice"], run["listed"] + run["stopped"] + run["lost"])
    return Row(fault, endpoint, verdict, by_the_api=Count(sum(max(n - 1, 0) for n in times), times.count(0)))
