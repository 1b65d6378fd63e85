"""`exec` on a corporate network, and with programs that go around it."""

import re
import sys

import pytest

from proxy.addresses import url
from proxy.config.proxy_variables import read_proxy_variables
from tests.support.peers import answer, sleep
from tests.support.programs import HOST, Outrigger, Squid, outrigger, wait_for

GET = "import sys, urllib.request as u; print(*(u.urlopen(url).read().decode() for url in sys.argv[1:]))"
# It has no exceptions of its own, so each call reaches the proxy.
GET_ALL = f"import os; os.environ.update(no_proxy='', NO_PROXY=''); {GET}"


@pytest.fixture
def execute():
    def run(program, *words, env=None, **sections):
        proxy = Outrigger(env=env, **sections)
        try:
            return proxy.run("exec", "--", sys.executable, "-c", program, *words)
        finally:
            proxy.__exit__()

    return run


@pytest.mark.needs("squid")
def test_calls_go_through_the_inherited_squid_with_its_password_but_for_no_proxy(execute, api, pki, keep):
    squid = Squid()
    (check := squid.folder / "check").write_text(
        '#!/bin/sh\nwhile read l; do [ "$l" = "ann p%40ss" -o "$l" = "ann p@ss" ] && echo OK || echo ERR; done\n'
    )
    check.chmod(0o755)
    squid.access = f"auth_param basic program {check}\nacl known proxy_auth REQUIRED\nhttp_access allow known"
    keep(squid)
    plain, secure, exempt = api(answer(200, b"a")), api(answer(200, b"b"), tls=pki.server()), api(answer(200, b"c"))
    env = dict.fromkeys(("http_proxy", "HTTPS_PROXY"), f"http://ann:p%40ss@{HOST}:{squid.port}") | {
        "NO_PROXY": exempt.host
    }
    done = execute(GET_ALL, plain.url, secure.url, exempt.url, env=env, hosts={"localhost": pki.trusted})
    assert (done.stdout, "calls: 3" in done.stderr) == ("a b c\n", True), done.stderr
    wait_for(lambda: squid.access_log.read_text().count(" ann ") == 2, 30)
    assert sorted(re.findall(r":(\d+)/? ann", squid.access_log.read_text())) == sorted(
        str(one.port) for one in (plain, secure)
    )


def test_file_comes_before_the_environment(execute, api):
    corporate, server = api(answer(200, b"corporate")), api(answer(200, b"direct"))
    done = execute(GET, server.url, env={"http_proxy": corporate.url}, hosts={HOST: {"upstream_proxy": False}})
    assert done.stdout == "direct\n"


def test_inherited_proxy_that_serves_the_same_file_is_left_out(start, api):
    running = start()
    running.env |= {"http_proxy": running.url}
    done = running.run("exec", "--", sys.executable, "-c", GET, api(answer(200, b"direct")).url)
    assert (done.stdout, running.metric("requests_total")) == ("direct\n", 0)


def test_summary_says_when_no_proxy_exempts_a_listed_host(execute):
    said = execute("pass", env={"NO_PROXY": ".test"}, hosts={"a.test": {}, "b.example": {}}).stderr
    assert "around the proxy for: a.test\n" in said and "ignores HTTP_PROXY" not in said


def test_summary_says_what_a_program_needs_that_sends_no_password(execute, api):
    forgets = "import os, re; os.environ['http_proxy'] = re.sub('//.*@', '//', os.environ['http_proxy'])"
    done = execute(f"{forgets}; {GET}", api().url, clients={"shop": {"password": "x"}})
    assert "addresses: [127.0.0.1]" in done.stderr


def test_proxy_that_cannot_be_chained_to_is_not_gone_around(execute):
    done = execute("print('ran')", env={"ALL_PROXY": "socks5://ann:hunter2@127.0.0.1:1"})
    assert (
        (done.returncode, done.stdout) == (2, "")
        and "$ALL_PROXY: SOCKS" in done.stderr
        and "hunter2" not in done.stderr
    )


@pytest.mark.parametrize(
    ("no_proxy", "exempt", "other"),
    [
        ("a.test", "http://b.a.test", "http://ba.test"),
        ("x, *.A.test", "http://a.test", "http://a.test.org"),
        ("a.test:8080", "http://a.test:8080", "http://a.test"),
        ("10.1.0.0/16", "http://10.1.2.3", "http://10.2.0.1"),
        ("::1", "http://[::1]:81", "http://[::2]"),
        ("<local>;a/b;[::1]:80", "http://[::1]", "http://a"),
    ],
)
def test_no_proxy(no_proxy, exempt, other):
    variables = read_proxy_variables({"HTTP_PROXY": "corporate.test:8080", "no_proxy": no_proxy})
    assert (variables.for_url(url(exempt)), variables.for_url(url(other)).port) == (None, 8080)
    assert read_proxy_variables({"HTTP_PROXY": "corporate.test", "NO_PROXY": "*"}).for_url(url(other)) is None


def test_summary_names_who_called_a_host_directly_and_the_hosts_that_were_never_called(execute, api):
    """The direct connection stays open during many calls, so the proxy has its turns to see it, however busy."""
    around, through = api(), api([sleep(0.05), 200])
    program = (
        f"import http.client as h; c = h.HTTPConnection('{around.host}'); c.request('GET', '/'); c.getresponse(); {GET}"
    )
    said = execute(program, *[through.url] * 20, hosts={around.host: {}, through.host: {}, f"{HOST}:1": {}}).stderr
    assert re.findall(r"python\S* called (\S+) directly.*reverse", said) == [around.host]
    assert re.findall("never called through the proxy: (.*)", said) == [f"{HOST}:1"]


def test_client_that_rejects_the_ca_is_counted_and_advised_once(execute):
    program = """
import ssl, urllib.request as u
context = ssl.create_default_context()
for _ in range(3):
    try: u.urlopen("https://api.test/", context=context)
    except OSError: pass
"""
    said = execute(
        f"import os, sys; del os.environ['SSL_CERT_FILE']; os.execv(sys.executable, [sys.executable, '-I', '-c', {program!r}])",
        hosts={"api.test": {"upstream": f"http://{HOST}:1"}},
    ).stderr
    assert "failed: 3" in said and said.count("client_rejected_ca") == 1
    assert "ca --add-to" in said and "outrigger exec" not in said


def test_file_in_the_current_folder_is_pointed_out_and_not_read(tmp_path):
    (tmp_path / "outrigger.yaml").write_text("not: valid")
    done = outrigger("check", cwd=tmp_path)
    assert done.returncode == 0 and "-c outrigger.yaml" in done.stderr
