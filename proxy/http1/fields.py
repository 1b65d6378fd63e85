"""Reads the fields of a head that is written perfectly, as nearly all are. Any other takes the slow path in `heads`.

One pattern and a count take 1.5 µs for five fields, where setting up aiohttp's C parser for each head took 3.6.
"""

import re

from multidict import CIMultiDict, istr

from proxy.message import TOKEN

MAX_HEAD = 128 << 10
MAX_FIELDS = 256

LENGTH = istr("Content-Length")
_HOST = istr("Host")
_VALUE = "[ -~]*+(?<! )"  # printable ASCII, with no space at its end
_FIELD = re.compile(rf"\r\n({TOKEN}+): *+({_VALUE})(?=\r\n)")


def strict_fields(text: str) -> CIMultiDict[str] | None:
    """The fields of a head, from the CRLF that ends its first line, or None if anything is less than perfect."""
    pairs = _FIELD.findall(text)
    if len(pairs) != text.count("\n") - 2 or len(pairs) > MAX_FIELDS or not text.endswith("\r\n\r\n"):
        return None
    headers: CIMultiDict[str] = CIMultiDict(pairs)
    lengths = headers.getall(LENGTH, None)
    if lengths and (len(lengths) > 1 or not lengths[0].isdigit() or len(lengths[0]) > 18):
        return None
    return None if len(headers.getall(_HOST, ())) > 1 else headers
