"""A request and a reply as bytes: a line of JSON, and then the body. They are sealed before they are stored."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import orjson
from multidict import CIMultiDict

from proxy.addresses import base_url
from proxy.message import CHUNKED, Data, Head, Reply, Request, from_wire, to_wire
from proxy.pipeline.facts import Facts
from proxy.pipeline.routing import Destination, Router
from proxy.pipeline.upload import EMPTY_SHA256, Upload

LONGEST_REPLY = 256 << 10
PART_SIZE = 512 << 10  # a longer body is stored in further parts, so that no job is ever in memory whole


class StoredRequest(NamedTuple):
    request: Request
    body: bytes  # or its start
    trailers: str
    client_address: str
    client_name: str | None
    url: str  # that the client addressed, or that its reverse listener leads to
    reverse: bool
    remote: bool
    address: str
    key: tuple[str, str] | None  # the header and value of a generated key, which has to stay the same
    size: int | None = None  # of the whole body. The first format had it all in `body`, and neither of these.
    sha256: str | None = None

    def destination(self, router: Router) -> Destination:
        if self.reverse:
            return router.behind_reverse(base_url(self.url))
        scheme, _, authority = self.url.partition("://")
        found = router.destination(scheme, authority, self.remote)
        return router.at_address(found, self.address) if self.address else found


def request_name(job_id: str, number: int) -> str:
    """What a part is sealed under, so that it can pass for no other."""
    return f"{job_id} request {number}" if number else f"{job_id} request"


def request_parts(facts: Facts, generated_key: tuple[str, str] | None, upload: Upload | None) -> Iterator[bytes]:
    """As the client sent it, so without what the file adds."""
    request = facts.request.copy()
    destination = facts.route.destination
    request.remove("Expect")
    framing = f"\r\nTransfer-Encoding: {request.codings}chunked" if request.length == CHUNKED else ""
    line = {
        "head": f"{request.method} {request.target} HTTP/1.1{request.block}{framing}\r\n\r\n",
        "key": generated_key and (generated_key[0], to_wire(generated_key[1])),
        "trailers": upload.source.trailers if upload else "",
        "client_address": facts.address,
        "client_name": facts.client_name,
        "url": destination.base_url if destination.reverse else f"{destination.url.scheme}://{destination.authority}",
        "reverse": destination.reverse,
        "remote": destination.remote,
        "address": destination.address,
        "size": upload.size if upload else 0,
        "sha256": upload.sha256() if upload else EMPTY_SHA256,
    }
    parts = _in_parts(upload.pieces() if upload else ())
    yield b"\n".join((orjson.dumps(line), next(parts, b"")))
    yield from parts


def unpack_request(data: bytes) -> StoredRequest:
    line, _, body = data.partition(b"\n")
    kept = orjson.loads(line)
    request = Request.made("", "")
    request.method, request.target, _ = _read_head(request, kept["head"]).split(" ")
    if (codings := request.headers.get("Transfer-Encoding")) is not None:
        request.length = CHUNKED
        request.codings = codings.removesuffix("chunked")
        request.remove("Transfer-Encoding")
    kept["key"] = kept["key"] and (kept["key"][0], from_wire(kept["key"][1]))
    return StoredRequest(request, body, **{name: kept.get(name) for name in StoredRequest._fields[2:]})


def can_be_kept(reply: Reply) -> bool:
    return reply.whole and not reply.codings and len(reply.body) <= LONGEST_REPLY and reply.status != 101


def pack_reply(reply: Reply, *, with_body: bool = True) -> bytes:
    """Without its body, its status still tells a client that its write was taken."""
    is_dropped = not (with_body and can_be_kept(reply)) and bool(reply.body or not reply.whole)
    body = b"" if is_dropped else reply.body
    kept = reply.copy()
    for name in ("Content-Length", "Trailer", *(["Content-Encoding"] if is_dropped else [])):
        kept.remove(name)
    if reply.status != 204:
        kept.add("Content-Length", str(len(body)))
    if is_dropped:
        kept.add("Outrigger-Body-Dropped", "true")
    return b"\n".join((orjson.dumps({"head": f"HTTP/1.1 {reply.status} {reply.reason}{kept.block}\r\n\r\n"}), body))


def unpack_reply(data: bytes) -> Reply:
    line, _, body = data.partition(b"\n")
    reply = Reply()
    _, status, reply.reason = _read_head(reply, orjson.loads(line)["head"]).split(" ", 2)
    reply.status = int(status)
    reply.body = body
    reply.whole = True
    reply.trailers = ""
    return reply


def _read_head(head: Head, text: str) -> str:
    """Returns its first line. It was checked as it arrived, and no limit applies to what the proxy has added since."""
    first_line = text.partition("\r\n")[0]
    head.block = text[len(first_line) : -len("\r\n\r\n")]
    head.headers = CIMultiDict(head.fields())
    head.length = int(head.headers.get("Content-Length", 0))
    head.codings = ""
    head.keep_alive = True
    head.upgrade = None
    return first_line


def _in_parts(pieces: Iterable[Data]) -> Iterator[bytes]:
    part = bytearray()
    for piece in pieces:
        part += piece
        if len(part) >= PART_SIZE:
            yield bytes(part)
            part.clear()
    if part:
        yield bytes(part)
