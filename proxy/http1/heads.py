"""Finds heads in a stream of bytes, and reads them. What has one meaning is accepted; what has two is not."""

import re

from multidict import CIMultiDict, istr

from proxy.failure import Failure
from proxy.http1.fields import LENGTH, MAX_FIELDS, MAX_HEAD, read_strictly
from proxy.message import CHUNKED, HOP_BY_HOP, TOKEN, UNTIL_CLOSE, Head, Reply, Request, from_wire
from proxy.net.connection import Connection

_BLANK_LINE = re.compile(rb"\n\r?+\n")
_REQUEST_LINE = re.compile(
    rf"({TOKEN}+) ++(?:([A-Za-z]++)://([^/?#\x00-\x20]*+))?([ -~\x80-\xff]*) HTTP/1\.([0-9]) *+(?=\r?\n)"
)
_STATUS_LINE = re.compile(r"HTTP/1\.([0-9]) ++([1-9][0-9][0-9])(?:[ \t]([^\x00\r\n]*+))?(?=\r?\n)")
_METHOD_SO_FAR = re.compile(rf"{TOKEN}(?: [^\x00-\x1f]*\r?)?".encode())
_FIELD = re.compile(rf"({TOKEN})([ \t]*):(.*)", re.S)
_UNSAFE = re.compile(r"[\x00\r\x0b\x0c]")
_HOP_FIELDS = re.compile(rf"\r\n(?=[CKPTUckptu])(?i:{'|'.join(HOP_BY_HOP)}):[^\r]*", re.A)
_HOP_NAMES = tuple(map(istr, HOP_BY_HOP))
_NEVER_HOP = ("content-length", "host", "close", "keep-alive", "upgrade", "")

_CONNECTION = istr("Connection")
_PROXY_CONNECTION = istr("Proxy-Connection")
_UPGRADE = istr("Upgrade")
_ENCODING = istr("Transfer-Encoding")
_KEEP_ALIVE = ["keep-alive"]
_CLOSE = ["close"]


class Malformed(Exception):
    pass


def take_head(source: Connection, searched: int) -> bytearray | None:
    """Takes one head off the connection. The first `searched` bytes are known to hold no end of one."""
    while source.buffer and source.buffer[0] in (10, 13):  # a stray CRLF after the last body
        source.take(len(source.buffer[:1024]) - len(source.buffer[:1024].lstrip(b"\r\n")))
    if found := _BLANK_LINE.search(source.buffer, searched - 2 if searched > 2 else 0, MAX_HEAD):
        return source.take(found.end())
    if len(source.buffer) >= MAX_HEAD:
        raise Failure("head_too_large")
    return None


def is_request(start: bytes | bytearray) -> bool | None:
    """Whether these bytes begin an HTTP/1 request, or None if it is too soon to say."""
    line, ended, _ = start[:MAX_HEAD].lstrip(b"\r\n").partition(b"\n")
    if ended:
        return _REQUEST_LINE.match(line.decode("latin-1") + "\n") is not None
    return None if not line or _METHOD_SO_FAR.fullmatch(line) else False


def parse_request(raw: bytearray) -> Request:
    text = raw.decode("latin-1")
    if (line := _REQUEST_LINE.match(text)) is None:
        raise Failure("bad_request", "The first line is not `METHOD target HTTP/1.1`.")
    request = Request()
    request.method, request.scheme, request.authority, target, minor = line.groups()
    request.target = target.rstrip(" ").replace(" ", "%20") if " " in target else target
    if not text.isascii() and (request.authority or request.method == "CONNECT"):  # a name may come in raw UTF-8
        request.authority = from_wire(request.authority or request.target.rstrip("/"))
    request.http11 = http11 = minor != "0"
    try:
        _read_fields(request, text[line.end() :], http11, 0)
    except Malformed as error:
        raise Failure("bad_request", f"The request is refused: {error}.") from None
    return request


def parse_reply(raw: bytearray, method: str) -> Reply:
    text = raw.decode("latin-1")
    if (line := _STATUS_LINE.match(text)) is None:
        raise Malformed("it has no status line")
    reply = Reply()
    minor, code, reply.reason = line.groups("")
    reply.status = status = int(code)
    _read_fields(reply, text[line.end() :], minor != "0", UNTIL_CLOSE)
    if status < 200 or status == 204 or status == 304 or method == "HEAD":  # RFC 9112, section 6.3
        # A server that announces a body where none may follow might send it, into the next call's reply.
        reply.keep_alive &= status != 204 or reply.length in (0, UNTIL_CLOSE)
        reply.length = 0
    elif reply.length == UNTIL_CLOSE:
        reply.keep_alive = False
    reply.body = b""
    reply.whole = reply.length == 0
    reply.trailers = ""
    return reply


def _read_fields(head: Head, fields: str, http11: bool, unframed: int) -> None:
    if not read_strictly(head, fields, unframed):
        _repair(head, fields)
        head.length = int(head.headers.get(LENGTH, unframed))
    head.codings = ""
    head.upgrade = None
    head.keep_alive = http11
    headers = head.headers
    if headers.keys().isdisjoint(_HOP_NAMES):
        return

    head.block = _HOP_FIELDS.sub("", head.block)
    options = headers.getall(_CONNECTION, None)
    if _PROXY_CONNECTION in headers:
        options = [*(options or ()), *headers.getall(_PROXY_CONNECTION)]
    if options:
        if options == _KEEP_ALIVE:
            head.keep_alive = True
        elif options == _CLOSE:
            head.keep_alive = False
        else:
            _follow_options(head, _listed(options))
    if _ENCODING in headers:
        _follow_codings(head, _listed(headers.getall(_ENCODING)), http11)


def _listed(values: list[str]) -> list[str]:
    return [item.strip(" \t").lower() for value in values for item in value.split(",")]


def _follow_options(head: Head, options: list[str]) -> None:
    head.keep_alive = "close" not in options and (head.keep_alive or "keep-alive" in options)
    if "upgrade" in options:  # HTTP/2 would carry the calls that follow past every policy
        offers = [offer.strip() for value in head.headers.getall(_UPGRADE, []) for offer in value.split(",")]
        kept = [offer for offer in offers if offer.isascii() and not offer.lower().startswith(("h2", "http/2"))]
        head.upgrade = ", ".join(kept) or None
    for name in set(options).difference(_NEVER_HOP):
        if name.isascii():
            head.remove(name)


def _follow_codings(head: Head, codings: list[str], http11: bool) -> None:
    of_request = isinstance(head, Request)
    names = [coding for coding in codings if coding not in ("identity", "")]
    if not names:
        return
    chunked = names[-1] == "chunked"
    if chunked:
        names.pop()
    while chunked and not of_request and names[-1:] == ["chunked"]:  # an application and its server both said so
        names.pop()
    # RFC 9112, section 6.3: without chunks, a reply ends at close. A length beside that would be a second meaning.
    has_an_end = chunked or not (of_request or LENGTH in head.headers)
    if not has_an_end or "chunked" in names or not all(re.fullmatch(TOKEN, name) for name in names):
        raise Malformed("its Transfer-Encoding does not end in one `chunked`")
    if LENGTH in head.headers:
        if of_request:
            raise Malformed("it has a Content-Length beside chunking")
        head.remove(LENGTH)  # RFC 9112, section 6.3: in a reply, chunking wins
        head.keep_alive = False
    head.length = CHUNKED if chunked else UNTIL_CLOSE
    head.codings = "".join(f"{name}, " for name in names)
    head.keep_alive &= http11


def _repair(head: Head, text: str) -> None:
    """The slow path, for heads that the strict reading refuses. It never reconciles lengths that disagree."""
    of_request = isinstance(head, Request)
    unfolded = re.sub(r"\n[ \t]+", " ", text.replace("\r\n", "\n"))
    before_first, *lines = unfolded.rstrip("\n").split("\n")
    if of_request and before_first.strip():
        raise Malformed("its first field starts with a space")
    if len(lines) > MAX_FIELDS:
        raise Failure("head_too_large")
    headers: CIMultiDict[str] = CIMultiDict()
    block = []
    lengths = set[int]()
    for line in lines:
        field = _FIELD.fullmatch(line)
        if of_request and (not field or field[2] or _UNSAFE.search(line)):
            raise Malformed("a field is not `Name: value`")
        if not field:  # clients skip such a line of a reply, too
            continue
        name = field[1]
        value = _UNSAFE.sub(" ", field[3])
        if name.lower() == "content-length":
            numbers = _listed([value])
            if not all(re.fullmatch("[0-9]{1,18}", number) for number in numbers):
                raise Malformed("its Content-Length is not a number")
            repeated = bool(lengths)
            value = f" {numbers[0]}"
            lengths.update(map(int, numbers))
            if len(lengths) > 1:
                raise Malformed("its lengths disagree")
            if repeated:
                continue
        elif name.lower() == "host" and of_request and name in headers:
            if headers[name] != value.strip(" \t"):
                raise Malformed("it names two hosts")
            continue
        headers.add(name, from_wire(value.strip(" \t")))
        block.append(f"\r\n{name}:{value}")
    head.headers = headers
    head.block = "".join(block)
