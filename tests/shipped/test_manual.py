"""The manual, the recipes and the schema stay in step with the product."""

import json
import re
import shlex

import jsonschema
import pytest
import yaml

from proxy.cli import build_parser
from proxy.config.load import compile_config
from proxy.config.models import Client, Policy, RouteMatch, Server
from proxy.config.schema import json_schema
from proxy.failure import KINDS
from tests.support.manual import PAGES, code_blocks, reference
from tests.support.programs import ROOT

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
OPERATIONS = ROOT / "docs/operations.md"
SOURCE = "".join(path.read_text() for path in ROOT.glob("proxy/**/*.py"))


@pytest.mark.parametrize("name", sorted(FILES))
def test_file_passes_check_and_the_schema(name, monkeypatch, pki, tmp_path):
    for variable in re.findall(r"\$\{(\w+)\}", FILES[name]):
        monkeypatch.setenv(variable, URLS.get(variable, "value"))
    pki.ca.issue_cert("a.test").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "any.pem")
    assert not compile_config(re.sub(r"[\w/.-]+\.(?:pem|key)\b", str(pem), FILES[name]).encode()).blank
    jsonschema.validate(yaml.safe_load(FILES[name]), json_schema())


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
        jsonschema.validate(yaml.safe_load(text), json_schema())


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    text = page.read_text()
    for line in re.findall(r"(?:^|\$\(|\| )outrigger ([^|>#)\n]*)", "".join(code_blocks(page, "sh")), re.M):
        assert build_parser().parse_args(shlex.split(line)).command
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M) if anchor else []
        assert linked.exists() and (
            not anchor or anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
        )
