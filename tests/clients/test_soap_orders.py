"""PHP's own SoapClient, with the manual's lines for `once` and a search by POST."""

import re
import subprocess
import time
from pathlib import Path

import pytest
import yaml

from tests.clients.catalogue import php
from tests.support.manual import code_blocks
from tests.support.peers import answer, reset
from tests.support.programs import ROOT, wait_for

PROGRAM = Path(__file__).parent / "programs/export_orders.php"
ENVELOPE = '<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body>{}</s:Body></s:Envelope>'
FAULT = "<s:Fault><faultcode>s:Server</faultcode><faultstring>No</faultstring></s:Fault>"


class Erp:
    """Only the latest session is valid. Each order's fault strikes its first attempt."""

    def __init__(self, **faults):
        self.saved = []
        self._faults = faults
        self._session = 0

    def __call__(self, call):
        fields = dict(re.findall(r"<(SessionId|OrderNo)[^>]*>([^<]*)", call.body.decode()))
        if b"Login" in call.body:
            self._session += 1
            return soap(f"<r><id>{self._session}</id></r>")
        if fields["SessionId"] != str(self._session):
            return soap(FAULT, 500)
        number = fields["OrderNo"]
        record = f"<Order><OrderNo>{number}</OrderNo></Order>"
        if b"FindOrder" in call.body:
            return soap(f"<r>{record * (number in self.saved)}</r>")
        fault = self._faults.pop(number, None)
        if fault != "call lost":
            self.saved.append(number)
        if fault == "slow":
            time.sleep(8)
        return {"call lost": reset, "reply lost": reset, "error": soap(FAULT, 500)}.get(fault, soap(f"<r>{record}</r>"))


def soap(body, status=200):
    return answer(status, ENVELOPE.format(body).encode(), {"Content-Type": "text/xml"})


@pytest.mark.needs("php", *php("", "soap").extras)
def test_each_order_is_saved_once_though_the_export_runs_twice(start, api):
    erp = Erp(b="reply lost", c="call lost", d="slow", e="error")
    file = yaml.safe_load(code_blocks(ROOT / "docs/outbox.md", "yaml")[1].replace("after: 10s", "after: 1s"))
    file["hosts"]["erp.example.com"]["upstream"] = api(erp).url
    proxy = start(**file)
    for _ in range(2):
        subprocess.run(["php", PROGRAM, str(proxy.port), *"abcdef"], check=True, timeout=90)
    wait_for(lambda: proxy.journal() == [], 30)
    assert sorted(erp.saved) == list("abcdef")
