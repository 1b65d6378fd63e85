"""Whether a reply holds an error, whatever its status says."""

import json
import re
import zlib

from proxy.config.selectors import LARGEST_BODY, UNREADABLE, Content, has_element
from proxy.message import Reply

_HTML_PAGE = re.compile(rb"<!doctype html|<html[\s>]", re.I)
_HTML_FRAGMENT = re.compile(rb"<(?:head|body|title|h[1-6]|p|br|b|div|pre|font|center|script|meta)[\s/>]", re.I)
_NO_ERROR = ("", "0", "false", "null", "[]", "{}")
_SIGN_OF_AN_ERROR = re.compile(
    r'"(?:ok|success)"\s*:\s*"?(?:false|0)\b'
    r'|"errors?"\s*:\s*+(?!""|"?(?:0|false|null)\b|\[\s*\]|\{\s*\})'
    r"|Body[^<>]{0,999}>\s*<(?:[\w.-]{1,99}:)?Fault[\s>]",
    re.I,
)


def holds_an_error(reply: Reply, expects_data: bool) -> bool:
    """`expects_data` says that the call was JSON or XML, to which a web page is no answer."""
    if (body := _plain_start(reply)) is None:
        return True  # nobody can tell, and success needs proof
    if expects_data and _is_page(reply, body):
        return True
    try:
        if body.startswith((b"{", b"[")):
            document = json.loads(body)
            return any(map(_is_json_error, document if isinstance(document, list) else [document]))
        return has_element("Envelope/Body/Fault", body)
    except UNREADABLE:  # it is too long, wrapped, in another charset or not quite well formed
        return _SIGN_OF_AN_ERROR.search(body.decode(json.detect_encoding(body), "replace")) is not None


def is_web_page(reply: Reply) -> bool:
    return _is_page(reply, _plain_start(reply) or b"")


def _is_page(reply: Reply, body: bytes | bytearray) -> bool:
    """Not by its label alone, since old servers label everything as HTML."""
    is_labelled_html = reply.headers.get("Content-Type", "").lower().startswith("text/html")
    if not (body or reply.whole):
        return is_labelled_html
    looks_like_one = _HTML_PAGE.search(body, 0, 1000) or (is_labelled_html and _HTML_FRAGMENT.match(body))
    return bool(looks_like_one) and not body.startswith((b"{", b"[", b'"'))


def _plain_start(reply: Reply) -> bytes | bytearray | None:
    """None if it cannot be unpacked."""
    body = reply.body[:LARGEST_BODY]
    try:
        if body and reply.headers.get("Content-Encoding", "").lower() in ("gzip", "x-gzip"):
            body = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, LARGEST_BODY)
        elif body:
            body = Content("", reply.headers, body).plain_body()
    except UNREADABLE:
        return None
    return body.lstrip(b"\xef\xbb\xbf \t\r\n")


def _is_json_error(document: object) -> bool:
    for name, value in document.items() if isinstance(document, dict) else ():
        if name.lower() in ("ok", "success") and str(value).lower() in ("false", "0"):
            return True
        if name.lower() in ("error", "errors") and value and str(value).strip().lower() not in _NO_ERROR:
            return True
    return False
