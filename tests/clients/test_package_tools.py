"""apt, npm and git under `exec`, each against a server that fails once. Any other host is refused."""

import json
import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.support.peers import answer
from tests.support.programs import OUTRIGGER, Outrigger

pytestmark = pytest.mark.usefixtures("bare_machine", "machines_roots")


def proxy_for(server, **variables):
    hosts = {"api.test": {"upstream": server.url}, "localhost": {"https": "tunnel"}}
    return Outrigger(env=variables, server={"unlisted": "deny"}, hosts=hosts)


@pytest.mark.needs("apt-get")
def test_apt_trusts_the_proxy_and_keeps_its_own_settings_and_ca(api, pki, keep):
    def serve(call):
        return answer(200, b"Package: bolt\nVersion: 1\n") if call.target.endswith("/Packages") else 404

    named, tunnelled = api(503, serve), api(serve, tls=pki.server())
    root = Path(keep(TemporaryDirectory()))
    root.chmod(0o755)  # or apt, run by root, would not change to its own user
    for folder in ("etc/apt/apt.conf.d", "var/lib/apt/lists", "var/cache/apt"):
        (root / folder).mkdir(parents=True)
    sources = "".join(f"deb [trusted=yes] {url}/ ./\n" for url in ("https://api.test", tunnelled.url))
    (root / "etc/apt/sources.list").write_text(sources)
    (root / "own.conf").write_text(f'Dir "{root}";\nAcquire::Retries "0";\nAcquire::https::CAInfo "{pki.file}";')
    proxy = proxy_for(named, APT_CONFIG=str(root / "own.conf"))
    words = [*OUTRIGGER, "exec", "-c", proxy.file, "--", "sh", "-c", "printenv APT_CONFIG && apt-get -qq update"]
    done = subprocess.run(words, env=proxy.env, capture_output=True, text=True)
    assert len(list(root.glob("var/lib/apt/lists/*_Packages"))) == 2 and "unsandboxed" not in done.stderr, done.stderr
    settings = Path(done.stdout.splitlines()[0])
    assert proxy.state in settings.parents or not settings.exists()


@pytest.mark.needs("apt-get", "root")
def test_env_leaves_apt_alone_where_it_could_not_read_the_bundle(api):
    proxy = proxy_for(api())
    assert "APT_CONFIG" not in proxy.run("env").stdout
    proxy.folder.chmod(0o755)
    assert "APT_CONFIG" in proxy.run("env").stdout


@pytest.mark.needs("npm")
@pytest.mark.parametrize("is_tunnelled", [False, True])
def test_npm_trusts_the_proxy_beside_its_cafile(api, pki, tmp_path, monkeypatch, is_tunnelled):
    for name in [name for name in os.environ if name.lower().startswith("npm_config_")]:
        monkeypatch.delenv(name)
    package = {"name": "bolt", "dist-tags": {"latest": "1.2.3"}, "versions": {"1.2.3": {"version": "1.2.3"}}}
    found = answer(200, json.dumps(package).encode(), {"Content-Type": "application/json"})
    registry = api(found, tls=pki.server()).url if is_tunnelled else "https://api.test"
    settings = f"cafile={pki.file}\nregistry={registry}/\nfetch-retries=0\nupdate-notifier=false\n"
    (tmp_path / ".npmrc").write_text(settings)
    proxy = proxy_for(api(503, found), npm_config_globalconfig=os.devnull)
    done = proxy.run("exec", "--", "npm", "view", "bolt", "version")
    assert done.stdout == "1.2.3\n", done.stderr


@pytest.mark.needs("git")
def test_git_clones_through_a_503_at_every_step_and_a_push_is_not_repeated(api, tmp_path):
    def git(*words, **options):
        return subprocess.run(["git", *words], check=True, capture_output=True, **options).stdout

    def serve(call):
        service = call.target.rpartition("git-")[2]
        if len(server.calls) % 2 and call.target != "/origin/info/refs?service=git-receive-pack":
            return 503
        if call.method == "GET":
            announced = f"# service=git-{service}\n".encode()
            refs = git(service, "--stateless-rpc", "--advertise-refs", "origin")
            kind, body = "advertisement", b"%04x%s0000%s" % (len(announced) + 4, announced, refs)
        elif service == "receive-pack":
            return 503
        else:
            kind, body = "result", git(service, "--stateless-rpc", "origin", input=call.body)
        return answer(200, body, {"Content-Type": f"application/x-git-{service}-{kind}"})

    git("init", "origin")
    git("-C", "origin", "-c", "user.name=a", "-c", "user.email=a@a.test", "commit", "--allow-empty", "-m", "first")
    proxy = proxy_for(server := api(serve), GIT_CONFIG_NOSYSTEM="1")
    done = proxy.run("exec", "--", "git", "clone", "https://api.test/origin", "copy")
    assert done.returncode == 0 and git("-C", "copy", "log", "--format=%s") == b"first\n", done.stderr
    assert proxy.run("exec", "--", "git", "-C", "copy", "push", "origin", "HEAD:other").returncode
    posts = [call.target.rpartition("/")[2] for call in server.calls if call.method == "POST"]
    assert posts == ["git-upload-pack", "git-upload-pack", "git-receive-pack"]
