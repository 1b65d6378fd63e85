"""The systemd unit and the Kubernetes example, with the tests in the place of systemd and the kubelet."""

import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from urllib.request import proxy_bypass_environment

import pytest
import yaml

from proxy.config.load import compile_config
from tests.support.peers import Client, get
from tests.support.programs import OUTRIGGER, ROOT, Outrigger, outrigger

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


def test_units_reload_returns_once_a_new_main_process_serves_and_never_stops_the_service(keep, api, tmp_path):
    listener = keep(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    listener.bind(f"{tmp_path}/notify")
    listener.settimeout(30)
    server, proxy = api(), keep(Outrigger(env={"NOTIFY_SOCKET": f"{tmp_path}/notify"}))
    assert listener.recv(99) == b"READY=1" and "\nNotifyAccess=all\n" in UNIT
    client, variables = keep(Client(proxy.port)), proxy.env | {"OUTRIGGER_CONFIG": str(proxy.file)}
    reload = shlex.split(re.search("^ExecReload=(.*)", UNIT, re.M)[1])[1:]
    assert outrigger(*reload, "--admin", server.host, env=variables).returncode == 2
    assert subprocess.run([*OUTRIGGER, *reload], env=variables, stdout=subprocess.DEVNULL).returncode == 0
    main = int(re.fullmatch(rb"MAINPID=(\d+)\nREADY=1", listener.recv(99))[1])
    try:
        assert proxy.process.wait(30) == 0 and client.call("GET", server.url).status == 200
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.recv(99)
    finally:
        os.kill(main, signal.SIGKILL)


@pytest.mark.parametrize("name", ["legacy-program", "shop"])
def test_clouds_credentials_do_not_pass_the_proxy(name):
    """The hosts are those in botocore, google-auth and gcp-metadata. None is called."""
    [exempt] = (entry["value"] for entry in PODS[name]["containers"][0]["env"] if entry["name"] == "NO_PROXY")
    for host in ("169.254.169.254", "169.254.170.23", "metadata.google.internal", "metadata.google.internal."):
        assert proxy_bypass_environment(host, {"no": exempt})
    assert " " not in exempt and not proxy_bypass_environment("api.example.com", {"no": exempt})


def test_fleets_pod_has_time_for_its_hook_and_then_its_drain():
    pod = PODS["outrigger"]
    hook = pod["containers"][0]["lifecycle"]["preStop"]["exec"]["command"][-1]
    before, after = map(int, re.fullmatch(r"sleep (\d+); kill -USR1 1; sleep (\d+)", hook).groups())
    config = compile_config(b"")
    assert before and after > config.unlisted.rule.policy.timeouts.wait
    assert before + after + config.server.drain < pod["terminationGracePeriodSeconds"]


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
        assert proxy.run(*step["args"]).returncode == 0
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
