"""The systemd unit and the Kubernetes example, with the tests in the place of systemd and the kubelet."""

import re
import socket
import subprocess
import sys

import pytest
import yaml

from proxy.config.load import compile_config
from tests.support.peers import get
from tests.support.programs import OUTRIGGER, ROOT, Outrigger

UNIT = (ROOT / "deploy/outrigger.service").read_text()
PODS = {
    one["metadata"]["name"]: one["spec"]["template"]["spec"]
    for file in ROOT.glob("deploy/kubernetes*.yaml")
    for one in yaml.safe_load_all(file.read_text())
    if one["kind"] == "Deployment"
}
POD = PODS["legacy-program"]


@pytest.fixture(params=["path", "abstract"])
def manager(request, keep, tmp_path):
    listener = keep(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    listener.bind(f"{tmp_path}/notify" if request.param == "path" else f"\0{tmp_path}")
    listener.settimeout(30)
    return listener, {"NOTIFY_SOCKET": f"{tmp_path}/notify" if request.param == "path" else f"@{tmp_path}"}


def test_unit_is_ready_once_the_proxy_serves(manager, keep, api):
    listener, variables = manager
    proxy = Outrigger(env=variables, hosts={"api.test": {"upstream": api().url}})
    proxy.is_ready = lambda: listener.recv(99) == b"READY=1"
    assert "\nType=notify\n" in UNIT and get(keep(proxy), "http://api.test/").status == 200
    assert proxy.stop() == 0 and listener.recv(99) == b"STOPPING=1"


def test_failed_start_is_never_ready(manager, api):
    listener, variables = manager
    assert Outrigger(env=variables, server={"admin": api().host}).run("run").returncode == 2
    listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        listener.recv(99)


def test_proxy_serves_though_no_manager_listens(start, api, tmp_path):
    assert get(start(env={"NOTIFY_SOCKET": str(tmp_path / "gone")}), api().url).status == 200


def test_units_line_for_the_file_gives_a_shell_the_services_folder(monkeypatch):
    monkeypatch.delenv("OUTRIGGER_STATE_DIR", raising=False)
    folder = compile_config(re.search(r"^# +(server:.*)", UNIT, re.M)[1].encode()).server.state_folder
    assert str(folder) == "/var/lib/" + re.search(r"^StateDirectory=(.*)", UNIT, re.M)[1]


@pytest.mark.parametrize("name", sorted(PODS))
def test_pod_fits_the_restricted_standard(name):
    pod = PODS[name]
    assert not {"hostNetwork", "hostPID", "hostIPC"} & set(pod)
    assert {kind for volume in pod["volumes"] for kind in volume} <= {"name", "configMap", "emptyDir", "secret"}
    for container in pod.get("initContainers", []) + pod["containers"]:
        context = pod["securityContext"] | container["securityContext"]
        assert context["runAsNonRoot"] and context.get("runAsUser") != 0 and not context.get("privileged")
        assert context["seccompProfile"] == {"type": "RuntimeDefault"} and context["capabilities"] == {"drop": ["ALL"]}
        assert context["allowPrivilegeEscalation"] is False


@pytest.mark.parametrize("names_a_host", [False, True])
def test_pods_program_finds_its_bundle_and_reaches_the_pod_directly(keep, api, names_a_host):
    proxy = Outrigger(server={"unlisted": "deny"}, hosts={"api.test": {"upstream": api().url}} if names_a_host else {})
    *steps, sidecar = POD["initContainers"]
    for step in steps:
        assert step["env"] == sidecar["env"] and step["volumeMounts"] == sidecar["volumeMounts"]
        subprocess.run([*OUTRIGGER, *step["args"], "-c", proxy.file], check=True, capture_output=True)
    keep(proxy)
    variables = {"KUBERNETES_SERVICE_HOST": "127.0.0.2"}
    for entry in POD["containers"][0]["env"]:
        value = re.sub(r"\$\((\w+)\)", lambda found: variables[found[1]], entry["value"])
        variables[entry["name"]] = value.replace("3128", str(proxy.port)).replace(
            "/outrigger-ca", f"{proxy.state}/public"
        )
    code = "import httpx, sys; print(*(httpx.get(url).text for url in sys.argv[1:]))"  # httpx needs the file at once
    urls = [api().url, *(["https://api.test/"] if names_a_host else [])]
    assert subprocess.check_output([sys.executable, "-c", code, *urls], env=variables).split() == [b"ok"] * len(urls)
