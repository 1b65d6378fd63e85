"""Random UUIDs, made in bulk: `uuid.uuid4()` takes several microseconds, a tenth of a whole call."""

import os

_AT_ONCE = 512
_VERSION = bytes(0x40 | byte & 0x0F for byte in range(256))  # RFC 9562, section 5.4
_VARIANT = bytes(0x80 | byte & 0x3F for byte in range(256))
_DIGIT_PLACES = [place for place in range(36) if place not in (8, 13, 18, 23)]
_ready: list[str] = []


def new_uuid() -> str:
    if not _ready:
        random = bytearray(os.urandom(16 * _AT_ONCE))
        random[6::16] = random[6::16].translate(_VERSION)
        random[8::16] = random[8::16].translate(_VARIANT)
        digits = random.hex().encode()
        text = bytearray((b"-" * 36 + b" ") * _AT_ONCE)
        for digit, place in enumerate(_DIGIT_PLACES):
            text[place::37] = digits[digit::32]
        _ready.extend(text.decode().split())
    return _ready.pop()
