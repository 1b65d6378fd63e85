"""Sends a message to one URL. That URL is a secret, so no error names more of it than its place in the list."""

import asyncio
import logging
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING

import orjson

from proxy import addresses
from proxy.config.rules import Config
from proxy.failure import Failure, StartError
from proxy.notify.message import Message
from proxy.pipeline.posting import post
from proxy.upstream.connector import Connect

if TYPE_CHECKING:
    from apprise import Apprise

_APPRISE_WITHIN = 30.0


def check_receivers(urls: Sequence[str]) -> None:
    """Raises StartError for one that could never be sent to."""
    for number, url in enumerate(urls):
        if not _is_a_webhook(url) and not _apprise_for(url):
            raise StartError(f"{name_of(number, url)}: Apprise cannot read this URL; see its page on that service")


def name_of(number: int, url: str) -> str:
    return f"server.notify[{number}] ({url.partition(':')[0]})"


async def send(connect: Connect, config: Config, url: str, message: Message) -> str | None:
    """Returns why it failed, if it did."""
    if not _is_a_webhook(url):
        return await _send_by_apprise(url, message)
    body = orjson.dumps({"text": message.text, "items": message.items})
    try:
        status = await post(connect, config, addresses.url(url), {"Content-Type": "application/json"}, body)
    except Failure as failure:
        return failure.code
    return None if 200 <= status < 300 else f"it answered {status}"


def _is_a_webhook(url: str) -> bool:
    return url.partition(":")[0].lower() in ("http", "https")


def _apprise_for(url: str) -> "Apprise":
    try:
        from apprise import Apprise
    except ImportError:
        advice = "install Outrigger with its [notify] extra"
        raise StartError(f"server.notify needs Apprise for any URL but http and https: {advice}") from None
    logging.getLogger("apprise").disabled = True  # it would log parts of the URL
    receiver = Apprise()
    receiver.add([url])
    return receiver


async def _send_by_apprise(url: str, message: Message) -> str | None:
    """On a thread that nothing waits for at the exit, since a receiver may hang."""
    was_sent: Future[bool] = Future()
    was_sent.set_running_or_notify_cancel()

    def notify() -> None:
        try:
            was_sent.set_result(bool(_apprise_for(url).notify(message.body, message.subject, body_format="text")))
        except Exception:  # its message might hold the URL
            was_sent.set_result(False)

    threading.Thread(target=notify, name="notify", daemon=True).start()
    done, _ = await asyncio.wait([asyncio.wrap_future(was_sent)], timeout=_APPRISE_WITHIN)
    return None if done and was_sent.result() else "Apprise could not deliver it; check its address and its login"
