"""A full last page keeps its ETag when a next page appears, so a 304 would hide that page for good."""

import re
from collections.abc import Iterable

import orjson

from proxy.message import Data, Headers
from proxy.policy.unpacking import Unpacker

_PER_PAGE = re.compile(r"[?&]per_page=0*([1-9][0-9]{0,8})(?:&|$)")
_NEXT_PAGE = re.compile(r'rel="?(?:[^";,]* )?next\b', re.I)
_USUAL_MOST = 100  # GitHub and GitLab give no more, whatever is asked for
_LARGEST = 4 << 20


def last_page_size(target: str, reply_headers: Headers, default: int | None) -> int | None:
    """How many items would fill this reply. None if it cannot be the last page of a list."""
    has_next = _NEXT_PAGE.search(",".join(reply_headers.getall("Link", ())))
    if has_next or "json" not in reply_headers.get("Content-Type", "json").lower():
        return None
    asked = _PER_PAGE.search(target)
    return min(int(asked[1]), _USUAL_MOST) if asked else default


def is_full(size: int, headers: Headers, pieces: Iterable[Data]) -> bool:
    """One that is too large to be read counts as full."""
    unpacker = Unpacker(headers)
    text = bytearray()
    try:
        for piece in pieces:
            for plain in unpacker.pieces(piece):
                text += plain
                if len(text) > _LARGEST:
                    return True
    except ValueError:
        return True
    try:
        document = orjson.loads(text)
    except orjson.JSONDecodeError:
        return False
    is_wrapped = isinstance(document, dict) and "total_count" not in document  # that count would change the ETag
    return any(isinstance(one, list) and len(one) >= size for one in (document.values() if is_wrapped else [document]))
