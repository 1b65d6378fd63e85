"""How an inner policy overrides an outer one: key by key, a list replacing a list, `false` turning a block off."""

from proxy.config.document import Items, Place, Table
from proxy.config.values import is_off, is_on

# Each block, and what `false` makes of it. None leaves no block at all.
BLOCKS: dict[str, dict[str, object] | None] = {
    "timeouts": dict.fromkeys(("connect", "attempt", "idle", "total", "wait", "write_wait"), "off"),
    "retry": {"attempts": 1, "throttled_attempts": 1},
    "retry.backoff": {"base": 0},
    "rate_limit": {"adaptive": False},
    "rate_limit.allowance": None,
    "cost": None,
    "cost.free": None,
    "idempotency": {"header": None},
    "lookup": None,
    "outbox": None,
    "outbox.reply": {},
    "cache": None,
    "follow": None,
    "correlation": {"header": None},
    "headers": {},
    "headers.set": {},
    "headers.default": {},
    "tls": {},
    "breaker": None,
    "oauth2": None,
    "oauth2.params": {},
    "login": None,
    "login.headers": {},
    "login.jwt": None,
    "aws": None,
    "api_version": None,
    "snapshots": None,
}
# The key that a bare value sets, as in `rate_limit: 10/s`.
_SHORT_FOR = {"rate_limit": "rate", "cost": "estimate", "cache": "fresh"}


def inherit(outer: Table, inner: Table, block: str = "") -> Table:
    merged = _still_in_force(outer, inner, block)
    merged.place = inner.place
    for key, value in inner.items():
        name = f"{block}.{key}" if block else key
        if name == "replies":
            merged.put(key, _replies(merged.get(key), value, inner.places[key]), inner.places[key])
        elif name not in BLOCKS:
            merged.put(key, value, inner.places[key])
        elif value is not None:
            merged.put(key, _block(name, merged.get(key), value, inner.places[key]), inner.places[key])
    return merged


def _replies(outer: Items | None, value: object, place: Place) -> Items:
    """The one list that adds to the outer one. The inner rules come first."""
    rules = Items()
    if is_off(value):
        rules.turned_off = True
        return rules
    if value is not None and not isinstance(value, Items):
        rules.put(value, place)
    for some in (value, outer):
        if isinstance(some, Items):
            for n, rule in enumerate(some):
                rules.put(rule, some.places[n])
    return rules


def _still_in_force(outer: Table, inner: Table, block: str) -> Table:
    """A copy of the outer block, less what the inner one cancels. One that is turned on again starts from defaults."""
    if outer.turned_off:
        return outer.without(*BLOCKS[block] or ())
    if block.startswith("headers."):
        return _without_headers(outer, list(inner))
    kept = outer.without()
    if block == "headers":  # what the inner policy removes, the outer one no longer adds
        removed = inner.get("remove")
        names = removed if isinstance(removed, list) else str(removed or "").split(",")
        for key in ("set", "default"):
            if isinstance(kept.get(key), Table):
                kept[key] = _without_headers(kept[key], names)
    return kept


def _without_headers(headers: Table, names: list[str]) -> Table:
    unwanted = {str(name).strip().lower() for name in names}
    return headers.without(*(name for name in headers if name.lower() in unwanted))


def _block(name: str, outer: object, value: object, place: Place) -> object:
    written = Table(place)
    if is_off(value):
        if (meaning := BLOCKS[name]) is None:
            return None
        for key, setting in meaning.items():
            written.put(key, setting, place)
        if name == "retry" and isinstance(outer, Table) and "methods" in outer:  # they say what a write is
            written.put("methods", outer["methods"], outer.places["methods"])
        written.turned_off = True
        return written
    if isinstance(value, Table):
        written = value
    elif name in _SHORT_FOR and not is_on(value):
        written.put(_SHORT_FOR[name], value, place)
    elif not is_on(value):
        return value  # validation names the fault
    return inherit(outer if isinstance(outer, Table) else Table(place), written, name)
