"""The admin port's routes."""

import logging
import re
from collections.abc import Mapping
from importlib.resources import files

from aiohttp import web

from proxy.admin.status import Status
from proxy.ca.loader import Certificates
from proxy.failure import StartError
from proxy.observe.log import json_line
from proxy.observe.metrics import Metrics

_PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/status.js": ("status.js", "text/javascript"),
    "/parts.js": ("parts.js", "text/javascript"),
    "/night.js": ("night.js", "text/javascript"),
    "/dom.js": ("dom.js", "text/javascript"),
    "/status.css": ("status.css", "text/css"),
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


def admin_server(status: Status, metrics: Metrics, certificates: Certificates) -> web.Server:
    async def content(path: str, query: Mapping[str, str]) -> tuple[int, str, bytes]:
        match path:
            case "/healthz":
                return 200, "text/plain", b"ok\n"
            case "/readyz":
                return (200, "text/plain", b"ready\n") if not status.stopping else (503, "text/plain", b"stopping\n")
            case "/metrics":
                return 200, "text/plain; version=0.0.4", metrics.exposition()
            case "/status.json":
                if (most := query.get("hosts")) is not None and not re.fullmatch("[0-9]{1,9}", most):
                    return 400, "text/plain", b"`hosts` is how many to describe, as in /status.json?hosts=50\n"
                described = await status.with_last_day(None if most is None else int(most))
                return 200, "application/json", json_line(described)
            case "/night.json":
                if (night := await status.last_day.read()) is None:
                    return 503, "text/plain", b"The journal cannot be read. `outrigger journal` says why.\n"
                return 200, "application/json", json_line(night)
            case "/search.json":
                if not query.get("q", "").strip():
                    return 400, "text/plain", b"Say what to look for, as in /search.json?q=order-4711\n"
                return 200, "application/json", json_line(await status.search(query["q"]))
            case "/ca.pem" | "/ca.crl":
                try:
                    authority = await certificates.authority()
                except StartError:
                    return 503, "text/plain", b"The CA cannot be kept. `outrigger ca` says why.\n"
                if path == "/ca.pem":
                    return 200, "application/x-pem-file", authority.pem
                if authority.crl is None:
                    return 404, "text/plain", b"The proxy signs no revocation list for the CA in server.ca.\n"
                return 200, "application/pkix-crl", authority.crl
        if path in _PAGE_FILES:
            name, content_type = _PAGE_FILES[path]
            return 200, content_type, (files(__package__) / "page" / name).read_bytes()
        return 404, "text/plain", b"Try /, /metrics, /healthz, /readyz, /status.json, /night.json or /search.json.\n"

    async def handle(request: web.BaseRequest) -> web.Response:
        if request.method not in ("GET", "HEAD"):
            return web.Response(status=405, text="The admin port changes nothing.\n", headers={"Allow": "GET, HEAD"})
        status_code, content_type, body = await content(request.path, request.query)
        if content_type != "application/pkix-crl":
            content_type += "; charset=utf-8"
        return web.Response(status=status_code, body=body, headers={"Content-Type": content_type, **_HEADERS})

    quiet = logging.getLogger("outrigger.admin")
    quiet.disabled = True  # aiohttp logs a traceback for each malformed request, which it has already answered
    return web.Server(handle, access_log=None, logger=quiet, keepalive_timeout=75)
