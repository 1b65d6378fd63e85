"""The words of a notification. Clients and APIs wrote parts of it, so nothing in it may act as markup."""

import re
import socket
from collections.abc import Iterator
from typing import Any, NamedTuple

from proxy.admin.attention import things_need_attention
from proxy.notify.notices import Due
from proxy.observe import mask
from proxy.observe.console import plain

_ITEMS_SHOWN = 10
_WRITES_SHOWN = 5
_LONGEST_LINE = 400
# Chats ping by <!channel>, <@user> and @here, and hide a link behind [text](url). These only look alike.
# An @ after a letter or a digit is an address's, and stays.
_MARKUP = re.compile(r"[<>]|(?<![^\W_])@|\](?=\()")
_LOOK_ALIKES = {"<": "\u2039", ">": "\u203a", "@": "\uff20", "]": "\uff3d"}


class Message(NamedTuple):
    subject: str  # none of it comes from a call
    body: str
    items: list[dict[str, Any]]

    @property
    def text(self) -> str:
        """For a receiver that has no place for a subject."""
        return f"{self.subject}\n\n{self.body}"


def message_of(due: Due) -> Message:
    items = [_item(alert.item) for alert in due.news.values()]
    items += [{"kind": "over", "title": _as_text(one.title), "host": one.host} for one in due.over.values()]
    subject = _subject(things_need_attention(len(due.news)) if due.news else "trouble is over")
    paragraphs = ["\n".join(_lines_of(item)) for item in items[:_ITEMS_SHOWN]]
    if more := len(items[_ITEMS_SHOWN:]):
        paragraphs.append(f"And {more:,} more. `outrigger status` has them all.")
    return Message(subject, "\n\n".join(paragraphs), items[:_ITEMS_SHOWN])


def trial_message() -> Message:
    return Message(_subject("a test"), "Messages about what needs a person will arrive here.", [])


def _subject(news: str) -> str:
    return f"Outrigger on {socket.gethostname()}: {news}"


def _item(item: dict[str, Any]) -> dict[str, Any]:
    writes = [
        {name: write[name] and _as_text(write[name]) for name in ("id", "state", "method", "host", "path", "reference")}
        for write in sorted(item.get("writes", ()), key=lambda one: one["state"] != "unknown")[:_WRITES_SHOWN]
    ]
    commands = item["commands"]
    if len(item.get("writes", ())) == 1:
        commands = [*commands, *item["writes"][0]["commands"]]
    return {
        "kind": item["kind"],
        "title": _as_text(item["title"]),
        "host": item.get("host"),
        "since": item["since"],
        "cause": _as_text(mask.text(item["cause"])),
        "advice": item["advice"],
        "writes": writes,
        "commands": commands,
    }


def _lines_of(item: dict[str, Any]) -> Iterator[str]:
    if item["kind"] == "over":
        yield f"Over: {item['title']}"
        return
    yield item["title"] + (f", since {item['since'][:19].replace('T', ' ')} UTC" if item["since"] else "")
    yield f"{item['cause']} {item['advice']}".rstrip()
    for write in item["writes"]:
        reference = f", reference {write['reference']}" if write["reference"] else ""
        yield f"- {write['id']} is {write['state']}: {write['method']} {write['host']}{write['path']}{reference}"
    yield from (f"{offer['purpose']}: {offer['command']}" for offer in item["commands"])


def _as_text(value: str) -> str:
    return _MARKUP.sub(lambda found: _LOOK_ALIKES[found[0]], plain(value)[:_LONGEST_LINE])
