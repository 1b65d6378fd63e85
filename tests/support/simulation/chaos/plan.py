"""What a seed decides before it plays: the proxy's file, how it is deployed, and what kind of API it faces."""

from dataclasses import dataclass
from random import Random

KEY_LIFETIME = 6
LOOKUP_AFTER = 2
CLIENTS = {"ann": "10.0.0.1", "bob": "10.0.0.2"}
FIRST_SEED_WITH_A_LOGIN = 1_000_000  # a range of their own, so that the seeds of rare cases keep their stories
_LOGIN = {"url": "/login", "json": {"user": "proxy"}, "token": {"json": "token"}, "set": {"X-Session": "{token}"}}
_SEEDS_FOR_A_FILE = 5  # so that compiling the file is a small part of their time
_OUTBOXES = [{"after": 0}, {"after": 0}, {"after": 1}, {"after": 3, "parallel": 3}, {"after": 1, "keep": 8}]


@dataclass(frozen=True)
class Plan:
    instances: int
    on_database: bool
    names_clients: bool
    outbox: dict | None
    outbox_is_for_all: bool  # or only for POST /orders
    has_reference: bool
    has_lookup: bool
    once: bool
    dedupe: bool
    ignores_stamps: bool
    generates_keys: bool
    trusts_keys: bool
    api_honours_keys: bool
    trusts_503: bool
    other_settings: dict

    def policy(self):
        idempotency = {"lifetime": KEY_LIFETIME, "dedupe": self.dedupe and "1h", "generate": self.generates_keys}
        policy = {"idempotency": idempotency, **self.other_settings}
        orders = {"match": "POST /orders"}
        if not self.trusts_keys:
            idempotency["header"] = False
        if self.ignores_stamps:
            idempotency["ignore"] = ["sent_at", "X-Nonce"]
        if self.trusts_503:
            policy["retry"] = {"backoff": {"max": 2}, "not_processed": [429, 503]}
        if self.outbox:
            (policy if self.outbox_is_for_all else orders)["outbox"] = self.outbox
        if self.has_reference:
            orders["reference"] = {"json": "no"}
        if self.has_lookup:
            orders["lookup"] = {"url": "/orders?no={reference}", "found": {"json": "items"}, "after": LOOKUP_AFTER}
        if self.once:
            orders["once"] = True
        return policy | {"routes": [orders]}

    def clients(self):
        return {name: {"addresses": [address]} for name, address in CLIENTS.items()} if self.names_clients else None


def plan_of(seed):
    random = Random(f"plan {seed // _SEEDS_FOR_A_FILE}")

    def sometimes(share):
        return random.random() < share

    has_reference = sometimes(0.8)
    once = sometimes(0.5) and has_reference
    api_honours_keys = sometimes(0.7)
    return Plan(
        instances=random.choice((1, 2)),
        on_database=sometimes(0.3),
        names_clients=sometimes(0.3),
        outbox=random.choice(_OUTBOXES) if sometimes(0.6) else None,
        outbox_is_for_all=sometimes(0.7),
        has_reference=has_reference,
        has_lookup=sometimes(0.5) and has_reference,
        once=once,
        dedupe=sometimes(0.5),
        ignores_stamps=sometimes(0.4),
        generates_keys=sometimes(0.3) and api_honours_keys,
        trusts_keys=api_honours_keys or once,  # `once` has to hold even if the file trusts a key that the API ignores
        api_honours_keys=api_honours_keys,
        trusts_503=sometimes(0.3),
        other_settings={
            "retry": random.choice(({"backoff": {"max": 2}}, {"backoff": {"max": 2}, "attempts": 1})),
            "rate_limit": random.choice(({}, {}, "1/s", {"concurrency": 1})),
            "timeouts": random.choice(({}, {"total": 4, "attempt": 2.5})),
            **({"login": _LOGIN} if seed >= FIRST_SEED_WITH_A_LOGIN else {}),
        },
    )
