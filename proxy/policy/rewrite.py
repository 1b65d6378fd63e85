"""The changes that a policy asks for, to requests and to the links in replies."""

import re
from urllib.parse import parse_qsl

from proxy.addresses import DEFAULT_PORTS, Url, join_authority
from proxy.config.models import ApiVersion, HeaderEdits
from proxy.message import Reply, Request

_VERSION = re.compile(r"0*([1-9][0-9]?)")
_ACCEPT_VERSION = re.compile(r';\s*v\s*=\s*"?([^\s",;]*)', re.I)
_LINKS = re.compile(r"(\r\n(?:location|link):)([^\r]*)", re.I | re.A)
_COOKIES = re.compile(r"(\r\nset-cookie:[^;\r]*)([^\r]*)", re.I | re.A)


def edit_headers(request: Request, edits: HeaderEdits) -> None:
    for name in edits.remove:
        request.remove(name)
    for name, value in edits.set.items():
        request.set(name, value)
    for name, value in edits.default.items():
        if name not in request.headers:
            request.add(name, value)


def set_api_version(request: Request, settings: ApiVersion) -> tuple[int, bool]:
    """Returns the version, and whether it is the default for want of a valid one."""
    query = parse_qsl(request.target.partition("?")[2])
    named = (
        *_ACCEPT_VERSION.findall(",".join(request.headers.getall("Accept", []))),
        *request.headers.getall(settings.header, []),
        *(value for name, value in query if name == settings.query),
    )
    version = next((int(found[1]) for text in named if (found := _VERSION.fullmatch(text))), None)
    request.set(settings.header, str(version or settings.default))
    return version or settings.default, version is None


def point_links_back(reply: Reply, upstream: Url, base: str) -> None:
    """Makes `Location` and `Link` that lead into `upstream` lead to `base`, which the client knows."""
    host = re.escape(join_authority(upstream.host, None))
    port = f"(?::{upstream.port})" + ("?" if upstream.port == DEFAULT_PORTS[upstream.scheme] else "")
    prefix = rf"{re.escape(upstream.path)}(?![^/?#>])"
    absolute = re.compile(rf"(?i:(?:{upstream.scheme}:)?//{host}\.?{port}){prefix}")

    def back(link: str) -> str:
        if found := absolute.match(link):
            return base + link[found.end() :]
        if upstream.path and (found := re.match(prefix, link)):
            rest = link[found.end() :]
            return "/" + rest.lstrip("/") if not rest.startswith("//") else base + rest
        return link

    def field(found: re.Match[str]) -> str:
        if found[1].lower().endswith("link:"):
            return found[1] + re.sub(r"<([^<>]*)>", lambda link: f"<{back(link[1])}>", found[2])
        return f"{found[1]} {back(found[2].strip())}"

    reply.block = _LINKS.sub(field, reply.block)


def point_cookies_back(reply: Reply, upstream: Url, *, secure: bool) -> None:
    """A client drops a cookie of another domain, and never returns one for another path or scheme."""

    def attribute(text: str) -> str:
        name, _, value = (part.strip() for part in text.partition("="))
        if name.lower() == "domain" or (name.lower() == "secure" and not secure):
            return ""
        if name.lower() == "path" and upstream.path and value.startswith("/"):
            if f"{upstream.path}/".startswith(f"{value.rstrip('/')}/"):  # it covers all that the client can reach
                return f"; {name}=/"
            if value.startswith(f"{upstream.path}/"):
                return f"; {name}={value.removeprefix(upstream.path)}"
        return f";{text}"

    reply.block = _COOKIES.sub(lambda found: found[1] + "".join(map(attribute, found[2].split(";")[1:])), reply.block)
