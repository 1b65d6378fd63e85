"""Installs the product in each documented way, and runs the containers' commands without a container engine."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.peers import get
from tests.support.programs import ROOT, Outrigger, Program, environment, find, wait_for

pytestmark = pytest.mark.installs

DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")


def run(*words, **options):
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.needs("git")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout_it_serves(tmp_path, keep, api, source):
    run(sys.executable, "-m", "venv", tmp_path)
    if source == "wheel":
        run(tmp_path / "bin/pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    run(tmp_path / "bin/pip", "install", next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}")
    proxy = Outrigger(hosts={"a.test": {"upstream": api(503, 200).url}})
    proxy.command = lambda: [tmp_path / "bin/outrigger", "run", "-c", proxy.file]
    assert get(keep(proxy), "http://a.test/").status == proxy.admin("/status.js")[0] == 200


@pytest.mark.needs("hadolint")
def test_dockerfile_passes_hadolint():
    assert run(find("hadolint"), ROOT / "Dockerfile") == ""


@pytest.mark.needs("systemd-analyze")
def test_systemd_accepts_the_unit(tmp_path):
    unit = (
        (ROOT / "deploy/outrigger.service").read_text().replace("/opt/outrigger/bin", str(Path(sys.executable).parent))
    )
    (tmp_path / "outrigger.service").write_text(unit)
    assert "outrigger" not in run("systemd-analyze", "verify", tmp_path / "outrigger.service", stderr=subprocess.STDOUT)


class Service(Program):
    def __init__(self, prefix, words, variables, is_ready):
        super().__init__()
        self.prefix, self.env, self.is_ready, self.command = prefix, environment(**variables), is_ready, lambda: words


@pytest.mark.needs("root", "unshare", "nsenter", "ip", "curl")
def test_images_steps_and_composes_services_work_on_a_read_only_root(tmp_path, keep):
    places = {
        "/opt/outrigger": "venv",
        "/etc/outrigger": "etc",
        "/state": "state",
        "/demo": "demo",
        "/ca": "state/public",
        "/client.sh": "etc/client.sh",
    }

    def moved(text):
        return re.sub(rf"(?<![\w/.])({'|'.join(places)})\b", lambda found: str(tmp_path / places[found[1]]), str(text))

    build_stage, final_stage = DOCKERFILE.split("FROM")[1:]
    (source := tmp_path / "source").mkdir()
    for verb, rest in re.findall(r"^(COPY|RUN) (.*)", build_stage, re.M):
        for name in rest.split()[:-1] if verb == "COPY" else ():
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
        if verb == "RUN":
            run("sh", "-c", moved(rest).replace("python ", f"{sys.executable} ", 1), cwd=source)
    run(tmp_path / "venv/bin/python", "-c", "import psycopg, redis")
    for folder in ("etc", "state", "demo"):
        (tmp_path / folder).mkdir()
    for file in (ROOT / "deploy/compose").iterdir():
        (tmp_path / "etc" / file.name).write_text(moved(file.read_text()))

    (tmp_path / "hosts").write_text("127.0.0.1 localhost api proxy\n")
    set_up = f"ip link set lo up && mount --bind {tmp_path}/hosts /etc/hosts && mount --bind {tmp_path} {tmp_path}"
    script = f"{set_up} && mount -o remount,bind,ro / && echo ready && exec sleep 600"
    holder = Service(
        ["unshare", "--net", "--mount"], ["sh", "-c", script], {}, lambda: holder.output.read_text() == "ready\n"
    )
    keep(holder)
    inside = ["nsenter", "--target", str(holder.process.pid), "--net", "--mount"]
    image = dict(pair.split("=") for pair in moved(re.search(r"^ENV (.*)", final_stage, re.M)[1]).split())
    image["PATH"] = image["PATH"].replace("$PATH", environment()["PATH"])
    entrypoint, command, check = (
        json.loads(re.search(rf"^{start} (\[.*)", final_stage, re.M)[1])
        for start in ("ENTRYPOINT", "CMD", "HEALTHCHECK.*CMD")
    )

    def up(service):
        words = [
            moved(word)
            for word in service.get("entrypoint", entrypoint)
            + service.get("command", command if "build" in service else [])
        ]
        variables = image | {
            name: moved(re.sub(r"\$\{.*\}", "", value)) for name, value in service.get("environment", {}).items()
        }
        test = service.get("healthcheck", {"test": [None, *check]})["test"][1:]
        return keep(
            Service(
                inside,
                words,
                variables,
                lambda: not subprocess.run([*inside, *test], env=variables, capture_output=True).returncode,
            )
        )

    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    _, proxy, client = (up(services[name]) for name in ("api", "proxy", "client"))
    wait_for(lambda: client.output.read_text().count("200 https://") >= 15, 30)
    assert re.findall(r"^(?!200).+", client.output.read_text(), re.M) == [] and proxy.stop() == 0
    assert '"retry"' in proxy.output.read_text() and (tmp_path / "state/journal.db").exists()
    assert all(port.startswith("127.0.0.1:") for service in services.values() for port in service.get("ports", ()))
