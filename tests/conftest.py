import gc
import os
import re
import ssl
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import trustme
from hypothesis import HealthCheck, settings

from proxy.ca.authority import Authority
from tests.support.journals import engine
from tests.support.peers import Api
from tests.support.programs import HOST, ROOT, SYSTEM_ROOT, Outrigger, find, forks, ready_ca

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
forks.allowed = True
gc.set_threshold(50_000, 100)  # the simulations make much garbage

SHORT_BACKOFF = {"retry": {"backoff": {"base": "5ms"}}}
HOST_OF_THE_TESTS = re.compile(r"(.*\.test|localhost|127\.0\.0\.1)(:\d+)?")
FOLDERS_OF_PLAIN_HTTP = {
    "admin",
    "auth",
    "cache",
    "limits",
    "notify",
    "observe",
    "pipeline",
    "store",
    "tracing",
    "writes",
}
FOLDERS_WITH_A_READY_CA = {"clients", "ingress", "rehearsal"}


def pytest_configure(config):
    """Programs trust one root in place of the machine's 150, which each would take 50 ms to read.

    The tests that install packages keep the machine's, for the sake of their index.
    """
    if config.option.markexpr != "installs":
        for name in list(os.environ):
            if re.search("CERT|_CA_|CAINFO", name):
                del os.environ[name]
        os.environ["SSL_CERT_FILE"] = str(SYSTEM_ROOT)


def pytest_collection_finish():
    """Or each collection of garbage would walk all of pytest's objects too."""
    gc.freeze()


def missing(what):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


def is_met(need):
    """A need is "root", the name of a program, or a library."""
    if need == "root":
        return os.geteuid() == 0
    return find(need) if isinstance(need, str) else need.is_installed


def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        for need in mark.args:
            if not is_met(need):
                missing(need)


def folder_of(request):
    return request.path.relative_to(ROOT / "tests").parts[0]


@pytest.fixture(scope="session")
def ca_key(tmp_path_factory):
    Authority(state := tmp_path_factory.mktemp("ca"))
    return state / "ca.key"


@pytest.fixture(autouse=True)
def ca_of_an_earlier_run(request):
    """Where most tests intercept, since making a CA's key is half of a start."""
    ready_ca.key = request.getfixturevalue("ca_key") if folder_of(request) in FOLDERS_WITH_A_READY_CA else None


@pytest.fixture
def machines_roots(monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")


@pytest.fixture
def keep():
    """Enters a context until the test ends."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def api(keep):
    return lambda *answers, **options: keep(Api(*answers, **options))


@pytest.fixture
def start(request, keep):
    """Starts a proxy on these sections of the file. No test may make it log a fault of its own.

    Making a CA is most of a start. So where tests use plain HTTP, a host is intercepted only if it says so.
    """
    started = []
    is_plain = folder_of(request) in FOLDERS_OF_PLAIN_HTTP and "pki" not in request.fixturenames

    def run(defaults=SHORT_BACKOFF, **sections):
        # A tunnel to a vendor's name would leave this machine.
        if is_plain and all(map(HOST_OF_THE_TESTS.fullmatch, sections.get("hosts", ()))):
            defaults = {"https": "tunnel"} | defaults
        started.append(keep(Outrigger(defaults=defaults, **sections)))
        return started[-1]

    yield run
    for proxy in started:
        assert "internal_error" not in (said := proxy.output.read_text()) and "Traceback" not in said, said


@pytest.fixture
def with_policy(start):
    return lambda **policy: start(hosts={HOST: policy})


@pytest.fixture(scope="session")
def shared():
    """One proxy for the tests that leave no trace in it."""
    with Outrigger(defaults=SHORT_BACKOFF) as proxy:
        yield proxy
        assert not [line for line in proxy.output.read_text().splitlines() if "internal_error" in line]


@pytest.fixture(scope="session")
def postgres():
    from tests.support.postgres import Postgres, postgres_programs  # the Windows checks run without psycopg

    if not postgres_programs():
        missing("postgresql")
    with Postgres() as server:
        server.shared = server.new_database()
        yield server


@pytest.fixture
def database(postgres):
    """The URL of an empty one."""
    return postgres.new_database()


@pytest.fixture(params=["sqlite", "postgresql"])
def on_either(request, start):
    """Starts a proxy with this policy, on each engine."""
    server = {"database": request.getfixturevalue("database"), "outbox_key": "k"} if request.param != "sqlite" else {}
    return lambda **policy: start(server=server, hosts={HOST: policy})


@pytest.fixture(params=["sqlite", "postgresql"])
def both_engines(request):
    """For the stores that tests and simulations run in their own process."""
    engine.url = request.getfixturevalue("postgres").shared if request.param == "postgresql" else None
    yield request.param
    engine.url = None


@pytest.fixture
def pki(tmp_path):
    """The CA behind the tests' HTTPS APIs."""
    ca, file = trustme.CA(), tmp_path / "api-ca.pem"
    ca.cert_pem.write_to_path(file)

    def server(name="localhost", **options):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        ca.issue_cert(name, **options).configure_cert(context)
        return context

    return SimpleNamespace(ca=ca, file=str(file), server=server, trusted={"tls": {"ca": str(file)}})
