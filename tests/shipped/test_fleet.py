"""The two examples of a fleet, on a real PostgreSQL and Redis, with the tests in the place of the container engine."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import yaml

from proxy.config.load import compile_config
from tests.support.peers import Api, post
from tests.support.programs import ROOT, Outrigger, Redis, environment, outrigger, unused_port, wait_for

MANIFEST = (ROOT / "deploy/kubernetes-fleet.yaml").read_text()
FILE, PROXIES, SERVICE, BUDGET, SHOP = yaml.safe_load_all(MANIFEST)
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
FLEET = dict(re.findall(r"^(\w+)=(.*)", (ROOT / "deploy/compose/fleet.env").read_text(), re.M))


def two_instances(keep, variables, text, **policy):
    """On that file, but with ports of their own."""
    sections = yaml.safe_load(text)
    for name in ("listen", "admin"):
        sections["server"].pop(name, None)
    sections["hosts"] = {name: host | policy for name, host in sections["hosts"].items()}
    return list(ThreadPoolExecutor().map(keep, [Outrigger(env=variables, **sections) for _ in range(2)]))


def test_manifests_parts_name_each_other():
    pod = PROXIES["spec"]["template"]
    assert SERVICE["spec"]["selector"] == BUDGET["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
    assert pod["spec"]["volumes"][0]["configMap"]["name"] == FILE["metadata"]["name"]
    used = set(re.findall(r"(?:secretName: |Ref: \{name: |configMap: \{name: )([\w-]+)", MANIFEST))
    assert used == {FILE["metadata"]["name"], *re.findall(r"create (?:secret generic|configmap) ([\w-]+)", MANIFEST)}
    assert set(re.findall(r"\$\{file:/outrigger-secrets/(\w+)\}", MANIFEST)) == set(
        re.findall(r"--from-literal=(\w+)", MANIFEST)
    )


@pytest.mark.needs("redis-server")
def test_shop_trusts_every_pod_and_its_job_outlives_the_one_that_took_it(keep, database, tmp_path):
    made = environment(OUTRIGGER_STATE_DIR=str(tmp_path))
    assert outrigger("ca", env=made).returncode == 0
    secret = {"DATABASE_URL": database, "REDIS_URL": keep(Redis()).url, "OUTBOX_KEY": "k", "SHOP_PASSWORD": "p"}
    for name, value in secret.items():
        (tmp_path / name).write_text(value)
    text, port = re.sub("/outrigger-(ca|secrets)", str(tmp_path), FILE["data"]["outrigger.yaml"]), unused_port()
    first, second = two_instances(keep, {}, text, upstream=f"http://127.0.0.1:{port}")

    def as_the_shop(pod, code):
        variables = {"KUBERNETES_SERVICE_HOST": "127.0.0.2"}
        for entry in SHOP["spec"]["template"]["spec"]["containers"][0]["env"]:
            value = entry.get("value") or secret[entry["valueFrom"]["secretKeyRef"]["key"]]
            value = re.sub(r"\$\((\w+)\)", lambda found: variables[found[1]], value)
            value = value.replace("outrigger:3128", f"127.0.0.1:{pod.port}")
            variables[entry["name"]] = value.replace("/outrigger-bundle", f"{tmp_path}/public")
        words = [sys.executable, "-c", f"from urllib.request import urlopen; print({code})"]
        return subprocess.check_output(words, env=variables, text=True).strip()

    place = as_the_shop(first, "urlopen('https://api.example.com/orders', b'bolt').headers['Location']")
    first.stop()
    erp = keep(Api(201, port=port))
    wait_for(lambda: second.metric("client_requests_total", client="shop") and erp.calls, 60)
    wait_for(lambda: as_the_shop(second, f"urlopen('https://api.example.com{place}').status") == "201", 30)
    assert [call.body for call in erp.calls] == [b"bolt"]
    wait_for(lambda: second.status()["redis_up"], 30)


def of_service(name, given):
    pattern, written = r"\$\{(\w+):-\}", SERVICES[name]["environment"]
    return {key: re.sub(pattern, lambda found: given.get(found[1], ""), value) for key, value in written.items()}


def test_fleets_variables_lead_to_its_services():
    database, settings = urlsplit(FLEET["OUTRIGGER_DATABASE"]), SERVICES["postgres"]["environment"]
    assert (database.username, database.password) == (settings["POSTGRES_USER"], settings["POSTGRES_PASSWORD"])
    for url in (database, urlsplit(FLEET["OUTRIGGER_REDIS"])):
        assert SERVICES[url.hostname]["profiles"] == ["fleet"] and "ports" not in SERVICES[url.hostname]
    assert FLEET.items() <= of_service("proxy", FLEET).items() == of_service("proxy2", FLEET).items()


@pytest.mark.parametrize("given", [{}, {"OUTRIGGER_REDIS": "redis://redis:6379"}])
def test_composes_file_needs_no_database(given, monkeypatch, pki):
    for name, value in of_service("proxy", given).items():
        monkeypatch.setenv(name, value)
    text = (ROOT / "deploy/compose/outrigger.yaml").read_text().replace("/demo/ca.pem", pki.file)
    server = compile_config(text.encode()).server
    assert (server.database, server.outbox_key, server.redis) == (None, None, given.get("OUTRIGGER_REDIS"))


@pytest.mark.needs("redis-server")
def test_composes_proxies_share_their_jobs(keep, database, pki):
    given = FLEET | {"OUTRIGGER_DATABASE": database, "OUTRIGGER_REDIS": keep(Redis()).url}
    text = (ROOT / "deploy/compose/outrigger.yaml").read_text().replace("/demo/ca.pem", pki.file)
    nowhere = f"http://127.0.0.1:{unused_port()}"
    first, second = two_instances(keep, of_service("proxy", given), text, upstream=nowhere)
    assert post(first, "http://api/orders").status == 202
    wait_for(lambda: first.status()["redis_up"], 30)
    wait_for(lambda: json.loads(second.admin("/search.json?q=orders")[1])["jobs"]["found"], 30)


def test_image_holds_both_extras():
    locked = {line.partition("==")[0] for line in (ROOT / "requirements.txt").read_text().splitlines()}
    assert {"psycopg", "psycopg-binary", "redis"} <= locked and all(re.fullmatch(r"[\w-]+", name) for name in locked)
