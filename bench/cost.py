"""CPU, latency and throughput beside other proxies. The proxy has one core; its client and nginx share another."""

import os
import re
import socket
import ssl
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median, quantiles

from bench.output import table
from bench.rivals import GIB, Envoy, Mitmproxy, Nginx
from tests.support.peers import Client
from tests.support.programs import HOST, Outrigger, Squid, environment, find

ROUNDS, SECONDS = 5, 3
VARIED = (
    'wrk.headers["Authorization"] = "Bearer 0123456789abcdef"; wrk.headers["User-Agent"] = "bench"; '
    'wrk.headers["Accept"] = "*/*"; n = 0; '
    'function request() n = n + 1; wrk.headers["X-Request-Id"] = n; return wrk.format(nil, wrk.path .. n) end'
)
ONE_CALL_EACH = f'wrk.headers["Connection"] = "close"; {VARIED}'
USUAL_CURVES = {"OPENSSL_CONF": ""}  # a system's file may prefer a slow curve, and Envoy ignores that file
OUR_CORE, PROXY_CORE = sorted(os.sched_getaffinity(0))[:2]


@contextmanager
def running(proxies, upstream=None):
    everywhere = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {OUR_CORE})
    try:
        with ExitStack() as stack:
            api = stack.enter_context(upstream or Nginx())
            made = proxies(api)
            for proxy in made.values():
                proxy.prefix = ["taskset", "-c", str(PROXY_CORE)]
                stack.enter_context(proxy)
            yield api, made
    finally:
        os.sched_setaffinity(0, everywhere)


def everyone(api):
    others = {"Envoy": ("envoy", Envoy), "mitmproxy": ("mitmdump", Mitmproxy)}
    return {"Outrigger": Outrigger(), "Squid": Squid()} | {
        name: make() for name, (word, make) in others.items() if find(word)
    }


def in_turns(measures, count=ROUNDS):
    """The median of each, over rounds in which all take turns, so that the machine's drift hits all alike."""
    rounds = [{name: measure() for name, measure in measures.items()} for _ in range(count)]
    return {name: median(results[name] for results in rounds) for name in measures}


def cpu_per_request(proxy, api, lua="", path="/items/7", scheme="http", clients=32, seconds=SECONDS):
    target = f"http://{HOST}:{api.port}{path}" if scheme == "http" else path
    host = f"{HOST}:{api.port}" if scheme == "http" else "localhost"
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        print(f'wrk.path = "{target}"; wrk.headers["Host"] = "{host}"; {lua}', file=script, flush=True)
        before, url = proxy.cpu_seconds(), f"{scheme}://{HOST if scheme == 'http' else host}:{proxy.port}"
        words = ["wrk", "-t1", f"-c{clients}", f"-d{seconds}s", "-s", script.name, url]
        said = subprocess.check_output(words, text=True, env=environment(**USUAL_CURVES))
    assert "Non-2xx" not in said, said
    return (proxy.cpu_seconds() - before) / int(re.search(r"(\d+) requests in", said)[1]) * 1e6


def cpu():
    """CPU for each request"""
    kinds = {
        "GET, keep-alive": VARIED,
        "Keyless POST, keep-alive": f'wrk.method = "POST"; wrk.body = string.rep("x", 200); {VARIED}',
        "GET, a new connection each": ONE_CALL_EACH,
    }
    with running(everyone) as (api, proxies):
        rows, rivals = [], [name for name in ("Squid", "Envoy") if name in proxies]
        for kind, lua in kinds.items():
            costs = in_turns(
                {name: lambda p=proxy, lua=lua: cpu_per_request(p, api, lua) for name, proxy in proxies.items()}
            )
            ratios = (f"{costs['Outrigger'] / costs[rival]:.2f}" for rival in rivals)
            rows.append([kind, *(f"{cost:.1f}" for cost in costs.values()), *ratios])
        memory = (f"{proxy.memory() / 1e6:.0f}" for proxy in proxies.values())
        rows.append(["Memory afterwards, MB", *memory, *[""] * len(rivals)])
        table("CPU for each request, µs", ["", *proxies, *(f"Outrigger ÷ {rival}" for rival in rivals)], rows)


def intercepted():
    """CPU for each request with TLS on both sides"""

    def with_tls(api):
        policy = {"upstream": f"https://localhost:{api.tls_port}", "tls": {"ca": str(api.ca)}}
        ours = Outrigger(USUAL_CURVES, hosts={"localhost": policy})
        others = {"Envoy": ("envoy", Envoy), "mitmproxy": ("mitmdump", Mitmproxy)}
        return {"Outrigger": ours} | {name: make(api) for name, (word, make) in others.items() if find(word)}

    with running(with_tls) as (api, proxies):
        kinds = {
            "Keep-alive": partial(cpu_per_request, api=api, lua=VARIED, scheme="https"),
            "A new connection each, resumed": partial(cpu_per_request, api=api, lua=ONE_CALL_EACH, scheme="https"),
            "The same, not resumed": _cpu_per_full_handshake,
        }
        for proxy in proxies.values():  # the first makes the certificates
            _cpu_per_full_handshake(proxy)
        rows, rivals = [], ["Envoy"] * ("Envoy" in proxies)
        for kind, measure in kinds.items():
            costs = in_turns({name: partial(measure, proxy) for name, proxy in proxies.items()})
            ratios = (f"{costs['Outrigger'] / costs[rival]:.2f}" for rival in rivals)
            rows.append([kind, *(f"{cost:.1f}" for cost in costs.values()), *ratios])
    table("CPU for each intercepted request, µs", ["", *proxies, *(f"Outrigger ÷ {one}" for one in rivals)], rows)


def _cpu_per_full_handshake(proxy, clients=8):
    """wrk always resumes its sessions."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_ecdh_curve("X25519")
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    before, until = proxy.cpu_seconds(), time.monotonic() + SECONDS

    def keep_calling(_):
        calls = 0
        while time.monotonic() < until:
            with Client(proxy.port).secure(context, "localhost") as client:
                assert client.call("GET", "https://localhost/items/7", {"Connection": "close"}).status == 200
            calls += 1
        return calls

    with ThreadPoolExecutor(clients) as pool:
        calls = sum(pool.map(keep_calling, range(clients)))
    return (proxy.cpu_seconds() - before) / calls * 1e6


def large_file():
    """CPU with 1,000 routes, and 1,000 hosts with profiles and rules"""

    def with_size(size):
        rule = {"status": 400, "when": {"json": "error", "is": "busy"}, "means": "throttled"}
        policy = {"api": "github", "replies": [rule]}
        routes = [{"match": f"GET /things{n}/*", "timeouts": {"attempt": "5s"}} for n in range(size - 1)]
        hosts = {f"api{n}.example.com": policy | {"rate_limit": "10/s"} for n in range(size - 1)}
        return Outrigger(hosts=hosts | {HOST: {"replies": [rule], "routes": [*routes, {"match": "GET /items/*"}]}})

    with running(lambda api: {size: with_size(size) for size in (1, 1000)}) as (api, proxies):
        costs = in_turns({size: lambda p=proxy: cpu_per_request(p, api, VARIED) for size, proxy in proxies.items()})
    row = [f"{costs[1]:.1f}", f"{costs[1000]:.1f}", f"{costs[1000] / costs[1]:.2f}"]
    table("CPU for each request, µs", ["One host and route", "1,000 of each", "Ratio"], [row])


def _round_trips(port, api):
    target = "/items/7" if port == api.port else f"http://{HOST}:{api.port}/items/7"
    request, times = f"GET {target} HTTP/1.1\r\nHost: {HOST}:{api.port}\r\n\r\n".encode(), []
    with socket.create_connection((HOST, port)) as connection:
        start = time.perf_counter()
        for n in range(1000 * SECONDS):
            time.sleep(max(start + n / 1000 - time.perf_counter(), 0))
            began, reply = time.perf_counter(), b""
            connection.sendall(request)
            while not reply.endswith(b"x" * 1024):
                reply += connection.recv(65536)
            times.append((time.perf_counter() - began) * 1e6)
    return times


def latency():
    """Latency added at 1,000 requests a second"""
    with running(everyone) as (api, proxies):
        ports = {"direct": api.port} | {name: proxy.port for name, proxy in proxies.items() if name != "mitmproxy"}
        times = {name: [] for name in ports}
        for _ in range(ROUNDS):
            for name, port in ports.items():
                times[name] += _round_trips(port, api)
    rows = []
    for label, n in (("Median", 49), ("p99", 98)):
        added = {
            name: quantiles(times[name], n=100)[n] - quantiles(times["direct"], n=100)[n] for name in list(ports)[1:]
        }
        rows.append(
            [label, *(f"{value:.0f}" for value in added.values()), f"{added['Outrigger'] / added['Squid']:.2f}"]
        )
    table("Latency added at 1,000 requests a second, µs", ["", *list(ports)[1:], "Outrigger ÷ Squid"], rows)


def throughput():
    """A 1 GiB download, plain and tunnelled"""

    def download(proxy, *options):
        began, url = time.perf_counter(), f"http://{HOST}:{api.port}/big"
        command = ["curl", "-sSf", "-o", os.devnull, "-x", f"{HOST}:{proxy.port}", *options, url]
        subprocess.run(command, check=True, env=environment())
        return GIB / (time.perf_counter() - began) / 1e6

    def peak(proxy):
        return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{proxy.process.pid}/status").read_text())[1]) * 1024

    with running(lambda api: {"Outrigger": Outrigger(), "Squid": Squid()}) as (api, proxies):
        rows, before = [], peak(proxies["Outrigger"])
        for kind, options in (("Download", ()), ("Tunnel", ("--proxytunnel",))):
            speeds = in_turns({name: lambda p=proxy, o=options: download(p, *o) for name, proxy in proxies.items()})
            growth = f"{(peak(proxies['Outrigger']) - before) / 1e6:.1f}"
            rows.append(
                [
                    kind,
                    *(f"{speed:.0f}" for speed in speeds.values()),
                    f"{speeds['Outrigger'] / speeds['Squid']:.2f}",
                    growth,
                ]
            )
    table("1 GiB, MB a second", ["", *proxies, "Outrigger ÷ Squid", "Growth of Outrigger's peak memory, MB"], rows)
