"""Guesses the tokens of a call from the size of its text, for when its reply gives no usage."""

import re

from proxy.message import Data

# Tokens for each byte of UTF-8. Scripts differ far less by the byte than by the letter.
_OF_TEXT = 0.24
_OF_A_DIGIT = 0.65
_OF_A_FILE = 0.002  # an image in base64 costs by its pixels, and far less than text of its length

_WINDOW = 256
_SAMPLE = 64 << 10
_BASE64 = re.compile(rb"[A-Za-z0-9+/]{%d}" % _WINDOW)
_ESCAPED_LETTER = re.compile(rb"\\u0[0-9a-fA-F]{3}")
_ESCAPED_IDEOGRAPH = re.compile(rb"\\u[0-9a-fA-F]{4}")
_VALUE = rb'"\s*+:\s*+"((?:[^"\\]++|\\.)*+)'
_ANY_STRING = re.compile(_VALUE)
# The rest of an event is framing, such as its ID and the model's name, and can be fifty times as long.
_GENERATED = re.compile(rb"(?:text|content|delta|arguments|json|thinking|reasoning|response|completion)" + _VALUE)


def tokens_in(data: Data) -> float:
    windows = (data[start : start + _WINDOW] for start in range(0, len(data), _WINDOW))
    text = b"".join(window for window in windows if window.islower() or not _BASE64.match(window))
    in_files = len(data) - len(text)
    text = _ESCAPED_IDEOGRAPH.sub(b"...", _ESCAPED_LETTER.sub(b"..", text))  # as long as they count in UTF-8
    text = text.replace(b"\xe0", b"")  # the letters of Indic scripts take a third byte, and no more tokens
    others = len(text.translate(None, b"0123456789"))
    return others * _OF_TEXT + (len(text) - others) * _OF_A_DIGIT + in_files * _OF_A_FILE


class RequestTokens:
    """All of a request counts, since the model reads its roles and its tools' schemas too."""

    def __init__(self) -> None:
        self._tokens = 0.0
        self._seen = 0

    def add(self, data: Data) -> None:
        self._tokens += tokens_in(data)
        self._seen += len(data)

    def guess(self, length: int) -> float:
        """What has yet to arrive of its `length` is taken to be like the rest."""
        return self._tokens * max(length / self._seen, 1) if self._seen else max(length, 0) * _OF_TEXT


class ReplyTokens:
    """Counts the start of a reply, and takes the rest to be like it."""

    def __init__(self) -> None:
        self._sample = bytearray()
        self.size = 0

    def add(self, data: Data) -> None:
        self._sample += data[: _SAMPLE - len(self._sample)]
        self.size += len(data)

    def guess(self) -> float:
        sample = bytes(self._sample)
        texts = _GENERATED.findall(sample) or _ANY_STRING.findall(sample) or [sample]
        # A stream has an event for each token, or for several.
        return sum(max(tokens_in(text), 1) for text in texts if text) * self.size / max(len(sample), 1)


def tokens_in_unreadable(size: int) -> float:
    return size * _OF_TEXT
