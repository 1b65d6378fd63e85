"""Model clients: they time out, resend, log in anew, stamp each try, and run again from the start."""

import asyncio
import json

from tests.support.simulation.chaos.history import Send, Write
from tests.support.simulation.chaos.plan import CLIENTS
from tests.support.simulation.peers import ClientEnd, Message

_SCRIPTS = [
    ["order"],
    ["order", "order"],
    ["order", "order", "order"],
    ["order", "line", "line"],
    ["order", "delete", "order again"],
    ["stock 5", "stock 3", "stock 5"],
    ["cart"],
]


def clients_of(stage, plan, history, random):
    """Two clients have the same habits, so that their writes look as alike as they can."""
    habits = Habits(plan, random)
    return [Client(name, habits, stage, history, random) for name in list(CLIENTS)[: random.choice((1, 1, 2))]]


class Habits:
    def __init__(self, plan, random):
        self.script = random.choice(_SCRIPTS)
        if "order again" in self.script and plan.has_lookup:  # a lookup is only for numbers that are used once
            self.script = ["order", "delete"]
        self.login = random.choice(("none", "token", "token", "password"))
        if plan.names_clients and random.random() < 0.5:
            self.login = "placeholder"
        self.has_own_account = self.login in ("token", "password")
        self.shares_numbers = random.random() < 0.7 and (self.has_own_account or not plan.has_lookup)
        self.keys = random.choice((None, None, None, "for each write", "for each write", "for the batch"))
        self.keys_only_orders = plan.trusts_keys and not plan.api_honours_keys
        self.renews_token = self.login == "token" and random.random() < 0.5
        self.stamp = random.choice((None, None, None, "sent_at", "X-Nonce"))
        self.runs_again = random.random() < 0.2 and "delete" not in self.script and "stock 5" not in self.script
        self.padding = random.choice((0, 0, 0, 0, 9_000, 9_000, 70_000))
        self.declares_timeout = random.random() < 0.3


class Client:
    def __init__(self, name, habits, stage, history, random):
        self._name = name
        self._habits = habits
        self._stage = stage
        self._history = history
        self._random = random
        self._logins = 0
        self._writes = [self._write(step, action) for step, action in enumerate(habits.script)]
        history.writes += self._writes

    async def run(self):
        await asyncio.sleep(self._random.uniform(0, 1))
        await self._run_script(is_rerun=False)
        if self._habits.runs_again:
            await asyncio.sleep(self._random.uniform(0, 3))
            await self._run_script(is_rerun=True)

    async def _run_script(self, *, is_rerun):
        """It gives a record up once a write for it has failed."""
        given_up = set()
        for write in self._writes:
            if write.record not in given_up and not await self._insist(write, is_rerun):
                given_up.add(write.record)

    async def _insist(self, write, is_rerun):
        for tries_left in reversed(range(self._random.randint(1, 4))):
            send = await self._send(write, is_rerun)
            if send.is_confirmed:
                return True
            if tries_left:
                await asyncio.sleep(self._random.choice((0, 0, 0, 1, 1, 7)) * self._random.uniform(0.9, 1))
        return False

    async def _send(self, write, is_rerun):
        habits = self._habits
        history = self._history
        name = f"{write.name}/{len(write.sends) + 1}"
        stamp = len(history.sends) if habits.stamp else None
        credential = self._log_in()
        timeout = self._random.choice((0.05, 0.7, 2, 2.5, 5, 5, 30))
        fields = write.fields | ({"sent_at": stamp} if habits.stamp == "sent_at" else {})
        body = b"" if write.method == "DELETE" else json.dumps(fields).encode() + b" " * habits.padding
        headers = {"Host": self._stage.host, "Content-Type": "application/json", "X-Correlation-ID": name, **credential}
        if habits.stamp == "X-Nonce":
            headers["X-Nonce"] = stamp
        if write.key:
            headers["Idempotency-Key"] = write.key
        if habits.declares_timeout:
            timeout = headers["Request-Timeout"] = 2
        send = Send(name, write, body, tuple(credential.values()), stamp, history.now(), is_rerun)
        history.sends[name] = send
        write.sends.append(send)

        instance = self._random.randrange(len(self._stage.instances))
        history.note(name, "asks instance", instance, write.method, write.path, fields, credential, write.key or "")
        end = ClientEnd()
        await self._stage.connect(end, CLIENTS[self._name], instance)
        request = Message(f"{write.method} http://{self._stage.host}{write.path} HTTP/1.1", headers, body)
        send.reply = await end.call(request, timeout)
        send.socket = end.transport
        outcome = {0: "its timeout", 1: "a broken connection"}.get(send.reply.status, send.reply.status)
        history.note(name, "gets", outcome, send.reply.error or send.receipt or "")
        return send

    def _log_in(self):
        if self._habits.renews_token and self._random.random() < 0.5:
            self._logins += 1
        return {
            "none": {},
            "token": {"Authorization": f"Bearer {self._name}.{self._logins}"},
            "password": {"X-Username": self._name, "X-Password": f"secret-of-{self._name}"},
            "placeholder": {"X-Api-Key": "unused"},  # the file would put the real one in its place
        }[self._habits.login]

    def _write(self, step, action):
        habits = self._habits
        kind, _, detail = action.partition(" ")
        is_new_order = action == "order"
        no = str((100 if habits.shares_numbers or self._name == "ann" else 200) + (step if is_new_order else 0))
        method, path, fields, record = {
            "order": ("POST", "/orders", {"no": no}, f"/orders/{no}"),
            "line": ("POST", f"/orders/{no}/lines", {"line": step}, f"/orders/{no}"),
            "delete": ("DELETE", f"/orders/{no}", {}, f"/orders/{no}"),
            "stock": ("PUT", f"/stock/{no}", {"count": detail}, f"/stock/{no}"),
            "cart": ("POST", "/carts", {}, None),
        }[kind]
        account = self._name if habits.has_own_account else "company"
        key = None
        if habits.keys and (kind == "order" or not habits.keys_only_orders):
            owner = "" if habits.has_own_account else self._name  # a key is unique only within its account
            key = (
                f"{owner}key-{step}"
                if habits.keys == "for each write" or kind != "order" or detail
                else f"{owner}batch"
            )
        return Write(f"{self._name}.{step}", self._name, account, kind, method, path, fields, record, key)
