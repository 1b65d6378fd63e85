"""Finds what may be a reading of a clock in a text, and tells whether it lies within minutes of now."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from itertools import islice

_NEAR = 300.0  # clocks differ, and a client may have stamped its write a while before it sent it
_MOST_EXAMINED = 1000
_ZONE_STEP = 900.0
_FARTHEST_ZONE = 14 * 3600 + _NEAR
_TICKS_BEFORE_1970 = 621_355_968_000_000_000  # .NET counts in 100 ns from the year 1
_DAYS_BEFORE_1970 = 25_569  # Delphi and Excel count days from 1899-12-30

_FRACTION = r"\d{1,20}"
_TIME = rf"\d\d?[:.]\d\d(?:[:.]\d\d(?:[.,:]{_FRACTION})?)?(?: ?[AP]M)?"
_COUNT = rf"\d{{10,19}}(?:\.{_FRACTION})?|1\.{_FRACTION}E\+?(?:0?9|12)"
_SPELLINGS = (
    rf"(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?)(?:T|,? |_){_TIME}",  # 2027-01-31T09:30:00
    rf"\d\d? [A-Z]{{3}} \d{{4}} {_TIME}",  # 31 Jan 2027 09:30:00
    rf"[A-Z]{{3}} [ \d]?\d {_TIME}(?: [A-Z]{{1,5}})? \d{{4}}",  # Jan 31 09:30:00 CET 2027
    rf"[0-2]?\d:[0-5]\d:[0-6]\d(?:\.{_FRACTION})?",  # 9:30:00
    _COUNT,  # 1801387800, or as a float 1.8013878E9
    rf"\d{{4}}(?:[-_]?\d\d){{2}}[T_-]?\d\d(?:[-_.]?\d\d){{2}}(?:\.?{_FRACTION})?",  # 20270131T093000
    r"[45]\d{4}[.,]\d{5,20}",  # 46418.395833
)
_READING = re.compile(rf"(?<![\d.])(?:{'|'.join(_SPELLINGS)})(?!\d)", re.I)


def split_at_readings(text: str, now: float) -> tuple[list[str], list[str]]:
    """The text between them, and those within hours of `now`. An order number of ten digits stays in the text."""
    between = []
    readings = []
    start = 0
    for found in islice(_READING.finditer(text), _MOST_EXAMINED):
        if any(abs(moment - now) < _FARTHEST_ZONE for moment in _moments_of(found[0], now)):
            between.append(text[start : found.start()])
            readings.append(found[0])
            start = found.end()
    return [*between, text[start:]], readings


def offsets_of(reading: str, now: float) -> list[float]:
    """How far its clock may be ahead of `now`: by minutes, and a zone's offset. A count of seconds has no zone."""
    offsets = [moment - now for moment in _counted(reading) if abs(moment - now) <= _NEAR]
    for moment in _spelled_out(reading, now):
        zone = round((moment - now) / _ZONE_STEP) * _ZONE_STEP
        if abs(zone) < _FARTHEST_ZONE and abs(moment - now - zone) <= _NEAR:
            offsets.append(moment - now)
    return offsets


def _moments_of(reading: str, now: float) -> list[float]:
    return _counted(reading) + _spelled_out(reading, now)


def _counted(reading: str) -> list[float]:
    """Each moment that it may mean as a count of seconds, or of parts of one."""
    if not re.fullmatch(_COUNT, reading, re.I):
        return []
    number = float(reading)
    return [*(number / 10**digits for digits in (0, 3, 6, 9)), (number - _TICKS_BEFORE_1970) / 1e7]


def _spelled_out(reading: str, now: float) -> list[float]:
    """Each moment that it may mean as a date, as if it were in UTC."""
    moments = []
    for read in _WAYS_TO_READ:
        with suppress(ValueError, OverflowError, IndexError):
            moments.append(read(reading, now))
    return moments


def _by_numbers(year: int, month: int, day: int) -> Callable[[str, float], float]:
    """The arguments say where each of the three stands."""

    def read(reading: str, _: float) -> float:
        digits = re.sub(r"^(\d{4})" + r"\D?(\d\d)" * 5, r"\1 \2 \3 \4 \5 \6 ", reading)
        numbers = [*map(int, re.findall(r"\d+", digits)), 0]
        hour = numbers[3] % 12 + 12 * (reading[-2] in "Pp") if reading[-1] in "Mm" else numbers[3]
        full_year = numbers[year] + 2000 * (numbers[year] < 100)
        return datetime(full_year, numbers[month], numbers[day], hour, numbers[4], numbers[5], tzinfo=UTC).timestamp()

    return read


def _by_words(reading: str, _: float) -> float:
    without_a_zone = re.sub(r"(:\d\d) [A-Za-z]+ (\d{4})$", r"\1 \2", reading)
    return parsedate_to_datetime(f"Mon, {without_a_zone}").replace(tzinfo=UTC).timestamp()


def _by_time_alone(reading: str, now: float) -> float:
    hours, minutes, seconds = map(float, reading.split(":"))
    return now + (hours * 3600 + minutes * 60 + seconds - now + 43_200) % 86_400 - 43_200


def _by_days(reading: str, _: float) -> float:
    return (float(reading.replace(",", ".")) - _DAYS_BEFORE_1970) * 86_400


_WAYS_TO_READ = (_by_numbers(0, 1, 2), _by_numbers(2, 1, 0), _by_numbers(2, 0, 1), _by_words, _by_time_alone, _by_days)
