"""Tries a Redis URL's options on redis-py without connecting, since it finds most faults only at the first call."""

import codecs
from math import inf
from urllib.parse import parse_qsl, urlencode, urlsplit

# The others take Python objects, which a URL cannot give.
_TEXT_OPTIONS = {
    *("host", "port", "username", "password", "client_name", "lib_name", "lib_version"),
    *("encoding", "encoding_errors", "decode_responses"),
    *("ssl_keyfile", "ssl_certfile", "ssl_password", "ssl_cert_reqs", "ssl_ciphers"),
    *("ssl_ca_certs", "ssl_ca_data", "ssl_ca_path"),
}
_POSITIVE = ("socket_timeout", "socket_connect_timeout", "socket_read_size")


def check_options(url: str) -> None:
    """No message repeats a value or an unknown name: either may be part of a password."""
    parts = urlsplit(url)
    if not (options := parse_qsl(parts.query)):
        return
    try:
        from redis.asyncio.connection import URL_QUERY_ARGUMENT_PARSERS
    except ImportError:  # `outrigger run` says how to install it
        return
    for number, (name, value) in enumerate(options, 1):
        if name not in _TEXT_OPTIONS and name not in URL_QUERY_ARGUMENT_PARSERS:
            raise ValueError(f"option {number} after the `?` is not one for a Redis URL; in a password write ? as %3F")
        if not _is_usable(parts._replace(query=urlencode({name: value})).geturl(), with_files=False):
            raise ValueError(f"the Redis client refuses the URL's `{name}`; correct it, or remove it")
    if not _is_usable(url, with_files=True):
        raise ValueError(
            "the Redis client refuses the URL's `ssl_` options; check their values, and the files they name"
        )


def _is_usable(url: str, *, with_files: bool) -> bool:
    from redis.asyncio import ConnectionPool

    try:
        pool = ConnectionPool.from_url(url)
        connection = pool.make_connection()  # type: ignore[no-untyped-call]
        options = pool.connection_kwargs
        codecs.lookup_error(options.get("encoding_errors", "strict"))
        if with_files and url.startswith("rediss:"):
            connection.ssl_context.get()
        in_range = options.get("db", 0) >= 0 and all(0 < options.get(name, 1) < inf for name in _POSITIVE)
        return bool(in_range and connection.encoder.encode("key") == b"key")
    except Exception:  # its constructors raise whatever a wrong type happens to cause
        return False
