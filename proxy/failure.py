"""The words for what can go wrong. One word serves the reply, the log, the metric and the docs."""

from collections.abc import Sequence
from typing import NamedTuple


class Kind(NamedTuple):
    status: int
    proxy_status: str  # RFC 9209, section 2.3
    message: str


KINDS = {
    "bad_request": Kind(400, "http_request_error", "The request is not valid HTTP/1."),
    "forbidden": Kind(403, "http_request_denied", "The proxy's configuration does not allow this call."),
    "unauthorized": Kind(
        407, "http_request_denied", "Log in as one of the proxy's clients, as in http://name:password@proxy:3128."
    ),
    "duplicate": Kind(
        409,
        "http_request_denied",
        "A write with this reference was already saved or accepted, so this one was not sent.",
    ),
    "client_timeout": Kind(408, "http_request_error", "The request did not arrive in time. Send it again."),
    "head_too_large": Kind(431, "http_request_error", "Send a head of at most 128 KiB and 256 fields."),
    "loop": Kind(
        508, "proxy_loop_detected", "This call would come back to the proxy. Address it to the API, not the proxy."
    ),
    "rate_limited": Kind(
        429, "http_request_error", "The call cannot be sent within its rate limit in time. Retry after Retry-After."
    ),
    "paused": Kind(429, "http_request_error", "The API asked for a pause. Retry after Retry-After."),
    "cancelled": Kind(499, "http_request_error", "The client closed its connection, so the call was cancelled."),
    "internal_error": Kind(500, "proxy_internal_error", "The proxy failed. Look up the correlation ID in its log."),
    "dns_failed": Kind(502, "dns_error", "The API's name does not resolve. Check the name and the proxy's DNS."),
    "connect_failed": Kind(
        502, "connection_refused", "The API does not accept connections. Check its address, or retry later."
    ),
    "tls_failed": Kind(502, "tls_protocol_error", "TLS with the API failed. Check that this port speaks TLS."),
    "upstream_closed": Kind(502, "connection_terminated", "The API closed the connection unanswered. Retry later."),
    "bad_response": Kind(502, "http_protocol_error", "The API's reply is not valid HTTP/1. Check scheme and port."),
    "token_failed": Kind(
        502, "proxy_configuration_error", "No token could be fetched. Check this host's oauth2 or login settings."
    ),
    "circuit_open": Kind(
        503, "destination_unavailable", "The API keeps failing, so calls are held back. Retry after Retry-After."
    ),
    "journal_failed": Kind(
        503,
        "proxy_internal_error",
        "The proxy cannot use its journal, so it cannot keep this write from being saved twice. It was not sent.",
    ),
    "outbox_failed": Kind(
        503,
        "proxy_internal_error",
        "The proxy cannot use its outbox, so this write was neither accepted nor sent. Retry after Retry-After.",
    ),
    "job_not_found": Kind(404, "proxy_internal_response", "No job has this ID. A delivered one is kept for a day."),
    "job_expired": Kind(410, "proxy_internal_response", "The job was not delivered in time, and is no longer tried."),
    "shutting_down": Kind(503, "proxy_internal_response", "The proxy is stopping. Retry after Retry-After."),
    "connect_timeout": Kind(
        504, "connection_timeout", "Connecting to the API took too long. Check the route to it, or timeouts.connect."
    ),
    "upstream_timeout": Kind(
        504, "http_response_timeout", "The API did not answer in time. Retry later, or raise this host's timeouts."
    ),
    "outcome_unknown": Kind(
        502,
        "http_response_incomplete",
        "The call was sent but not answered, so it may have taken effect. Check with the API before repeating it.",
    ),
    "operation_failed": Kind(
        502, "proxy_internal_response", "The API accepted the call, and its operation then failed."
    ),
    "not_cached": Kind(
        504, "proxy_internal_response", "The request says `only-if-cached`, and no fresh reply is kept."
    ),
    "upstream_error": Kind(502, "proxy_internal_response", "The API answered with an error page. See the status."),
}


class Failure(Exception):
    """Why an attempt, or a whole call, got no reply."""

    def __init__(
        self,
        code: str,
        message: str | None = None,
        *,
        detail: str | None = None,
        sent: bool = False,
        transient: bool = False,
        unfinished: bool = False,
        timeout: tuple[str, float] | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(code)
        self.code = code
        self.status, self.proxy_status, usual_message = KINDS[code]
        self.message = message or usual_message
        self.detail = detail  # for the log alone
        self.sent = sent  # the request may have arrived
        self.transient = transient  # another attempt may fare better
        self.unfinished = unfinished  # the client did not finish its request
        self.timeout = timeout  # the setting that ran out, and its seconds
        self.retry_after = retry_after
        self.fields: Sequence[tuple[str, str]] = ()  # for the client's answer

    def without_frames(self) -> "Failure":
        """For one that is caught and kept. Its frames, and those of what it was raised from, refer back to the call.

        That cycle would keep the call's files open until a collection of garbage, which is rare in an idle proxy.
        """
        self.__traceback__ = self.__context__ = self.__cause__ = None
        return self

    def as_unknown(self) -> "Failure":
        unknown = Failure("outcome_unknown", detail=self.detail or self.code, sent=True, timeout=self.timeout)
        if self.timeout:
            unknown.status = 504
            unknown.proxy_status = "http_response_timeout"
        return unknown


class BrokenBody(Exception):
    """A body can no longer end cleanly."""


class BodyCutShort(BrokenBody):
    """Its connection closed first."""


class StartError(Exception):
    """A command cannot go on. The message is the whole story, and the exit status is 2."""
