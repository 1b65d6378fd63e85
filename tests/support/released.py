"""Loads what version 0.2.0 stored, as if it had been killed here a moment ago. See tests/store/released_0_2."""

import json
import shutil
import sqlite3
import time
from contextlib import closing
from datetime import datetime, timedelta
from hashlib import sha256
from urllib.parse import parse_qs

import yaml

from tests.support.peers import Client, answer
from tests.support.programs import ROOT, Outrigger

FOLDER = ROOT / "tests/store/released_0_2"
REQUESTS = {name: text.encode() for name, text in json.loads((FOLDER / "requests.json").read_text()).items()}
CLIENTS = {"till": {"password": "till-password"}}  # the section under which `*-named-*` were sent

_NOTE_SIZE = 512
_TIME_IN_A_NOTE = 2
_SHIFT_JOURNAL = """
    UPDATE entries SET time = time + {seconds}, closed_at = closed_at + {seconds};
    UPDATE controls SET time = time + {seconds};
    UPDATE last_seen SET time = time + {seconds};
    UPDATE gaps SET since = since + {seconds}, until = until + {seconds};
"""
_SHIFT_OUTBOX = """
    UPDATE jobs SET time = time + {seconds}, expires = expires + {seconds}, key_since = key_since + {seconds},
        safe_until = safe_until + {seconds}, position = position + CAST({seconds} AS BIGINT) * 1000000;
    UPDATE jobs SET keep = 3600 WHERE state = 'expired';  -- its own second would run out again after a retry
"""
_SHIFT_LEASES = "UPDATE leases SET until = until + interval '{seconds} seconds';"


class Hosts:
    """An answer for an `Api` that plays every host. It has what they had saved by the kill."""

    def __init__(self, facts):
        self.is_up = True
        self.saved = list(facts["saved"])
        self.refresh_token = facts["refresh_token"]
        self.writes = []  # the calls that it has saved since
        self.looked_up = []  # references
        self.refresh_tokens_seen = []

    def __call__(self, call):
        if not self.is_up:
            return 503
        if call.target == "http://login.test/token":
            return self._refresh(parse_qs(call.body.decode())["refresh_token"][0])
        if call.method == "GET":
            return self._look_up(call.target.partition("=")[2])
        call.name = json.loads(call.body)["number"]
        self.saved.append(call.name)
        self.writes.append(call)
        return answer(201, f"saved {call.name}".encode())

    def _refresh(self, token):
        self.refresh_tokens_seen.append(token)
        if token != self.refresh_token:
            return answer(400, b'{"error": "invalid_grant"}')
        self.refresh_token = f"after-{token}"
        tokens = {"access_token": "new-access", "expires_in": 3600, "refresh_token": self.refresh_token}
        return answer(200, json.dumps(tokens).encode())

    def _look_up(self, reference):
        self.looked_up.append(reference)
        found = [{"number": reference}] if reference in self.saved else []
        return answer(200, json.dumps({"bookings": found}).encode(), {"Content-Type": "application/json"})


class Released:
    """A proxy that has yet to start, on the old state folder or, given an empty `database`, on the old database.

    `serve` starts an `Api` for an answer. `age` is the seconds since the kill.
    """

    def __init__(self, serve, database=None, age=60):
        self._source = FOLDER / ("postgresql" if database else "sqlite")
        self._facts = json.loads((self._source / "facts.json").read_text())
        self._seconds = round(time.time() - age - self._facts["killed_at"])
        self.hosts = Hosts(self._facts)
        self.rotated_token = self._facts["refresh_token"]
        self.proxy = Outrigger(env={"API": serve(self.hosts).url})
        self.settings = yaml.safe_load((FOLDER / "settings.yaml").read_text())
        self.settings["defaults"]["retry"]["backoff"] = {"base": "20ms", "max": "200ms"}
        self.settings["defaults"]["https"] = "tunnel"  # all calls are plain, and making a CA is most of a start
        if database:
            self.settings["server"] = {"database": database, "outbox_key": self._facts["outbox_key"]}
            self.load_database(database)
        else:
            self._load_state_folder()
        self.proxy.configure(**self.settings)

    def listed_then(self, command):
        """What 0.2.0 printed for `journal` or `outbox`, by name."""
        rows = json.loads((self._source / f"{command}.json").read_text())
        return {row["correlation_id"]: row | {"time": self._shifted(row["time"])} for row in rows}

    def listed_now(self, command):
        """By ID, since a copy has the same name."""
        done = self.proxy.run(command, "--all", "--json")
        assert done.returncode == 0, done.stderr
        return {row["id"]: row for row in json.loads(done.stdout)}

    def send(self, request):
        with Client(self.proxy.port, timeout=40) as client:
            return client.send(request).reply()

    def add_entries(self, count):
        """Closed ones, before the proxy starts."""
        query = f"""
            INSERT INTO entries (id, state, time, method, host, path, correlation_id, body_bytes, closed_at)
            WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
            SELECT 'more-' || n, 'saved', {time.time()}, 'POST', 'erp.test', '/orders', 'more', 0, {time.time()}
            FROM numbers"""
        if "server" in self.settings:
            import psycopg

            connection = psycopg.connect(self.settings["server"]["database"], options="-c search_path=outrigger")
        else:
            connection = sqlite3.connect(self.proxy.state / "journal.db")
        with closing(connection):
            connection.execute(query)
            connection.commit()

    def _shifted(self, iso_time):
        moment = datetime.fromisoformat(iso_time) + timedelta(seconds=self._seconds)
        return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def load_database(self, url):
        import psycopg  # the Windows checks run without it

        with psycopg.connect(url) as connection:
            connection.execute((self._source / "dump.sql").read_text())
            connection.execute("SET search_path = outrigger")
            connection.execute((_SHIFT_JOURNAL + _SHIFT_OUTBOX + _SHIFT_LEASES).format(seconds=self._seconds))

    def _load_state_folder(self):
        state = shutil.copytree(self._source / "state", self.proxy.state)
        old_file = self._facts["file"]
        new_file = str(self.proxy.file)
        with closing(sqlite3.connect(state / "journal.db", isolation_level=None)) as journal:
            journal.executescript(_SHIFT_JOURNAL.format(seconds=self._seconds))
            for control in self._facts["controls"]:
                keys = _control_key(new_file, control), _control_key(old_file, control)
                journal.execute("UPDATE controls SET key = ? WHERE key = ?", keys)
        with closing(sqlite3.connect(state / "outbox.db", isolation_level=None)) as outbox:
            outbox.executescript(_SHIFT_OUTBOX.format(seconds=self._seconds))
            for table in ("jobs", "leaders"):  # triggers move the tallies
                outbox.execute(f"UPDATE {table} SET scope = ? WHERE scope = ?", (new_file, old_file))
        for path in (state / "notes").iterdir():
            notes = path.read_bytes()
            slots = [notes[at : at + _NOTE_SIZE] for at in range(0, len(notes), _NOTE_SIZE)]
            path.write_bytes(b"".join(map(self._shifted_note, slots)))

    def _shifted_note(self, slot):
        """A slot that begins with a line break is free. What follows its first line is left from earlier notes."""
        if not (line := slot.partition(b"\n")[0]):
            return slot
        note = json.loads(line)
        note[_TIME_IN_A_NOTE] += self._seconds
        line = json.dumps(note, separators=(",", ":")).encode() + b"\n"
        return line + slot[len(line) :]


def _control_key(file, control):
    return sha256(f"{file} {control}".encode()).hexdigest()[:32]
