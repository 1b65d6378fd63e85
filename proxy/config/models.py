"""Every setting, with its default. The descriptions become the JSON Schema and the reference in the docs.

These are plain dataclasses, validated through pydantic: the data path reads them, and slots are faster to
read than a pydantic model's attributes.
"""

import dataclasses
import os
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import Path
from typing import Annotated, Literal

import platformdirs
from pydantic import ConfigDict, Field

from proxy.addresses import Address
from proxy.config import fields as f

CREDENTIALS = ("oauth2", "login", "aws")  # the blocks of a policy by which the proxy authorizes each attempt
BEARER = {"Authorization": "Bearer {token}"}


class Settings:
    __slots__ = ()
    __pydantic_config__ = ConfigDict(extra="forbid")


class _Default(float):
    """A default value. Its type tells it from the same number written in the file."""


@dataclass(frozen=True, slots=True)
class Timeouts(Settings):
    connect: f.Timeout = 5
    """Time for DNS, TCP and TLS."""
    attempt: f.Timeout = 900
    """Time from sending the request to the reply's headers."""
    idle: f.Timeout = 900
    """Silence within a body."""
    total: f.Timeout = _Default(1800)  # noqa: RUF009 (a number, as are the next two)
    """The same for the whole call, with its waits and retries. Set it just below the client's timeout."""
    wait: f.Wait = _Default(90)  # noqa: RUF009
    """Total time in queues, pauses and backoff. If you set `total`, that is the default."""
    write_wait: f.Wait = _Default(20)  # noqa: RUF009
    """The same for a call that is not repeatable."""
    signature: Annotated[f.PositiveDuration | None, f.OrOff] = None
    """How long the API accepts a signature with a timestamp or nonce. Unset, 4 s, or 5 minutes for AWS."""

    def __post_init__(self) -> None:
        for name in ("wait", "write_wait"):
            if self.has_total and isinstance(getattr(self, name), _Default):
                object.__setattr__(self, name, self.total)

    @property
    def has_total(self) -> bool:
        """Whether the file says how long the client waits."""
        return not isinstance(self.total, _Default) and self.total < inf

    def is_unset(self, name: str) -> bool:
        """Whether the file leaves this timeout open, so that a profile may give it."""
        return isinstance(getattr(self, name), _Default | None)


@dataclass(frozen=True, slots=True)
class Backoff(Settings):
    base: f.Duration = 0.2
    """The first delay. Each further one doubles."""
    max: f.Duration = 30
    """The longest delay, unless the API asks for more."""
    jitter: Annotated[Literal["full", "equal"], f.AnyCase] = "full"
    """`full` waits between none and all of the delay, `equal` between half and all of it."""


@dataclass(frozen=True, slots=True)
class Retry(Settings):
    attempts: f.Attempts = 4
    """Attempts for a call, the first included. `unlimited` goes on until the call's deadline."""
    throttled_attempts: f.Count = 10
    """Attempts that are throttled, counted separately."""
    statuses: f.Statuses = frozenset({408, 429, 502, 503, 504})
    """Statuses after which a repeatable call is sent again. `5xx` stands for a whole class."""
    methods: Annotated[frozenset[f.Method], f.Listed] = frozenset({"GET", "HEAD", "OPTIONS", "PUT", "DELETE"})
    """Methods that are safe to repeat. A GET or POST counts as a read only if it is listed."""
    not_processed: Annotated[frozenset[f.Status], f.Listed] = frozenset()
    """Statuses that mean the API did nothing, so any call is sent again."""
    backoff: Backoff = field(default_factory=Backoff)
    """The delay between attempts."""
    budget: f.CountOrZero = 100
    """Retries that may fail before a host gets no more. Successes and quiet time refill it."""
    max_body: f.Size = 64 << 20
    """The largest request body that is kept for a resend."""


Meaning = Literal["throttled", "temporary", "final", "spent", "settled", "unknown", "token_expired"]
Scope = Literal["call", "endpoint", "credential", "host"]


@dataclass(frozen=True, slots=True)
class ReplyRule(Settings):
    means: Annotated[Meaning, f.AnyCase]
    """`throttled`, `temporary`, `final`, `spent`, `settled`, `unknown` or `token_expired`."""
    status: f.Statuses = frozenset()
    """The statuses that the rule is for, such as `429` or `4xx`. Unset, any."""
    when: f.Conditions = ()
    """Conditions on the reply."""
    not_processed: bool | None = None
    """`true`: the API did nothing, so any call may be sent again. `false`: it may have, whatever the status says."""
    wait: f.Seconds | None = None
    """A duration, or a selector for seconds. A wait in the headers wins."""
    scope: Annotated[Scope | None, f.AnyCase] = None
    """What pauses at once: `call`, `endpoint`, `credential` or `host`. Unset, it is learned."""

    @property
    def resends_any(self) -> bool:
        """Whether even a write may be sent again. With `settled`, `not_processed` means refused for good."""
        return self.means == "spent" or (bool(self.not_processed) and self.means != "settled")

    def doubting(self) -> "ReplyRule":
        """The same rule, but for its claim that the API did nothing. So it lets no write be sent again."""
        if not self.resends_any:
            return self
        return replace(self, not_processed=False, means="final" if self.means == "spent" else self.means)


@dataclass(frozen=True, slots=True)
class Free(Settings):
    status: f.Statuses
    """The statuses of those replies, such as `304`."""
    when: f.Conditions = ()
    """Conditions on the request as it was sent."""


@dataclass(frozen=True, slots=True)
class Cost(Settings):
    estimate: f.Amount | None = None
    """What a call reserves: a number, or a selector on the request. Unset, what the route's calls lately cost."""
    actual: f.Selector | None = None
    """A selector on the reply for what the call did cost."""
    free: Free | None = None
    """Replies that count against no rate."""


@dataclass(frozen=True, slots=True)
class Allowance(Settings):
    remaining: f.Selector
    """A selector on the reply for what is left in the bucket."""
    refill: f.Amount
    """What flows back each second: a number or a selector."""
    size: f.Amount | None = None
    """What the bucket holds. Unset, the most that was seen in it."""


@dataclass(frozen=True, slots=True)
class RateLimit(Settings):
    rate: Annotated[tuple[f.Rate, ...], f.Listed] = ()
    """One rate or several. `rate_limit: 100/min` is short for `{rate: 100/min}`."""
    burst: f.Count | None = None
    """Makes the shortest rate a token bucket of this size."""
    concurrency: Annotated[f.Count | None, f.OrOff] = None
    """Calls under way at once, until their replies end."""
    per: Annotated[tuple[f.HeaderOrSelector, ...], f.Listed] = ()
    """Request headers or selectors. Each value gets its own limits and pauses."""
    allowance: Allowance | None = None
    """A bucket that the API reports in its replies."""
    name: f.Text | None = None
    """Limits with the same name are one limit."""
    queue: f.CountOrZero = 10_000
    """Calls that may wait for this limit."""
    adaptive: bool = True
    """Learn the API's limit from its headers and 429s."""

    @property
    def repeats_a_period(self) -> bool:
        return len({(rate.period, bool(rate.unit)) for rate in self.rate}) < len(self.rate)


@dataclass(frozen=True, slots=True)
class Breaker(Settings):
    failures: f.Count = 5
    """Failed attempts in a row (no reply, or 5xx) that open the circuit."""
    cooldown: f.PositiveDuration = 30
    """Time until one call probes."""


class _Assumed(str):
    """A default that neither the file nor a profile has confirmed."""


@dataclass(frozen=True, slots=True)
class IdempotencySettings(Settings):
    header: Annotated[f.HeaderName | None, f.OrOff] = _Assumed("Idempotency-Key")  # noqa: RUF009 (a string)
    """A call that carries this header is repeatable."""
    generate: bool = False
    """Give each keyless write a key. Only for APIs that honour one."""
    lifetime: f.PositiveDuration = 300
    """How long the API remembers a key."""
    dedupe: Annotated[f.PositiveDuration | None, f.OrOff] = None
    """For this long, stop resends of a write whose reply the client missed."""
    ignore: Annotated[frozenset[f.Text], f.Listed] = frozenset()
    """Headers, query parameters and body fields that change with each try."""

    @property
    def is_confirmed(self) -> bool:
        """Whether the file or a profile says that the API honours keys."""
        return self.generate or not isinstance(self.header, _Assumed | None)


@dataclass(frozen=True, slots=True)
class Lookup(Settings):
    url: f.LookupUrl
    """The search's path and query. Put `{reference}` here, in `body` or in `headers`."""
    found: f.Selector
    """A selector on its reply for the record, or a list of records."""
    after: Annotated[f.PositiveDuration | None, f.OrOff] = None
    """The longest that the API takes to save and show a write. Unset, absence proves nothing."""
    method: Annotated[Literal["GET", "POST"], f.UpperCase] = "GET"
    """`GET` or `POST`. The search must change nothing."""
    headers: dict[f.HeaderName, f.Text] = dataclasses.field(default_factory=dict, hash=False)
    """The search's headers. A `body` needs a `Content-Type`."""
    body: f.Body | None = None
    """The search's body: JSON, XML or a form."""
    values: dict[f.Placeholder, f.Selector] = dataclasses.field(default_factory=dict, hash=False)
    """Named selectors on the write, to use as `{name}` like `{reference}`."""
    field: f.Text | None = None
    """The record's field for the reference, if the write names it differently."""
    status: f.Success | None = None
    """The client's status if its write is found. Unset, 201 if the route last gave that, else 200."""


@dataclass(frozen=True, slots=True)
class Acceptance(Settings):
    status: f.Success = 202
    """The status that a client gets when its write becomes a job."""
    body: f.Body | None = None
    """That reply's body. Unset, the job as JSON."""
    content_type: f.Text = "text/plain; charset=utf-8"
    """The type of `body`."""


@dataclass(frozen=True, slots=True)
class Outbox(Settings):
    after: f.Duration = 2.4
    """The longest that a client waits before its write becomes a job. `0` stores every write."""
    keep: f.PositiveDuration = 259_200
    """How long a job is tried."""
    parallel: f.Parallel = 1
    """Jobs of one host that are under way at once."""
    reply: Acceptance = field(default_factory=Acceptance)
    """The answer to a write that became a job."""


@dataclass(frozen=True, slots=True)
class Cache(Settings):
    fresh: f.Freshness = None
    """How long a reply is reused without asking the API, or `api` to obey its headers."""
    stale: Annotated[f.Duration | None, f.OrOff] = None
    """How much longer it is used while the API is down or throttles."""

    @property
    def is_by_the_api(self) -> bool:
        return self.fresh == "api"


@dataclass(frozen=True, slots=True)
class Follow(Settings):
    url: f.Selector | None = None
    """A selector on any 2xx for the URL to poll. Unset, the headers of a 202 name it."""
    until: f.Conditions = ()
    """Conditions on a poll's reply that mean success."""
    failed: f.Conditions = ()
    """Conditions on a poll's reply that mean failure."""
    result: f.Selector | None = None
    """A selector on the last poll's reply for the result's URL. Unset, that reply is the result."""


@dataclass(frozen=True, slots=True)
class Correlation(Settings):
    header: Annotated[f.HeaderName | None, f.OrOff] = "X-Correlation-ID"
    """The header that carries the call's ID."""


@dataclass(frozen=True, slots=True)
class HeaderEdits(Settings):
    set: dict[f.HeaderName, f.PrivateText] = field(default_factory=dict)
    """Headers to add, or to replace."""
    default: dict[f.HeaderName, f.PrivateText] = field(default_factory=dict)
    """Headers to add where the client sent none."""
    remove: Annotated[tuple[f.HeaderName, ...], f.Listed] = ()
    """Headers to drop."""


@dataclass(frozen=True, slots=True)
class Tls(Settings):
    ca: f.File | None = None
    """A PEM file of CAs to trust beside the system's."""
    cert: f.File | None = None
    """A PEM client certificate to show."""
    key: f.File | None = None
    """Its key, without a passphrase, unless `cert` holds it."""
    verify: bool = True
    """Verify the upstream's certificate."""
    legacy: bool = False
    """Allow old ciphers and TLS 1.0 towards this API."""
    required: bool = True
    """Refuse to send the file's credentials to a public address without TLS."""


@dataclass(frozen=True, slots=True)
class OAuth2(Settings):
    token_url: f.Url
    """The token endpoint."""
    client_id: f.PrivateText
    """The client's ID."""
    client_secret: f.PrivateText | None = field(default=None, repr=False)
    """The client's secret, optional with a `refresh_token`."""
    refresh_token: f.Secret | None = field(default=None, repr=False)
    """Use the refresh token grant, starting from this token."""
    params: dict[f.Text, f.PrivateText] = field(default_factory=dict, hash=False)
    """More fields for the form, such as `audience`."""
    scope: Annotated[tuple[f.Text, ...], f.Scopes] = ()
    """The scopes to ask for."""
    client_auth: Annotated[Literal["basic", "basic_raw", "body"], f.AnyCase] = "basic"
    """How the ID and secret are sent: `basic`, `basic_raw` (not form-encoded) or `body`."""


@dataclass(frozen=True, slots=True)
class Jwt(Settings):
    key: f.KeyFile = field(repr=False)
    """The private key's file: PEM, or a Google service account's JSON."""
    claims: f.JsonObject | None = field(default=None, repr=False)
    """The claims beside `iat` and `exp`."""


@dataclass(frozen=True, slots=True)
class Login(Settings):
    url: f.LoginUrl
    """Where to log in: a path at this API, or a whole URL."""
    token: f.TokenSelector
    """A selector on the reply for the token, or `{cookie: NAME}`."""
    method: Annotated[Literal["POST", "GET"], f.UpperCase] = "POST"
    """`POST` or `GET`."""
    headers: dict[f.HeaderName, f.PrivateText] = field(default_factory=dict, repr=False)
    """The login's headers."""
    json: Annotated[f.JsonObject | None, f.OrOff] = field(default=None, repr=False)
    """Its body, as JSON."""
    form: Annotated[dict[f.Text, f.PrivateBody] | None, f.OrOff] = field(default=None, repr=False)
    """Its body, as a form."""
    body: Annotated[f.PrivateBody | None, f.OrOff] = field(default=None, repr=False)
    """Any other body, such as XML. It needs a `Content-Type`."""
    jwt: Jwt | None = None
    """Sign a JWT for each login, to use as `{jwt}`."""
    set: dict[f.HeaderName, f.PrivateText] = field(default_factory=BEARER.copy)
    """The headers that each call gets, with `{token}` in them."""
    lifetime: f.Seconds = 3600.0
    """A duration, or a selector on the reply for seconds or a date."""


@dataclass(frozen=True, slots=True)
class Aws(Settings):
    services: Annotated[frozenset[f.AwsService], f.Listed]
    """The services to sign for, such as `sqs` or `execute-api`."""
    access_key_id: Annotated[f.AwsKey | None, f.OrEmpty] = field(default=None, repr=False)
    """The key's ID. Unset, the keys come from AWS's usual chain."""
    secret_access_key: Annotated[f.AwsKey | None, f.OrEmpty] = field(default=None, repr=False)
    """Its secret."""
    session_token: Annotated[f.AwsKey | None, f.OrEmpty] = field(default=None, repr=False)
    """The token of a temporary key."""


@dataclass(frozen=True, slots=True)
class ApiVersion(Settings):
    default: Annotated[int, Field(ge=1, le=99)]
    """The version of a call that names none."""
    header: f.HeaderName = "X-Api-Version"
    """The header that is read, and set."""
    query: f.Text = "v"
    """The query parameter that is read."""


@dataclass(frozen=True, slots=True)
class Snapshots(Settings):
    on_error: bool = True
    """Save calls that end in a 4xx or 5xx, and writes that enter the journal."""
    ids: Annotated[frozenset[f.Text], f.Listed] = frozenset()
    """Save calls with these correlation IDs."""
    window: f.PositiveDuration = 3600
    """Save for this long after the setting is loaded."""
    keep: f.PositiveDuration = 86_400
    """Delete each file after this long."""


@dataclass(frozen=True, slots=True)
class Policy(Settings):
    api: f.ApiName | None = None
    """The profile to apply, or `false` for none. Unset, the one for this host, if there is one."""
    timeouts: Timeouts = field(default_factory=Timeouts)
    """How long each step may take."""
    retry: Retry = field(default_factory=Retry)
    """What is sent again, and when."""
    replies: tuple[ReplyRule, ...] = ()
    """Rules that say what the API's replies mean."""
    cost: Cost | None = None
    """What a call counts as in a rate of tokens, points or units. `cost: 5` is short for `{estimate: 5}`."""
    rate_limit: RateLimit = field(default_factory=RateLimit)
    """How fast calls may go."""
    priority: Annotated[Literal["high", "normal", "low"], f.AnyCase] = "normal"
    """Which waiting calls go first: `high`, `normal` or `low`."""
    breaker: Breaker | None = None
    """Refuse calls at once while the API keeps failing."""
    idempotency: IdempotencySettings = field(default_factory=IdempotencySettings)
    """How writes are made safe to repeat."""
    reference: f.Reference = ()
    """A selector for a write's business key, such as `{json: order_no}`, or a list. The first is shown unmasked."""
    once: f.Once = None
    """Save each `reference` at most once: `true` for 30 days, or a duration."""
    lookup: Lookup | None = None
    """Settle a write in doubt by asking the API for its `reference`."""
    outbox: Outbox | None = None
    """Store writes during an outage, and deliver them later."""
    cache: Cache | None = None
    """Keep the replies to GETs. `cache: 60s` is short for `{fresh: 60s}`."""
    follow: Follow | None = None
    """After a 202, poll the operation, and give the client its result."""
    correlation: Correlation = field(default_factory=Correlation)
    """The ID that follows a call."""
    headers: HeaderEdits = field(default_factory=HeaderEdits)
    """Changes to request headers."""
    https: Annotated[Literal["intercept", "tunnel"] | None, f.AnyCase] = None
    """`intercept` or `tunnel`. Unset, a named host is intercepted and any other is tunnelled."""
    upstream: Annotated[f.BaseUrl | None, f.OrOff] = None
    """Send the calls to this URL instead. Its path is a prefix."""
    tls: Tls = field(default_factory=Tls)
    """TLS towards the upstream."""
    upstream_proxy: Annotated[f.ProxyUrl | None, f.OrOff] = None
    """Go through this proxy: `http://user:password@host:port`. Unset, `exec` takes the inherited one."""
    oauth2: OAuth2 | None = None
    """Fetch a token, and set `Authorization`."""
    login: Login | None = None
    """Log in, and give each call the token or cookie."""
    aws: Aws | None = None
    """Replace the client's SigV4 signature on each attempt."""
    api_version: ApiVersion | None = None
    """Set each call's API version as a header."""
    normalize_errors: bool = False
    """Give a 4xx or 5xx the proxy's JSON error body, unless it is JSON, XML or marked `no-transform`."""
    snapshots: Snapshots | None = None
    """Save masked copies of calls, for debugging."""

    @property
    def token_source(self) -> OAuth2 | Login | None:
        return self.oauth2 or self.login

    @property
    def resends_any(self) -> bool:
        """Whether some reply lets even a call that is not repeatable be sent again."""
        return bool(self.retry.not_processed or self.token_source) or any(rule.resends_any for rule in self.replies)


@dataclass(frozen=True, slots=True)
class RouteMatch(Settings):
    match: f.Text
    """`[METHOD] /path[?name=value]`, where `*` is one segment and `**` the rest. The first route that matches wins."""
    name: f.Text | None = None
    """The route's label in logs and metrics. Unset, it is the pattern."""
    when: f.Conditions = ()
    """Further conditions on the request, or headers with their values. `*` stands for any text."""


@dataclass(frozen=True, slots=True)
class Client(Settings):
    password: f.Secret | None = field(default=None, repr=False)
    """Its password, as in `HTTP_PROXY=http://name:password@proxy:3128`."""
    addresses: Annotated[tuple[f.Network, ...], f.Listed] = ()
    """Addresses or networks from which a call without a password is this client's."""
    hosts: Annotated[tuple[f.Text, ...], f.Listed] = ()
    """The only hosts that it may call, written as under `hosts`. Unset, any."""
    priority: Annotated[Literal["high", "normal", "low"] | None, f.AnyCase] = None
    """The priority of its calls, unless their host or route sets one."""
    rate_limit: dict[f.Text, f.LimitAsWritten] = field(default_factory=dict, hash=False)
    """Its own limit by host, on top of the host's: a rate, or `rate`, `burst` and `concurrency`."""


@dataclass(frozen=True, slots=True)
class Reverse(Settings):
    listen: f.Listen
    """The address that the client takes for its API."""
    upstream: f.BaseUrl
    """The real API. Its host's policy applies."""


@dataclass(frozen=True, slots=True)
class OwnCa(Settings):
    cert: f.File
    """The CA's PEM certificate."""
    key: f.File
    """Its PEM key, without a passphrase."""


@dataclass(frozen=True, slots=True)
class Log(Settings):
    level: Annotated[Literal["debug", "info", "warning", "error"], f.AnyCase] = "info"
    """`debug`, `info`, `warning` or `error`."""
    format: Annotated[Literal["auto", "json", "console"], f.AnyCase] = "auto"
    """`json` or `console`. `auto` is `console` on a terminal."""


@dataclass(frozen=True, slots=True)
class Server(Settings):
    listen: f.Listen = Address("127.0.0.1", 3128)  # noqa: RUF009 (a tuple)
    """The proxy's address. `"[::]:3128"` takes IPv6 and IPv4."""
    admin: f.Listen = Address("127.0.0.1", 9128)  # noqa: RUF009 (a tuple)
    """The address of the metrics, the health checks and the status page."""
    state_dir: f.Folder | None = None
    """The state folder. Unset, `$OUTRIGGER_STATE_DIR`, or on Linux `~/.local/state/outrigger`."""
    allow_clients: Annotated[tuple[f.Network, ...], f.Listed] | None = None
    """Addresses or networks that may use the proxy. Unset, loopback and the private ranges."""
    trusted_proxies: Annotated[tuple[f.Network, ...], f.Listed] = ()
    """Proxies whose `X-Forwarded-For` names the client in the log."""
    unlisted: Annotated[Literal["pass", "deny"], f.AnyCase] = "pass"
    """`deny` refuses hosts that the file does not name."""
    reverse: Annotated[tuple[Reverse, ...], f.Listed] = ()
    """Listeners for clients that have only a base URL to set."""
    ca: Annotated[OwnCa | None, f.OrOff] = None
    """Your own CA for interception. Unset, one is made in `state_dir`."""
    legacy_tls: bool = False
    """Accept TLS 1.0 and 1.1 from clients."""
    redis: Annotated[f.RedisUrl | None, f.OrOff] = field(default=None, repr=False)
    """A Redis or Valkey URL, for shared limits and pauses."""
    database: Annotated[f.DatabaseUrl | None, f.OrOff] = field(default=None, repr=False)
    """A PostgreSQL URL, for a shared journal. It needs `outbox_key`."""
    outbox_key: Annotated[f.Secret | None, f.OrEmpty] = field(default=None, repr=False)
    """The secret that encrypts jobs, kept replies and refresh tokens. Unset, one is made in `state_dir`."""
    outbox_size: f.Size = 1 << 30
    """Disk space for undelivered jobs. Finished writes may take as much again."""
    cache_size: f.Size = 1 << 30
    """Disk space for the cache."""
    notify: f.Receivers = field(default=(), repr=False)
    """Webhook or Apprise URLs that get a message when something needs attention."""
    tracing: Annotated[f.CollectorUrl | None, f.OrOff] = None
    """An OTLP/HTTP endpoint for traces, such as `http://collector:4318`."""
    drain: f.Duration = 25
    """On a stop, the time that attempts under way get to finish."""
    log: Log = field(default_factory=Log)
    """The log on standard output."""

    @property
    def state_folder(self) -> Path:
        named = self.state_dir or os.environ.get("OUTRIGGER_STATE_DIR")
        return Path(named) if named else platformdirs.user_state_path("outrigger", appauthor=False)
