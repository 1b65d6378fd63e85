"""Reads the manual, so that tests can hold it to the product."""

import json
import re
from dataclasses import MISSING

from proxy.config.schema import default_of, settings_of
from proxy.config.validation import block_model
from tests.support.programs import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def reference(model):
    """The table of a model's settings, as docs/configuration.md has it."""
    rows = ["| Setting | Default | Meaning |", "|---|---|---|"]
    for name, field, description in settings_of(model):
        if (default := default_of(field)) is MISSING:
            shown = "" if block_model(field.type) else "required"
        else:
            shown = f"`{json.dumps(default)}`".replace('"', "") if default or isinstance(default, bool) else "none"
        rows.append(f"| `{name}` | {shown} | {description} |")
    return "\n".join(rows) + "\n\n"
