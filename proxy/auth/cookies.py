"""A session cookie that the proxy holds stands among the client's own cookies."""

from collections.abc import Collection

from proxy.message import Request


def cookie_of(text: str) -> tuple[str, str]:
    """The name and the value, of a pair or a `Set-Cookie`."""
    name, _, value = text.partition(";")[0].partition("=")
    return name.strip(), value.strip()


def cookie_names(header: str) -> set[str]:
    return {cookie_of(pair)[0] for pair in header.split(";")}


def replace_cookies(request: Request, names: Collection[str], new: str = "") -> None:
    pairs = (pair.strip() for header in request.headers.getall("Cookie", ()) for pair in header.split(";"))
    others = [pair for pair in pairs if cookie_of(pair)[0] not in names]
    if header := "; ".join(filter(None, (*others, new))):
        request.set("Cookie", header)
    else:
        request.remove("Cookie")
