"""Reads the manual, so that tests can hold it to the product."""

import json
import re
import shlex
from dataclasses import MISSING

import yaml

from proxy.config.schema import default_of, settings_of
from proxy.config.validation import block_model
from tests.support.programs import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
_FENCED = re.compile(r"^ *```(.*?)\n(.*?)^ *```$", re.M | re.S)


def fenced(page):
    """Each block's language and text."""
    return _FENCED.findall(page.read_text())


def code_blocks(page, language):
    return [text for tag, text in fenced(page) if tag == language]


def recipe(page, heading):
    """The first file beneath that heading."""
    section = (ROOT / page).read_text().partition(f"# {heading}\n")[2]
    return yaml.safe_load(_FENCED.search(section)[2])


def code_spans(page):
    return [span.replace("\n", " ") for span in re.findall(r"`([^`]+)`", _FENCED.sub("", page.read_text()))]


def commands(page, program):
    """What follows this program's name, in shell blocks and in inline code."""
    shell = [line for tag, text in fenced(page) if tag in ("sh", "powershell") for line in text.splitlines()]
    call = rf"(?:^|\$\(|[|&] |\\){program} ([^|>&#)]*)"
    return [shlex.split(words) for line in (*shell, *code_spans(page)) for words in re.findall(call, line)]


def reference(model):
    """The table of a model's settings, as docs/configuration.md has it."""
    rows = ["| Setting | Default | Meaning |", "|---|---|---|"]
    for name, field, description in settings_of(model):
        default = default_of(field)
        if default is MISSING and block_model(field.type):
            continue  # a block that is always on says no more than its own settings do
        if default is MISSING:
            shown = "required"
        else:
            shown = f"`{json.dumps(default)}`".replace('"', "") if default or isinstance(default, bool) else ""
        rows.append(f"| `{name}` | {shown} | {description} |")
    return "\n".join(rows) + "\n\n"


def recipes():
    """The policy of each host in the guide, less the key that it adds."""
    files = [yaml.safe_load(block.replace("${", "{")) for block in code_blocks(ROOT / "docs/guide.md", "yaml")]
    policies = [policy for file in files for policy in file["hosts"].values()]
    return [{name: value for name, value in policy.items() if name != "headers"} for policy in policies]
