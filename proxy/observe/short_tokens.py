"""Finds tokens in a path that are too short for their length to give them away."""

import base64
import re
from contextlib import suppress

VERSION = r"v[0-9]{1,2}(?:p[0-9])?(?:alpha|beta)[0-9]{0,2}"
GROUPS = "|".join(rf"[A-Za-z0-9]{{{size}}}(?:-[A-Za-z0-9]{{{size}}}){{3,}}+" for size in (4, 5, 6))
CANDIDATE = re.compile(rf"(?<![A-Za-z0-9])(?:(?:{GROUPS})(?![A-Za-z0-9])|[A-Za-z0-9]{{8,}}+=*+)")

_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_UNSPEAKABLE = re.compile(r"[b-df-hj-np-tv-xz]{3}|[a-z][0-9]|[0-9][a-z]", re.I)
_CONSONANTS = re.compile(r"[b-df-hj-np-tv-xz]{4}")
_SHORTEST_WORDS = 2.6  # the mean length of the pieces; getUserById has 2.75


def is_token(candidate: str) -> bool:
    """Whether it is like a licence key, as AB12-CD34-EF56-GH78, or a run of letters and digits that are no words."""
    if "-" in candidate:
        return _UNSPEAKABLE.search(candidate) is not None
    pieces = len(_PIECE.findall(candidate))
    if pieces >= 3 and not candidate.isalpha() and _CONSONANTS.search(candidate):
        return True
    return pieces >= 4 and len(candidate) < pieces * _SHORTEST_WORDS and not re.fullmatch(VERSION, candidate)


def is_user_and_password(candidate: str) -> bool:
    """In Base64, as Basic authentication has them."""
    with suppress(ValueError):
        return re.fullmatch(rb"[\w.@-]{2,}:[!-~]+", base64.b64decode(f"{candidate}==")) is not None
    return False
