"""The manual, the recipes and the schema stay in step with the product."""

import argparse
import base64
import json
import re
import subprocess
import tomllib

import jsonschema
import pytest
import redis
import yaml

from proxy.cli import build_parser
from proxy.config.load import compile_config
from proxy.config.models import Client, Policy, RouteMatch, Server
from proxy.config.schema import json_schema, settings_of
from proxy.failure import KINDS, StartError
from tests.support.manual import PAGES, code_blocks, code_spans, commands, fenced, reference
from tests.support.peers import answer, close, get, post
from tests.support.programs import HOST, ROOT, Redis, wait_for
from tests.support.schema import validate

FILES = {
    str(path.relative_to(ROOT)): path.read_text()
    for path in (*ROOT.glob("config/*.yaml"), ROOT / "deploy/compose/outrigger.yaml")
}
FILES |= {
    f"deploy/{path.name}": next(yaml.safe_load_all(path.read_text()))["data"]["outrigger.yaml"]
    for path in ROOT.glob("deploy/kubernetes*.yaml")
}
URLS = {"DATABASE_URL": "postgresql://db.test/a", "REDIS_URL": "redis://redis.test"}
FILES |= {f"{page.name} block {n}": text for page in PAGES for n, text in enumerate(code_blocks(page, "yaml"))}
SECRET_FILE = r"\$\{file:.*?(\w+)\}"
OPERATIONS = ROOT / "docs/operations.md"
SOURCE = "".join(path.read_text() for path in ROOT.glob("proxy/**/*.py"))
ORDER = b'{"order_no": "order-4711"}'

# A new block of another kind needs a test, and then its place here.
OTHER_BLOCKS = {
    "architecture.md": ["text"],  # a diagram
    "clients.md": ["text"],  # tests/clients/test_table.py runs Java with it
    "https.md": ["nft"],  # tests/ingress/test_guards.py loads it
    "operations.md": ["json"],
    "outbox.md": ["http"],
    "sharing.md": ["redis"],
}
PARSER = build_parser()
(SUBCOMMANDS,) = (action.choices for action in PARSER._actions if isinstance(action, argparse._SubParsersAction))
OPTIONS_OF_OTHERS = {"--require", "--ssl-no-revoke", "--ssl-revoke-best-effort"}
MODELS = {"server": Server, "policy": Policy, "route": RouteMatch, "client": Client}
SETTINGS = ["server", *(f"{section}.{name}" for section, model in MODELS.items() for name, _, _ in settings_of(model))]
BLOCKS = {block for path in SETTINGS for block in path.split(".")[:-1]} - {"policy", "route", "client"}
FILE_ENDINGS = (".db", ".key", ".pem", ".py")
NEEDED_BESIDE = {
    "oauth2": {"token_url": "https://a.test/token", "client_id": "a", "client_secret": "a"},
    "rate_limit": {"rate": "1/s"},
}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.mark.parametrize("name", sorted(FILES))
def test_file_passes_check_and_the_schema(name, monkeypatch, pki, tmp_path):
    for variable in re.findall(r"\$\{(\w+)\}", FILES[name]):
        monkeypatch.setenv(variable, URLS.get(variable, "value"))
    pki.ca.issue_cert("a.test").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "any.pem")
    for secret in re.findall(SECRET_FILE, FILES[name]):
        (tmp_path / secret).write_text(URLS.get(secret, "postgresql://db.test/a"))  # which does for any other secret
    text = re.sub(SECRET_FILE, rf"${{file:{tmp_path}/\1}}", FILES[name])
    assert not compile_config(re.sub(r"[\w/.-]+\.(?:pem|key|json)\b", str(pem), text).encode()).blank
    validate(yaml.safe_load(FILES[name]))


@pytest.mark.parametrize(
    "text",
    [
        "hosts: {a: {rate_limt: 1/s}}",
        "defaults: {priority: top}",
        "server: {log: {level: 3}}",
        "hosts: {a: {routes: [{name: a}]}}",
    ],
)
def test_schema_catches_mistakes(text):
    with pytest.raises(jsonschema.ValidationError):
        validate(yaml.safe_load(text))


def test_shipped_schema_is_current():
    assert json.loads((ROOT / "config/outrigger.schema.json").read_text()) == json_schema()


@pytest.mark.parametrize("model", [Server, Policy, RouteMatch, Client])
def test_reference_lists_every_setting_as_the_models_have_it(model):
    assert reference(model) in (ROOT / "docs/configuration.md").read_text() + "\n", reference(model)


def test_every_code_event_and_metric_is_documented(start):
    events = set(re.findall(r'\blog\.(?:debug|info|warning|error|exception)\(\s*"(\w+)"', SOURCE))
    metrics = set(re.findall(r"# TYPE outrigger_(\w+)", start().admin("/metrics")[1]))
    assert len(events) > 12 and len(metrics) > 12
    assert [word for word in (*KINDS, *events, *metrics) if f"`{word}`" not in OPERATIONS.read_text()] == []


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]


@each_page
def test_each_block_is_of_a_kind_that_a_test_reads(page):
    tags = [tag for tag, _ in fenced(page)]
    assert 2 * len(tags) == page.read_text().count("```")
    assert [tag for tag in tags if tag not in ("yaml", "sh", "powershell")] == OTHER_BLOCKS.get(page.name, [])


@each_page
def test_shell_blocks_are_valid(page):
    subprocess.run(["sh", "-n"], input="".join(code_blocks(page, "sh")), text=True, check=True)


@each_page
def test_outrigger_commands_parse(page):
    spans = [span.split() for span in code_spans(page)]
    without_the_name = [words for words in spans if words[0] in SUBCOMMANDS and words[1:]]
    for words in (*commands(page, "outrigger"), *without_the_name):
        if len(words) == 1 or (len(words) == 2 and words[1].startswith("--")):  # in passing, so without its values
            assert set(words[1:]) <= set(SUBCOMMANDS[words[0]]._option_string_actions)
        else:
            assert PARSER.parse_args(words).command


@each_page
def test_options_named_alone_exist(page):
    ours = {option for one in SUBCOMMANDS.values() for option in one._option_string_actions}
    spans = [span for span in code_spans(page) if re.match(r"(?:(?:resolve|retry|drop|drain) )?--\w", span)]
    assert {option for span in spans for option in re.findall(r"--[\w-]+", span)} - ours <= OPTIONS_OF_OTHERS


@each_page
def test_make_targets_benchmarks_and_extras_exist(page):
    makefile, benchmarks = (ROOT / "Makefile").read_text(), (ROOT / "bench/__main__.py").read_text()
    for target, *variables in commands(page, "make"):
        recipe = re.search(rf"^{target}:.*\n(?:\t.*\n)+", makefile, re.M)
        assert recipe, target
        for name, _, value in (variable.partition("=") for variable in variables):
            assert f"$({name})" in recipe[0]
            assert target != "bench" or all(f".{one},\n" in benchmarks for one in value.split())
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(re.findall(r"pip install '\.\[(\w+)\]'", page.read_text())) <= set(extras)


@each_page
def test_settings_in_inline_code_pass_check(page, monkeypatch):
    monkeypatch.setenv("REFRESH_TOKEN", "value")
    for span in code_spans(page):
        name, _, value = span.replace("…", "a.test").partition(": ")
        if value and re.fullmatch(r"[a-z][a-z_\d.]*", name):
            assert any(passes_check(path, yaml.safe_load(value)) for path in settings_named(name)), span
        elif re.fullmatch(r"\w+(\.\w+)+", name) and name.split(".")[0] in BLOCKS and not name.endswith(FILE_ENDINGS):
            assert settings_named(name), span


def settings_named(name):
    return [path for path in SETTINGS if f".{path}".endswith(f".{name}")]


def passes_check(path, value):
    """In a file that has what the setting needs beside it."""
    section, *keys = path.split(".")
    if section == "policy" and keys[0] == "replies" and keys[1:]:
        keys, value = ["replies"], [{"status": 429, "means": "throttled", keys[1]: value}]
    for key in reversed(keys):
        value = {key: NEEDED_BESIDE.get(key, {}) | value if isinstance(value, dict) else value}
    file = {
        "server": {"server": value},
        "client": {"clients": {"a": {"password": "a"} | value}},
        "policy": {"hosts": {"a.test": value}},
        "route": {"hosts": {"a.test": {"routes": [{"match": "/"} | value]}}},
    }[section]
    try:
        return not compile_config(yaml.safe_dump(file).encode()).blank
    except StartError:
        return False


@pytest.fixture
def from_the_guide(start):
    """Starts a proxy on a section's YAML, with its hosts led to a local API."""

    def run(heading, server, **env):
        section = (ROOT / "docs/guide.md").read_text().partition(f"## {heading}\n")[2]
        file = yaml.safe_load(re.search(r"```yaml\n(.*?)```", section, re.S)[1])
        file.pop("server", None)
        for policy in file["hosts"].values():
            policy["upstream"] = server.url
        return start(env=env, **file)

    return run


def test_guide_survives_an_outage_with_the_answer_that_the_manual_shows(from_the_guide, api):
    server = api(503)
    proxy = from_the_guide("Survive an outage", server)
    accepted = post(proxy, "http://erp.example.com/orders", body=ORDER)
    server.answers = [201]
    wait_for(lambda: get(proxy, "http://erp.example.com" + accepted.headers["Location"]).status == 201, 60)

    job = json.loads(accepted.body)["job"]
    (shown,) = code_blocks(ROOT / "docs/outbox.md", "http")
    head, _, body = shown.replace("9c1f04e2…", job["id"]).partition("\n\n")
    status_line, *fields = head.splitlines()
    assert status_line == f"HTTP/1.1 {accepted.status} {accepted.reason}"
    assert set(fields) <= {f"{name}: {value}" for name, value in accepted.headers.items()}
    assert json.loads(body)["job"].keys() == job.keys()


def test_guide_duplicates_no_order_and_gives_the_error_that_the_manual_shows(from_the_guide, api):
    server = api(close, 201)
    proxy = from_the_guide("Never duplicate an order", server)
    first, resend = (post(proxy, "http://erp.example.com/orders", body=ORDER) for _ in range(2))
    assert (first.code_word, resend.code_word, len(server.calls)) == ("outcome_unknown", "outcome_unknown", 1)

    (shown,) = code_blocks(OPERATIONS, "json")
    assert json.loads(shown)["error"].keys() == first.error.keys()
    (resolve,) = [words for words in commands(ROOT / "docs/guide.md", "outrigger") if "resolve" in words]
    assert proxy.run("journal", *resolve[3:]).returncode == 0


def test_guide_stops_an_llm_batch_when_its_budget_is_spent(from_the_guide, api):
    usage = json.dumps({"usage": {"total_tokens": 6_000_000}}).encode()
    server = api(429, answer(200, usage, {"Content-Type": "application/json"}))
    proxy = from_the_guide("Run an LLM batch on a budget", server)
    prompts = [json.dumps({"model": f"model-{n}"}).encode() for n in range(5)]
    replies = [post(proxy, "http://api.openai.com/v1/chat/completions", body=prompt) for prompt in prompts]
    assert [reply.status for reply in replies] == [200, 200, 200, 429, 429]
    assert (replies[-1].code_word, len(server.calls)) == ("rate_limited", 4)


def test_guide_retries_a_soap_read_and_resends_an_order_only_after_a_client_fault(from_the_guide, api):
    def envelope(body):
        return f'<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body>{body}</s:Body></s:Envelope>'

    def fault(code):
        return answer(500, envelope(f"<s:Fault><faultcode>s:{code}</faultcode></s:Fault>").encode())

    def ask(operation):
        headers = {"Content-Type": "text/xml", "SOAPAction": f'"urn:erp#{operation}"'}
        body = envelope(f"<{operation}><OrderNo>17</OrderNo></{operation}>")
        return post(proxy, "http://erp.example.com/soap", headers, body.encode())

    server = api(fault("Server"), 200, fault("Client"), fault("Server"))
    proxy = from_the_guide("Call a SOAP service", server)
    assert ask("GetStock").status == 200
    refused, failed, resend = (ask("CreateOrder") for _ in range(3))
    assert (refused.status, failed.status, resend.code_word) == (500, 500, "outcome_unknown")
    assert len(server.calls) == 4


def test_guide_shares_a_key_among_named_clients(from_the_guide, api):
    server = api()
    proxy = from_the_guide("Share one key among programs", server, API_KEY="key", SHOP_PASSWORD="secret")
    login = {"Proxy-Authorization": f"Basic {base64.b64encode(b'shop:secret').decode()}"}
    statuses = [get(proxy, "http://api.example.com/items", headers).status for headers in (login, login, {})]
    assert statuses == [200, 200, 407]
    assert [call.headers["x-api-key"] for call in server.calls] == ["key", "key"]


@pytest.mark.needs("redis-server")
def test_redis_user_has_the_rights_that_the_proxy_needs(keep, start, api):
    server, (command,) = keep(Redis()), code_blocks(ROOT / "docs/sharing.md", "redis")
    admin = keep(redis.Redis(HOST, server.port))
    admin.execute_command(*command.split())
    url = server.url.replace("//", "//outrigger:PASSWORD@")
    proxy = start(server={"redis": url}, hosts={HOST: {"rate_limit": "10/s"}})
    url = api().url

    def call_is_counted_in_redis():
        """The key soon expires, and a call that Redis answers too late is counted in the process."""
        assert get(proxy, url).status == 200
        return admin.keys("outrigger:1:rate*")

    wait_for(call_is_counted_in_redis, 30)
    wait_for(admin.pubsub_channels, 30)
    assert admin.acl_log() == []
