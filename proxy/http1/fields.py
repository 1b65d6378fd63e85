"""Reads the fields of a head that is written perfectly, as nearly all are. Any other takes the slow path in `heads`.

One pattern and a count take 1.5 µs for five fields, where setting up aiohttp's C parser for each head took 3.6.
"""

import re

from multidict import CIMultiDict, istr

from proxy.message import TOKEN, Head

MAX_HEAD = 128 << 10
MAX_FIELDS = 256
_MOST_DIGITS = 18

LENGTH = istr("Content-Length")
_HOST = istr("Host")
_VALUE = "[ -~]*+(?<! )"  # printable ASCII, with no space at its end
_FIELD = re.compile(rf"\r\n({TOKEN}+): *+({_VALUE})(?=\r\n)")


def read_strictly(head: Head, text: str, unframed: int) -> bool:
    """Gives the head its fields and its length, or returns False if anything is less than perfect.

    `text` begins with the CRLF that ends the first line. `unframed` is the length if no field gives one.
    """
    pairs = _FIELD.findall(text)
    if len(pairs) != text.count("\n") - 2 or len(pairs) > MAX_FIELDS or not text.endswith("\r\n\r\n"):
        return False
    head.headers = headers = CIMultiDict(pairs)
    head.block = text[:-4]
    if (lengths := headers.getall(LENGTH, None)) is None:
        head.length = unframed
    elif (length := ",".join(lengths)).isdigit() and len(length) <= _MOST_DIGITS:
        head.length = int(length)
    else:
        return False
    return len(headers.getall(_HOST, ())) < 2
