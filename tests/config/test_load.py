import pytest
from multidict import CIMultiDict

from proxy.config.load import ConfigError, compile_config, load, load_server
from proxy.config.selectors import Content
from proxy.config.values import Rate
from tests.support.simulation.stage import host_with

HOST = "hosts:\n  a.test:\n"


def compiled(text, **overrides):
    return compile_config(text.encode() if isinstance(text, str) else text, **overrides)


def problems(text, **overrides):
    with pytest.raises(ConfigError) as raised:
        compiled(text, **overrides)
    return [problem.removeprefix("configuration:") for problem in raised.value.problems]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_file_means_the_same_however_it_was_saved(encoding, newline):
    text = f"{HOST}    headers: {{set: {{X-Name: Jürgen}}}}  \n".replace("\n", newline)
    assert compiled(text.encode(encoding)).host("a.test", 80).rule.policy.headers.set == {"X-Name": "Jürgen"}


def test_yaml_guesses_nothing():
    policy = (
        compiled(f"{HOST}    headers: {{set: {{A: 1.10, B: no, C: 010, D: 2026-01-01}}}}")
        .host("a.test", 80)
        .rule.policy
    )
    assert list(policy.headers.set.values()) == ["1.10", "no", "010", "2026-01-01"]


@pytest.mark.parametrize(
    ("text", "start", "advice"),
    [
        (f"{HOST}    rate-limit: 1/s", "3: hosts.a.test.rate-limit", "`rate_limit`"),
        (f"{HOST}    attempts: 3", "3:", "under `retry`"),
        (f"{HOST}  rate_limit: 1/s", "3:", "indent it under its host"),
        (f"{HOST}    retry: {{}}\n    retry: {{}}", "4:", "line 3"),
        (f"{HOST}  A.test.:", "3:", "same host"),
        (f"{HOST}    retry:\n      statuses:\n        - 503\n        - 6xx", "6:", "a class such as 5xx"),
        (f"{HOST}    rate_limit: 5,000/day", "3:", "thousands separator"),
        (f"{HOST}    rate_limit: {{burst: 5}}", "3:", "`rate`"),
        (f"{HOST}    rate_limit: {{name: x}}", "3:", "no limit of this name"),
        (f"{HOST}    rate_limit:100/min", "2:", "space after the colon"),
        (f"{HOST}    headers: {{set: {{A: ${{KEY}}}}}}", "3:", "needs quotes"),
        (f"{HOST}    headers: {{set: {{Content-Length: 1}}}}", "3:", "writes this header itself"),
        (f'{HOST}    headers: {{set: {{A: "a\\r\\nB: b"}}}}', "3:", "one line"),
        (f"{HOST}    headers: {{set: {{Idempotency-Key: same}}}}", "3:", "would lose writes"),
        (f"{HOST}    retry: {{not_processed: 200}}", "3:", "duplicates writes"),
        (f"{HOST}    routes:\n      - match: /a/**/b", "4:", "last segment"),
        (f"{HOST}    tls: {{ca: nowhere.pem}}", "3:", "cannot read"),
        (f"{HOST}\t retry: false", "3:", "tab"),
        (f"{HOST}\xa0\xa0\xa0\xa0retry: false", "3:", "no-break"),
        (f"{HOST}    rate_limit:\xa01/s", "3:", "no-break"),
        (f"```yaml\n{HOST}```", "1:", "remove the"),
        ("hosts:\n  *.a.test:", "2:", "quotes"),
        ("hosts:\n  \u201ca.test\u201d:", "2:", "curly"),
        ("hosts:\n  \u2018https://a.test:8443\u2019:", "2:", "curly"),
        ("hosts:\n  a\u2013b.test:", "2:", "U+2013"),
        ("hosts:\n  a.test/v1:", "2:", "routes"),
        ("defaults:\n  idempotency: {generate: true}", "2:", "one API"),
        ("defaults:\n  upstream: http://a.test", "2:", "one API"),
        ("defaults:\n  headers: {default: {X-Api-Key: k}}", "2:", "one API"),
        ("hosts:\n---\nhosts:", "1:", "one YAML document"),
        ("# a\n# Jürgen\n".encode("cp1252"), "2:", "UTF-8"),
        ("a: " + "[" * 100_000, "1:", "nest"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_fault_names_its_line_and_its_mend(text, start, advice):
    (problem,) = problems(text)
    assert problem.startswith(start) and advice in problem


def test_aliases_cannot_expand_without_bound():
    levels = "".join(f"x-{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]\n" for n in range(12))
    assert "aliases expanded" in problems(f"x-0: &a0 x\n{levels}")[0]


def test_all_faults_are_reported_once_each():
    assert len(problems("defaults: {upstream: 'http://a'}\nhosts: {a.test: {retri: 3}}")) == 2
    found = problems("defaults:\n  priority: top\nhosts:\n  a.test: {retry: 3}\n  b.test: {upstream: b}\n")
    assert [problem[:2] for problem in found] == ["2:", "4:", "5:"]


@pytest.mark.parametrize(
    "line",
    [
        "upstream_proxy: socks5://ann:hunter2@x",
        "headers: {set: {Authorization Bearer hunter2}}",
        "timeouts: {wait: hunter2}",
        "oauth2: hunter2",
    ],
)
def test_no_message_shows_a_value(line):
    assert "hunter2" not in str(problems(f"{HOST}    {line}"))


def test_variables(monkeypatch):
    monkeypatch.setenv("KEY", "a: #b\n")
    monkeypatch.setenv("EMPTY", "")
    config = compiled(
        f"server:\n  redis: ${{EMPTY:-}}\n{HOST}    headers:\n      set:\n        A: ${{KEY}}\n        B: $${{KEY}} ${{EMPTY:-x}}"
    )
    assert (config.server.redis, config.host("a.test", 1).rule.policy.headers.set) == (
        None,
        {"A": "a: #b", "B": "${KEY} x"},
    )
    assert problems(f"{HOST}    rate_limit: ${{UNSET}}/s") == [
        "3: hosts.a.test.rate_limit: the variable UNSET is not set"
    ]


def test_credentials_beyond_loopback_need_allow_clients():
    text = f"{HOST}    headers: {{set: {{Authorization: x}}}}\n"
    assert "allow_clients" in problems(f"{text}server: {{listen: ':3128'}}")[0]
    assert (
        "allow_clients" in problems(f"{text}server: {{reverse: {{listen: '0.0.0.0:1', upstream: 'http://a.test'}}}}")[0]
    )
    assert compiled(f"{text}server: {{listen: ':3128', allow_clients: 10.0.0.0/8}}").server.listen == ("0.0.0.0", 3128)


def test_most_specific_host_wins():
    config = compiled('hosts: {"*.test": , "*.b.test": , "*.b.test:81": , a.b.test: , "a.b.test:82": }')
    asked = [("a.b.test", 82), ("a.b.test", 81), ("x.y.b.test", 81), ("x.b.test", 80), ("b.test", 80), ("test", 80)]
    assert [config.host(*one).key for one in asked] == [
        "a.b.test:82",
        "a.b.test",
        "*.b.test:81",
        "*.b.test",
        "*.test",
        None,
    ]


def test_inner_policy_overrides_key_by_key():
    host = host_with(
        retry={"attempts": 7, "methods": "get, post", "backoff": {"max": 3}},
        rate_limit="5/s",
        headers={"set": {"A": "1", "B": "2", "C": "3"}},
        routes=[
            {"match": "/a", "retry": {"backoff": {"base": 1}}, "headers": {"set": {"a": "9"}, "remove": "b"}},
            {"match": "/b", "retry": False, "rate_limit": {"concurrency": 1}},
        ],
    )
    first, second = host.route_rules
    assert (first.policy.retry.attempts, first.policy.retry.backoff.base, first.policy.retry.backoff.max) == (7, 1, 3)
    assert (first.policy.headers.set, first.route_limit) == ({"C": "3", "a": "9"}, None)
    assert (second.policy.retry.attempts, second.policy.retry.methods) == (1, {"GET", "POST"})
    assert (second.route_limit.rate, second.host_limit.rate) == ((), (Rate(5, 1),))


def test_block_that_was_off_comes_back_with_its_defaults():
    host = host_with(retry=False, routes={"match": "/a", "retry": {"attempts": 2}})
    assert host.route_rules[0].policy.retry.throttled_attempts == 10


def test_limit_takes_its_numbers_from_another_of_its_name():
    config = compiled("hosts: {a.test: {rate_limit: {name: x, rate: 2/s}}, b.test: {rate_limit: {name: x}}}")
    assert config.host("b.test", 80).rule.host_limit.rate == (Rate(2, 1),)


@pytest.mark.parametrize(
    ("call", "route"),
    [
        ("GET /orders/7", "GET /orders/*"),
        ("PUT /orders/7", "/orders/**"),
        ("GET /orders/7/lines", "/orders/**"),
        ("GET /orders", "/orders/**"),
        ("GET /ordersx", None),
        ("GET /caf%C3%A9/1", "/café/{id}"),
        ("GET /files/a.json", "/files/*.json"),
        ("GET /files/a.xml", None),
        ("POST /ws", "soap"),
    ],
)
def test_first_matching_route_wins(call, route):
    patterns = ["GET /orders/*", "/orders/**", "GET /orders/7", "/café/{id}", "/files/*.json"]
    soap = [
        {"match": "/ws", "when": {"SOAPAction": "*Create*"}},
        {"match": "post /ws", "name": "soap", "when": {"SOAPAction": "urn:Get*"}},
    ]
    found = host_with(routes=[*({"match": one} for one in patterns), *soap]).routes.find(
        *call.split(), Content("/", CIMultiDict(soapaction='"urn:GetOrder"'))
    )
    assert (found and found.route) == route


def test_paths_are_relative_to_the_file_and_the_journal_needs_no_secret(tmp_path):
    (file := tmp_path / "o.yaml").write_text(
        f"server: {{state_dir: state}}\n{HOST}    headers:\n      set:\n        A: ${{UNSET}}"
    )
    assert load_server(file).state_folder == tmp_path / "state"
    with pytest.raises(ConfigError, match="UNSET"):
        load(file)


OAUTH2 = HOST + "    oauth2: {token_url: 'https://a.test/token', %s}"


@pytest.mark.parametrize(
    "rest",
    [
        "client_secret: abc,qqq",
        "client_secret: abc, qqq ",
        "client_secret: abc,qqq,zzz:1",
        "client_secret: abc,qqq: zzz,zzz: 1",
        "client_secret:1zzz,qqq",
    ],
)
def test_comma_in_an_unquoted_secret_shows_no_part_of_it(rest):
    said = "\n".join(problems(OAUTH2 % f"client_id: me, {rest}"))
    assert "oauth2.client_secret" in said and "put it in quotes" in said
    assert not any(part in said for part in ("abc", "qqq", "zzz"))


@pytest.mark.parametrize(
    "text",
    [
        OAUTH2 % "client_secret: abc,client_id: me",
        OAUTH2 % "client_secret: 'abc,def', client_id: mü",
        "hosts: {a.test:80, https://b.test, c.test: null, d.test}",
        "# ü\n" + HOST + "    {https: intercept, routes: }",
    ],
)
def test_commas_between_pairs_are_no_fault(text):
    compiled(text)
