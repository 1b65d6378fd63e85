"""Makes a target's arguments of the fuzzer's bytes."""

from proxy.http1.heads import Failure, Malformed, parse_reply, parse_request

NOW = 1.8e9


class Refused(Exception):
    """The proxy would not let this input get as far as the target."""


def parts(data, count):
    return [*data.split(b"\0", count - 1), *[b""] * count][:count]


def request_of(data):
    try:
        return parse_request(_head(data))
    except (Malformed, Failure):
        raise Refused from None


def reply_of(head, body=b""):
    try:
        reply = parse_reply(_head(head), "GET")
    except (Malformed, Failure):
        raise Refused from None
    reply.body = body
    reply.whole = True
    return reply


def _head(data):
    return bytearray(data.partition(b"\n\n")[0].partition(b"\n\r\n")[0] + b"\n\r\n")
