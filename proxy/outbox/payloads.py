"""A job's request and reply as bytes: a line of JSON, and then the body. They are sealed before they are stored."""

from typing import NamedTuple

import orjson

from proxy.addresses import base_url
from proxy.http1.bodies import framing_fields
from proxy.http1.heads import parse_reply, parse_request
from proxy.message import CHUNKED, Reply, Request, from_wire, to_wire
from proxy.pipeline.call import Call
from proxy.pipeline.routing import Destination, Router

_LONGEST_REPLY = 256 << 10


class StoredRequest(NamedTuple):
    request: Request
    body: bytes
    trailers: str
    client_address: str
    client_name: str | None
    who: str
    url: str  # that the client addressed, or that its reverse listener leads to
    reverse: bool
    remote: bool
    address: str

    def destination(self, router: Router) -> Destination:
        if self.reverse:
            return router.behind_reverse(base_url(self.url))
        scheme, _, authority = self.url.partition("://")
        found = router.destination(scheme, authority, self.remote)
        return router.at_address(found, self.address) if self.address else found


def pack_request(call: Call, who: str) -> bytes:
    """As the client sent it, so without what the file adds. Only a generated key has to stay the same."""
    request, upload, destination = call.asked.copy(), call.upload, call.route.destination
    header = call.policy.idempotency.header or ""
    key = None if request.headers.get(header) else call.request.headers.get(header)
    request.remove("Expect")
    framing = framing_fields(request, chunked=request.length == CHUNKED)
    url = destination.base_url if destination.reverse else f"{destination.url.scheme}://{destination.authority}"
    facts = {
        "head": f"{request.method} {request.target} HTTP/1.1{request.block}{framing}\r\n\r\n",
        "key": key and (header, to_wire(key)),
        "trailers": upload.source.trailers if upload else "",
        "client_address": call.client_address,
        "client_name": call.client_name,
        "who": to_wire(who),
        "url": url,
        "reverse": destination.reverse,
        "remote": destination.remote,
        "address": destination.address,
    }
    return b"\n".join((orjson.dumps(facts), upload.contents() if upload else b""))


def unpack_request(data: bytes) -> StoredRequest:
    line, _, body = data.partition(b"\n")
    facts = orjson.loads(line)
    request = parse_request(bytearray(facts.pop("head"), "latin-1"))
    if key := facts.pop("key"):
        request.set(key[0], from_wire(key[1]))
    return StoredRequest(request, body, **facts | {"who": from_wire(facts["who"])})


def pack_reply(reply: Reply) -> tuple[bytes, bytes]:
    """With its body, if that can be kept, and without. Its status still tells a client that its write was taken."""

    def packed(body: bytes | bytearray | None) -> bytes:
        kept = reply.copy()
        for name in ("Content-Length", "Trailer", *(["Content-Encoding"] if body is None else [])):
            kept.remove(name)
        if reply.status != 204:
            kept.add("Content-Length", str(len(body or b"")))
        if body is None:
            kept.add("Outrigger-Body-Dropped", "true")
        head = f"HTTP/1.1 {reply.status} {reply.reason}{kept.block}\r\n\r\n"
        return b"\n".join((orjson.dumps({"head": head}), body or b""))

    can_be_kept = reply.whole and not reply.codings and len(reply.body) <= _LONGEST_REPLY
    return packed(reply.body if can_be_kept else None), packed(None if reply.body or not reply.whole else b"")


def unpack_reply(data: bytes) -> Reply:
    line, _, body = data.partition(b"\n")
    reply = parse_reply(bytearray(orjson.loads(line)["head"], "latin-1"), "POST")
    reply.body, reply.whole = body, True
    return reply
