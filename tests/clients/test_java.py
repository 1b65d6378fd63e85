"""What `exec` tells a real Java about exceptions and trust."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.clients.catalogue import FOR_JAVA_TOOLS, JAVA, PROGRAMS
from tests.support.programs import Outrigger

pytestmark = [pytest.mark.needs("java", "javac", "keytool"), pytest.mark.usefixtures("bare_machine", "class_path")]

FETCH = [*JAVA, "Fetch"]
NO_PASSWORD = ["-J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE", "-J-Dkeystore.pkcs12.macAlgorithm=NONE"]
MANY = [f"service-{n}.corp.test" for n in range(40)]


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classes")
    subprocess.run(["javac", *FOR_JAVA_TOOLS, "-d", folder, *PROGRAMS.glob("*.java")], check=True)
    return folder


@pytest.fixture
def class_path(classes, monkeypatch):
    monkeypatch.setenv("CLASSPATH", str(classes))


def routes(variables, hosts):
    """Java is only asked which way it would go, and connects nowhere."""
    done = Outrigger(env=variables).run("exec", "--", *JAVA, "Route", *hosts)
    return done.stdout.split(), [line for line in done.stderr.splitlines() if line.startswith("outrigger: ")]


def keytool(store, ca, *options, password="changeit"):
    store.parent.mkdir(parents=True, exist_ok=True)
    words = ["-importcert", "-noprompt", "-file", ca, "-keystore", store, "-storepass", password, *options]
    subprocess.run(["keytool", *FOR_JAVA_TOOLS, *words], check=True, capture_output=True)


def test_names_networks_ports_and_addresses_are_translated():
    entries = ".a.test *.b.test c.test:8443 10.0.0.0/8 172.16.0.0/12 192.168.1.4/31 192.0.2.* 2001:db8:0::1 [2001:db8::2]:81 fc00::/7 2001:db8:a::/48"
    exempt = "x.a.test b.test c.test:8443 10.9.8.7 172.31.0.1 192.168.1.5 192.0.2.1 [2001:db8::1] [2001:db8:0::1] [2001:db8::2]:81 [fd12::1] [2001:db8:a::9]"
    others = "xa.test 100.0.0.1 172.32.0.1 192.168.1.6 192.168.1.50 [2001:db8::3] [fe00::1] [2001:db8:ab::9]"
    ways, said = routes({"NO_PROXY": entries.replace(" ", ", ")}, [*exempt.split(), *others.split()])
    assert ways == ["DIRECT"] * len(exempt.split()) + ["HTTP"] * len(others.split())
    assert "c.test:8443 exempts every port" in said[0] and "[2001:db8::2]:81" in said[1] and "calls: 0" in said[2]


@pytest.mark.parametrize("entry", ["fd00::/64", "10.0.0.0/33", "it's.test", "a|b"])
def test_entry_that_java_cannot_follow_is_named_and_spoils_no_other(entry):
    ways, said = routes({"NO_PROXY": f"{entry},a.test"}, ["a.test", "b"])
    assert ways == ["DIRECT", "HTTP"] and f"cannot follow {entry} " in said[0]


def test_semicolons_part_no_proxy_too():
    assert routes({"NO_PROXY": "a.test;b.test"}, ["a.test", "b.test", "c.test"])[0] == ["DIRECT", "DIRECT", "HTTP"]


def test_without_java_nothing_is_said_about_it(tmp_path):
    assert "Java" not in Outrigger(env={"NO_PROXY": "a.test:81", "PATH": str(tmp_path)}).run("env").stderr


def test_long_no_proxy_fits_java_8_and_reaches_a_later_java_whole():
    variables = {"NO_PROXY": ",".join(MANY), "JAVA_TOOL_OPTIONS": "-Down='é é'"}
    options = Outrigger(env=variables).run("exec", "--", "printenv", "JAVA_TOOL_OPTIONS").stdout.removesuffix("\n")
    assert 990 < len(options.encode()) < 1024 and options.startswith("-Down='é é' ") and options.endswith(".corp.test")
    ways, said = routes(variables, [*MANY, "api.test"])
    assert ways == ["DIRECT"] * len(MANY) + ["HTTP"] and "too long for Java 8" in said[0]


def test_programs_own_long_options_get_a_warning():
    ways, said = routes({"JAVA_TOOL_OPTIONS": "-Down=" + "x" * 1000, "NO_PROXY": "a.test"}, ["a.test", "api.test"])
    assert ways == ["DIRECT", "HTTP"] and "Java 8 ignores it" in said[0]


@pytest.mark.parametrize(
    ("place", "options"),
    [
        ("lib/security/cacerts", ["-storetype", "JKS"]),
        ("lib/security/cacerts", ["-storetype", "PKCS12"]),
        ("lib/security/cacerts", ["-storetype", "PKCS12", *NO_PASSWORD]),
        ("jre/lib/security/jssecacerts", ["-storetype", "JKS"]),
    ],
    ids=["JKS", "PKCS12", "PKCS12 without a password", "Java 8's jssecacerts"],
)
def test_ca_imported_into_the_jdk_is_kept(api, pki, tmp_path, place, options):
    keytool(tmp_path / "jdk" / place, pki.file, *options)
    done = Outrigger(env={"JAVA_HOME": str(tmp_path / "jdk")}).run(
        "exec", "--", "env", *FETCH, api(tls=pki.server()).url
    )
    assert done.stdout == "ok" and "only tunnelled" in done.stderr, done.stderr


def test_program_that_is_java_gets_its_own_jdks_cas_and_no_others(api, pki, tmp_path):
    keytool(tmp_path / "jdk/lib/security/cacerts", pki.file)
    (launcher := tmp_path / "jdk/bin/java").parent.mkdir()
    launcher.write_text(f'#!/bin/sh\nexec {shutil.which("java")} "$@"\n')
    launcher.chmod(0o755)
    url = api(tls=pki.server()).url
    assert Outrigger().run("exec", "--", launcher, *FETCH[1:], url).stdout == "ok"
    assert "PKIX" in Outrigger(env={"JAVA_HOME": str(tmp_path / "jdk")}).run("exec", "--", *FETCH, url).stderr


@pytest.mark.parametrize("kind", ["JKS", "PKCS12"])
def test_programs_own_store_gains_the_ca_and_is_not_changed(api, pki, tmp_path, kind):
    keytool(store := tmp_path / "own store", pki.file, "-storetype", kind, password="secret")
    before, name = store.read_bytes(), "-Djavax.net.ssl.trustStore"
    proxy = Outrigger(
        env={"JAVA_TOOL_OPTIONS": f'{name}="{store}" {name}Password=secret {name}Type={kind}'},
        server={"state_dir": str(tmp_path / "Ann's state")},
        hosts={"api.test": {"upstream": api().url}},
    )
    for url in (api(tls=pki.server()).url, "https://api.test/"):
        assert (done := proxy.run("exec", "--", *FETCH, url)).stdout == "ok", done.stderr
    assert store.read_bytes() == before


def test_store_on_the_command_line_needs_no_password(api, pki, tmp_path):
    keytool(tmp_path / "own.jks", pki.file, "-storetype", "JKS", password="secret")
    line = ["java", "-Djavax.net.ssl.trustStore=own.jks", *FETCH[1:], api(tls=pki.server()).url]
    assert Outrigger().run("exec", "--", *line).stdout == "ok"


@pytest.mark.parametrize("content", [b"", b"\xfe\xed\xfe\xed\0\0\0\2\xff\xff\xff\xff\0\0\0\2"])
def test_unreadable_cacerts_is_named_and_the_proxy_still_trusted(api, tmp_path, content):
    (store := Path("jdk/lib/security/cacerts")).parent.mkdir(parents=True)
    store.write_bytes(content)
    proxy = Outrigger(env={"JAVA_HOME": str(tmp_path / "jdk")}, hosts={"api.test": {"upstream": api().url}})
    done = proxy.run("exec", "--", "env", *FETCH, "https://api.test/")
    assert done.stdout == "ok" and f"cannot read Java's {tmp_path / store}" in done.stderr


def test_exec_within_exec_trusts_the_inner_ca(api):
    inner = Outrigger(hosts={"api.test": {"upstream": api().url}})
    line = [sys.executable, "-m", "proxy", "exec", "-c", inner.file, "--", *FETCH, "https://api.test/"]
    assert Outrigger().run("exec", "--", *line).stdout == "ok"
