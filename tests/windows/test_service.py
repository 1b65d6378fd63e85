"""These need an administrator's prompt."""

import io
import json
import os
import shutil
import threading
import uuid
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import win32service
import win32serviceutil
import yaml

from proxy import acl
from proxy.cli.service import main
from proxy.failure import StartError
from proxy.service import manager
from tests.support.peers import close, get, post
from tests.support.programs import HOST, is_listening, unused_port, wait_for
from tests.windows.support import PATIENCE, outrigger


@pytest.fixture
def service(monkeypatch):
    name = f"Outrigger-test-{uuid.uuid4().hex[:8]}"
    (folder := Path(os.environ["PROGRAMDATA"], f"{name} files")).mkdir()
    file, port, admin = folder / "outrigger.yaml", unused_port(), unused_port()

    def configure(state="state", **policy):
        server = {"listen": f"{HOST}:{port}", "admin": f"{HOST}:{admin}", "state_dir": state}
        file.write_text(yaml.safe_dump({"server": server, "hosts": {HOST: policy}}))

    def command(verb, file=file, **variables):
        with monkeypatch.context() as patch, redirect_stdout(said := io.StringIO()):
            for variable, value in variables.items():
                patch.setenv(variable, value)
            main(Namespace(verb=verb, config=file, name=name))
        return said.getvalue()

    def state():
        return win32serviceutil.QueryServiceStatus(name)[1]

    def start():
        win32serviceutil.StartService(name)
        wait_for(lambda: state() != win32service.SERVICE_START_PENDING, PATIENCE)
        assert state() == win32service.SERVICE_RUNNING

    def logged(event):
        lines = (folder / f"state/service/{name}.log").read_bytes().rpartition(b"\n")[0].splitlines()
        return [one for one in map(json.loads, lines) if one["event"] == event]

    configure()
    yield SimpleNamespace(**locals())
    with suppress(StartError):
        command("remove")
    shutil.rmtree(folder)


def test_install_start_stop_and_remove(service, api, keep):
    go_on, secret = threading.Event(), uuid.uuid4().hex
    server = api(200, close, [lambda call: go_on.wait(PATIENCE) and None, 201])
    service.configure(headers={"set": {"X-Api-Key": "${ERP_KEY}"}})
    installed = outrigger("service", "install", "-c", service.file, "--name", service.name, env={"ERP_KEY": secret})
    assert installed.returncode == 0 and b"ERP_KEY" in installed.stdout, installed.stderr
    assert not any(secret.encode() in path.read_bytes() for path in service.folder.rglob("*") if path.is_file())

    service.start()
    assert get(service, server.url).status == 200 and server.calls[0].headers["x-api-key"] == secret
    assert post(service, f"{server.url}/lost").code_word == "outcome_unknown"
    listed = outrigger("journal", "-c", service.file, "--json")  # in a shell without the secret
    assert [entry["path"] for entry in json.loads(listed.stdout)] == ["/lost"]
    win32serviceutil.ControlService(service.name, win32service.SERVICE_CONTROL_PARAMCHANGE)
    wait_for(lambda: len(service.logged("config_loaded")) == 2, PATIENCE)

    writing = keep(ThreadPoolExecutor()).submit(post, service, server.url)
    wait_for(lambda: len(server.calls) == 3, PATIENCE)
    win32serviceutil.StopService(service.name)
    wait_for(lambda: service.logged("stopping"), PATIENCE)
    assert service.state() == win32service.SERVICE_STOP_PENDING
    go_on.set()
    wait_for(lambda: service.state() == win32service.SERVICE_STOPPED, PATIENCE)
    assert (writing.result().status, win32serviceutil.QueryServiceStatus(service.name)[3]) == (201, 0)
    assert [call["status"] for call in service.logged("call")] == [200, 502, 201]

    assert "Updated" in service.command("install", ERP_KEY="changed")
    service.start()
    get(service, server.url)
    assert server.calls[-1].headers["x-api-key"] == "changed"
    with pytest.raises(StartError, match="runs another file"):
        service.command("remove", service.folder / "other.yaml")

    assert "Removed" in service.command("remove") and not is_listening(service.port)
    wait_for(lambda: manager.find(service.name) is None, PATIENCE)  # it goes once its process has ended
    assert len(service.logged("stopping")) == 2 and not service.logged("internal_error")
    assert (service.folder / "state/journal.db").exists() and not list(service.folder.rglob("*.variables"))


def test_start_that_fails_says_why_in_the_log(service):
    service.command("install")
    service.configure(state="elsewhere")
    win32serviceutil.StartService(service.name)
    assert (
        "state_dir is no longer"
        in wait_for(
            lambda: service.state() == win32service.SERVICE_STOPPED and service.logged("start_failed"), PATIENCE
        )[0]["problems"][0]
    )
    assert win32serviceutil.QueryServiceStatus(service.name)[3] != 0


def test_install_refuses_what_could_not_work(service):
    def refusal(verb="install", file=service.file):
        with pytest.raises(StartError) as caught:
            service.command(verb, file)
        return str(caught.value)

    service.configure(state=None)
    assert "has to name `server.state_dir`" in refusal()
    service.configure(headers={"set": {"X-Api-Key": "${ERP_KEY}"}})
    assert "ERP_KEY is not set" in refusal()
    service.configure()
    acl.make_folder(private := service.folder / "private", acl.owner_and_administrators())
    acl.replace(file := service.file.rename(private / "outrigger.yaml"), acl.owner_and_administrators(), inherits=False)
    assert f'icacls "{file}" /grant "*S-1-5-80-' in refusal(file=file)
    assert "there is no service" in refusal("remove")
