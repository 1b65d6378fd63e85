"""A model API that keeps its own count of what it saved, and answers in every way that real ones do."""

import asyncio
from math import inf, nextafter
from typing import NamedTuple
from urllib.parse import unquote

from tests.support.simulation.chaos.plan import KEY_LIFETIME, LOOKUP_AFTER
from tests.support.simulation.erp import as_json
from tests.support.simulation.peers import CLOSE, RESET, reply
from tests.support.simulation.stage import later

_NO_ANSWERS = {"reset": RESET, "close": CLOSE, "garbage": b"garbage\r\n\r\n", "502": 502, "504": 504, "524": 524}
_REFUSALS = {
    **{str(status): status for status in (401, 403, 409, 422, 429, 500, 503)},
    "429 for 1 s": later(1),
    "429 for 4 s": later(4),
    "302 to log in": reply(302, {"Location": "/login"}),
    "303 to log in": reply(303, {"Location": "/login"}),
    "error in a 200": as_json({"ok": False, "error": "no such customer"}),
    "maintenance page": reply(200, {"Content-Type": "text/html"}, b"<html>Down for maintenance</html>"),
}
FALSE_SUCCESSES = {"303 to log in", "error in a 200", "maintenance page"}
_WITHOUT_SAVING = [*_NO_ANSWERS, *_REFUSALS, "429 for 1 s", "429 for 4 s"]
_AFTER_SAVING = [*_NO_ANSWERS, "500", "cut short", *["success"] * 10]
_KEY_GRACE = 0.1  # for a request that left within the key's life, and is on its way


class _Key(NamedTuple):
    expires: float
    request: tuple
    success: object


class Api:
    def __init__(self, plan, history, random):
        self.search_fails_with = None
        self.busy_until = 0  # with a write
        self.number_field = random.choice(("no", "no", "no", "number"))
        self._plan = plan
        self._history = history
        self._random = random
        self._lag = random.choice((0, 0, LOOKUP_AFTER * 0.9))
        self._refuses = random.choice((0.1, 0.4, 0.6))
        self._last_save_at = -inf
        self._keys = {}
        self._orders = {}  # by account and number: when each shows in a search, and its record

    async def answer(self, request):
        if request.method == "GET":
            await asyncio.sleep(0.01)
            return self._search(request)
        if request.path == "/login":
            return await self._log_in()
        history = self._history
        send = history.sends[request.headers["x-correlation-id"]]
        send.arrived_at.append(history.now())
        if (request.method, request.path, request.body) != (send.write.method, send.write.path, send.body):
            history.mangled.append(send)
        saves_before = len(send.saved_at)
        name, answer = self._decide(request, send)
        send.answers.append(name)
        delay = 0.01 if history.is_calm else self._random.choice((0.01, 0.01, 0.01, 0.5, 1.5, 3, 6))
        delay *= self._random.uniform(0.5, 1)
        self.busy_until = max(self.busy_until, history.now() + delay)
        verb = "SAVES" if len(send.saved_at) > saves_before else "gets"
        history.note("API", verb, send.name, "and answers", name, "after", round(delay, 2))
        await asyncio.sleep(delay)
        return answer

    async def _log_in(self):
        is_calm = self._history.is_calm
        is_down = not is_calm and self._random.random() < 0.2
        await asyncio.sleep(0.01 if is_calm else self._random.choice((0.01, 0.01, 1.5, 3)))
        self._history.note("API's login", "is down" if is_down else "gives a token")
        return 503 if is_down else as_json({"token": f"session-{self._random.getrandbits(64)}"})

    def _decide(self, request, send):
        is_calm = self._history.is_calm
        if not is_calm and "x-session" in request.headers and self._random.random() < 0.3:
            return "401", 401
        if not is_calm and self._random.random() < self._refuses:
            name = self._random.choice(_WITHOUT_SAVING)
            return name, (_NO_ANSWERS | _REFUSALS)[name]
        if (success := self._save(request, send)) is None:
            return "422 for the key", 422
        name = "success" if is_calm else self._random.choice(_AFTER_SAVING)
        return name, (_NO_ANSWERS | {"500": 500, "cut short": success.encoded()[:-1], "success": success})[name]

    def _save(self, request, send):
        """The reply to it, which a known key gets again. None if its key was used for another request."""
        now = self._history.now()
        write = send.write
        key = request.headers.get("idempotency-key") if self._plan.api_honours_keys else None
        known = self._keys.get((write.account, key))
        # No proxy can know how long its bytes lay frozen, so that time does not count against a key.
        if key and known and now < known.expires + self._history.frozen_seconds:
            return known.success if known.request == (request.path, request.body) else None
        # Two writes that arrive at one moment of the virtual clock still have an order.
        self._last_save_at = max(now, nextafter(self._last_save_at, inf))
        send.saved_at.append(self._last_save_at)
        record = {self.number_field: write.fields.get("no"), "receipt": send.name}
        success = as_json(record, 201 if write.method == "POST" else 200)
        self._keys[write.account, key] = _Key(now + KEY_LIFETIME + _KEY_GRACE, (request.path, request.body), success)
        if write.kind == "order":
            self._orders.setdefault((write.account, write.record), (now + self._lag, record))
        elif write.kind == "delete":
            self._orders.pop((write.account, write.record), None)
        return success

    def _search(self, request):
        no = unquote(request.path.partition("no=")[2])
        shows_at, record = self._orders.get((_account_of(request), f"/orders/{no}"), (inf, None))
        items = [record] if shows_at <= self._history.now() else []
        if not items and self.number_field == "number":  # this API's search matches loosely
            items = [{"id": no, "number": f"{no}0", "receipt": "another order"}]
        self._history.note("API is searched for", no, "and has", self.search_fails_with or items)
        return SEARCH_FAULTS.get(self.search_fails_with) or as_json({"items": items})


SEARCH_FAULTS = {
    "a gateway's 404": reply(404),
    "a 500": reply(500),
    "an error in a 200": as_json({"error": "the search timed out"}),
}


def _account_of(request):
    token = request.headers.get("authorization", "").removeprefix("Bearer ")
    return token.partition(".")[0] or request.headers.get("x-username", "company")
