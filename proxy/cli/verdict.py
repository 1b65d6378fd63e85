"""What happens to one call on a bad night, in plain words, for `explain`."""

from math import inf

from multidict import CIMultiDict

from proxy.config.models import Policy
from proxy.config.selectors import Content, one_value
from proxy.config.values import format_duration
from proxy.message import Reply, Request
from proxy.policy.idempotency import idempotency_of
from proxy.policy.signatures import signature_of
from proxy.policy.verdict import first_match

LABELS = {
    "lost_reply": "A lost reply",
    "throttled": "A 429",
    "outage": "An outage",
    "resend": "The client resends",
    "repeatable": "Repeatable",
}


class CallInWords:
    def __init__(self, policy: Policy, request: Request, body: bytes) -> None:
        self._policy = policy
        self._method = request.method
        self._has_own_key = bool(request.headers.get(policy.idempotency.header or ""))
        keyed = request.copy()
        if policy.idempotency.generate and policy.idempotency.header:
            keyed.set(policy.idempotency.header, "generated")
        self.idempotency = idempotency_of(policy, keyed)
        signature = signature_of(request, body, policy)
        self._has_nonce = signature.has_nonce
        self._expires = signature.life < inf
        self._is_stored = bool(policy.outbox) and self.idempotency.write and not self._expires
        content = Content(request.target, request.headers, body)
        self._lacks_reference = not policy.reference or (
            bool(body) and not all(one_value(selector, content) for selector in policy.reference)
        )

    def in_words(self) -> dict[str, str]:
        answers = self._lost_reply(), self._throttled(), self._outage(), self._resend(), self._repeatable()
        words = dict(zip(LABELS, answers, strict=True))
        cache = self._policy.cache if self._method == "GET" and not self.idempotency.write else None
        if cache is not None:
            words["resend"] = "It joins the attempt that its client gave up on, if any. Else it is a new call."
        if cache is not None and cache.stale:
            stand_in = f"A kept reply stands in, for {format_duration(cache.stale)} beyond its freshness. With none:"
            words |= {name: f"{stand_in} {words[name]}" for name in ("lost_reply", "throttled", "outage")}
        if self._policy.follow is not None:
            words["resend"] = (
                f"A copy joins the operation that the proxy follows for it, if any. Else: {words['resend']}"
            )
        return words

    def _lost_reply(self) -> str:
        call = self.idempotency
        if call.repeatable and not (call.conditional or self._has_nonce) and self._policy.retry.attempts > 1:
            is_a_risk = not call.write and self._method in ("POST", "PATCH")
            return f"It is sent again, {self._attempts()}." + " If it saves anything, that is saved twice." * is_a_risk
        if not call.write:
            return "It is not sent again, and the client gets a 502."
        if self._policy.lookup is None or self._lacks_reference:
            return "It is not sent again. The client gets `outcome_unknown`, and the journal lists it for a person."
        if self._policy.lookup.after is None:
            return "A lookup asks the API for it. If it is not found, the journal lists it for a person."
        return "A lookup asks the API for it. It is sent again only if that proves it missing."

    def _throttled(self) -> str:
        retry = self._policy.retry
        refusal = Reply.made(429, "text/plain", b"")
        rule = first_match(self._policy.replies, 429, Content("", CIMultiDict(), refusal.body))
        may_have_saved = rule is not None and rule.not_processed is False
        if self._is_stored and not may_have_saved:
            return "It is sent again after the pause, as a job if that takes long. The client then gets a 202."
        did_nothing = not may_have_saved and (429 in retry.not_processed or (rule is not None and rule.resends_any))
        is_final = self._has_nonce or retry.throttled_attempts == 1 or (rule is not None and rule.means == "final")
        if (self.idempotency.repeatable or did_nothing) and not is_final:
            return f"It is sent again after the pause, if that ends within {self._wait()}."
        if is_final or may_have_saved:
            return f"The client gets the 429.{self._if_not_resent()}"
        cure = "If this API saves nothing then, `retry: {not_processed: [429]}` has it sent again."
        return f"The client gets the 429.{self._if_not_resent()} {cure}"

    def _outage(self) -> str:
        if self._is_stored and (outbox := self._policy.outbox):
            return f"The client gets a 202, and the outbox keeps trying for {format_duration(outbox.keep)}."
        fate = self._if_not_resent()
        if self._expires and self._policy.outbox and self.idempotency.write:
            fate += " Its signature expires, so it becomes no job unless `aws` signs it anew."
        if self._policy.retry.attempts == 1:
            return f"The client gets a 502 at once.{fate}"
        return f"It is tried {self._attempts()}, and then the client gets a 502.{fate}"

    def _resend(self) -> str:
        policy = self._policy
        keys = self._policy.idempotency
        if not self.idempotency.write:
            return "It is sent, as a new call."
        if policy.once and not self._lacks_reference:
            return f"Its reference is saved at most once in {format_duration(policy.once)}, however it is sent."
        if policy.once:
            return "This call has no reference, so it is stopped only if identical, and while the first is in doubt."
        if self._has_own_key:
            return f"It is sent. With the same {keys.header}, an API that honours that saves it once."
        if keys.dedupe or (policy.lookup and not self._lacks_reference):
            return "It is stopped while the first is in doubt. After a clear answer, or in a rerun, it is saved again."
        if self.idempotency.by_method:
            return f"It is sent, which is safe for a {self._method}."
        return "It is sent, and can be saved twice. A `reference` with `once: true` prevents that."

    def _repeatable(self) -> str:
        call = self.idempotency
        keys = self._policy.idempotency
        if call.by_method and self._method not in self._policy.retry.methods:
            return "Yes, as it is git's fetch, which only reads."
        if call.by_method:
            return f"Yes, as {self._method} is in `retry.methods`."
        if call.repeatable:
            return f"Yes, as it has an idempotency key ({keys.header})."
        if keys.header is None:
            return "No, and `idempotency.header` is off."
        if self._policy.once and not keys.is_confirmed:
            return f"No. An {keys.header} header would make it so, if `idempotency.header` named it."
        return f"No. An {keys.header} header would make it so, if the API honours that."

    def _attempts(self) -> str:
        attempts = self._policy.retry.attempts
        return f"for up to {self._wait()}" if attempts == inf else f"up to {attempts} times in all"

    def _wait(self) -> str:
        timeouts = self._policy.timeouts
        longest = min(timeouts.wait, timeouts.total, inf if self.idempotency.repeatable else timeouts.write_wait)
        return "the client's patience" if longest == inf else format_duration(longest)

    def _if_not_resent(self) -> str:
        if not self.idempotency.write:
            return ""
        fate = "the journal lists it" if self._policy.once else "it is lost"
        return f" Unless the client sends it again, {fate}."
