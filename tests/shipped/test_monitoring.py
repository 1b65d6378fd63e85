"""The dashboard and the alert rules, in a real Prometheus."""

import json
import re
import subprocess
from contextlib import suppress
from urllib.parse import urlencode

import pytest
import urllib3
import yaml

from proxy.addresses import Address
from proxy.demo.client import make_calls
from tests.support.peers import Api, get
from tests.support.programs import HOST, OUTRIGGER, ROOT, Program, Redis, unused_port, wait_for

DEPLOY = ROOT / "deploy"


class DemoApi(Program):
    def command(self):
        return [
            OUTRIGGER[0],
            "-m",
            "proxy.demo",
            "--http",
            self.port,
            "--https",
            unused_port(),
            "--name",
            "a",
            "--ca-file",
            "ca",
        ]


class Prometheus(Program):
    def __init__(self, port):
        super().__init__()
        job = {"job_name": "outrigger", "scrape_interval": "1s", "static_configs": [{"targets": [f"{HOST}:{port}"]}]}
        (self.folder / "prometheus.yml").write_text(yaml.safe_dump({"scrape_configs": [job]}))

    def command(self):
        return [
            "prometheus",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={HOST}:{self.port}",
        ]

    def query(self, text):
        reply = urllib3.request("GET", f"http://{HOST}:{self.port}/api/v1/query?{urlencode({'query': text})}")
        return [] if reply.status == 503 else reply.json()["data"]["result"]


@pytest.mark.needs("prometheus", "redis-server")
def test_every_query_finds_data_under_the_demos_traffic(start, keep):
    hosts = {"erp.test": {"outbox": True}, HOST: {"rate_limit": "1000/s"}}
    hosts["rates.test"] = {"upstream": keep(Api(200)).url, "cache": "1h"}
    proxy = start(server={"redis": keep(Redis()).url}, clients={"shop": {"addresses": HOST}}, hosts=hosts)
    prometheus, api = keep(Prometheus(proxy.admin_port)), keep(DemoApi())
    wait_for(lambda: prometheus.query("up == 1"), 60)
    get(proxy, f"http://localhost:{unused_port()}/")
    assert [get(proxy, "http://rates.test/").status for _ in range(2)] == [200, 200]
    assert make_calls(Address(HOST, api.port), Address(HOST, proxy.port), 100) > 95
    panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    queries = [
        target["expr"].replace("$host", ".*").replace("$__rate_interval", "1m")
        for panel in panels
        for target in panel["targets"]
    ]
    queries += re.findall(r"outrigger_\w+", (DEPLOY / "prometheus/alerts.yml").read_text())
    assert len(queries) > 15

    def each_has_found_data():
        queries[:] = [query for query in queries if not prometheus.query(query)]
        return not queries

    with suppress(AssertionError):  # the next one names them
        wait_for(each_has_found_data, 30)
    assert queries == []


@pytest.mark.needs("promtool")
@pytest.mark.parametrize("words", ["check config prometheus.yml", "test rules alerts_test.yml"])
def test_promtool_passes(words):
    assert "SUCCESS" in subprocess.check_output(["promtool", *words.split()], cwd=DEPLOY / "prometheus", text=True)
