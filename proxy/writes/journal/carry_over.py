"""Brings what the state folder holds open into the database, when a file first names one."""

from collections.abc import Callable
from contextlib import suppress

import structlog

from proxy.clock import SYSTEM_CLOCK
from proxy.config.rules import Config, path_of
from proxy.failure import StartError
from proxy.store import tokens
from proxy.store.database import Format, Sql, run_all
from proxy.store.folder import in_folder
from proxy.store.liveness import Liveness
from proxy.store.postgres.connection import SCHEMA, Connection
from proxy.store.sealing import Keys, Unreadable
from proxy.writes.entry import ANY_ACCOUNT, Entry
from proxy.writes.journal import table, upkeep
from proxy.writes.journal.access import opened_in_folder
from proxy.writes.journal.formats import FORMAT
from proxy.writes.payloads import request_name
from proxy.writes.states import OPEN, UNDELIVERED

log = structlog.get_logger()

_CARRIED = "Carried over to the database {}."
_AT_ONCE = 200


class CarryOver:
    def __init__(self, config: Config, keys: Keys) -> None:
        self._folder = config.server.state_folder
        self._keys = keys
        self._scope = config.scope
        self._old_scope = path_of(config.path)
        self._liveness = Liveness(self._folder)
        logins = (rule.policy.oauth2 for rule in config.rules())
        self._token_names = {tokens.chain_name(login) for login in logins if login and login.refresh_token}
        self.is_pending = True
        self.files_with_jobs: set[str] = set()  # which are left in the folder
        self._moved: list[tuple[str, int]] = []
        self._obstacles: set[str] = set()  # what a later run may get past
        self._said: set[str] = set()
        self._stuck: set[str] = set()  # the tokens that it could not move at first

    def run(self, connection: Connection) -> None:
        """Each step can be repeated, so a kill loses nothing. It stays pending while the folder is in use."""
        steps: tuple[tuple[str, Format, Callable[[Connection], int]], ...] = (
            ("tokens", tokens.FORMAT, self._tokens),
            ("journal", FORMAT, self._entries),
            ("outbox", FORMAT, self._jobs),
        )
        in_use = self._folder_is_in_use()
        self._obstacles = set()
        for name, form, step in steps:
            try:
                if (self._folder / f"{form.name}.db").exists():
                    self._moved.append((name, step(connection)))
            except StartError as error:
                self._obstacles.add(str(error))
        self.is_pending = in_use or bool(self._obstacles) or self._old_scope in self.files_with_jobs

    def review_folder(self) -> None:
        """Other files' jobs never move here, so seeing whether they are still left takes no connection."""
        with suppress(OSError):
            if not (self._folder / "journal.db").exists():
                self.files_with_jobs = set()
        with suppress(StartError), in_folder(self._folder, FORMAT, writes=False) as folder:
            self.files_with_jobs = table.files_with_jobs_in(folder)
        self.is_pending = self._folder_is_in_use() or self._old_scope in self.files_with_jobs

    def report(self) -> None:
        """On the event loop, which the log belongs to."""
        while self._moved:
            if (moved := self._moved.pop(0))[1]:
                log.info("carried_over", store=moved[0], count=moved[1])
        left = self._obstacles | {f"the state folder holds jobs of {file}" for file in self.files_with_jobs}
        for detail in sorted(left - self._said):
            advice = "Deliver a file's jobs with `outrigger outbox -c FILE drain`, or give that file the `database`."
            log.warning("not_carried_over", detail=detail, advice=advice)
            self._said.add(detail)

    def _folder_is_in_use(self) -> bool:
        with suppress(OSError):
            return self._liveness.has_peers("")
        return False

    def _tokens(self, connection: Connection) -> int:
        """This file's alone. A token is usable in one store at a time, or both would spend it."""
        return sum(self._token(connection, name) for name in self._token_names)

    def _token(self, connection: Connection, name: str) -> bool:
        query = "SELECT sealed, holder, in_doubt FROM tokens WHERE id = ?"
        chain = None
        with in_folder(self._folder, tokens.FORMAT, writes=True) as folder:
            sealed, holder, in_doubt = folder.execute(query, (name,)).fetchone() or (b"", "", False)
            is_stuck = holder not in ("", tokens.MOVED) and self._liveness.is_alive(holder.partition(" ")[0])
            try:
                chain = tokens.opened(self._keys, name, sealed) if sealed else None
            except Unreadable:
                is_stuck = True
            if not is_stuck:
                tokens.put(folder, name, sealed or None, tokens.MOVED, in_doubt)
        connection.begin(tokens.FORMAT.name, writes=True)
        there, held_by, _ = connection.execute(query, (name,)).fetchone() or (None, None, 0)
        generation = tokens.opened(self._keys, name, there).generation if there else 0
        is_newer = chain is not None and not is_stuck and chain.generation > generation
        if is_stuck and held_by in (None, tokens.MOVED):
            tokens.put(connection, name, None, tokens.MOVED, False)
            self._stuck.add(name)
            self._obstacles.add("a refresh token in the state folder is in use, or its key is not at hand")
        elif is_newer:
            tokens.put(connection, name, self._keys.seal(self._keys.open(sealed, name), name), "", in_doubt)
        elif held_by == tokens.MOVED and name in self._stuck:  # another instance's mark is not ours to lift
            tokens.put(connection, name, None, "", in_doubt)
        connection.execute("COMMIT")
        return is_newer

    def _entries(self, connection: Connection) -> int:
        """The open ones, and those that hold a reference under `once`. They stay in the folder too, for other files."""
        mark = _CARRIED.format(connection.execute(f"SELECT id FROM {SCHEMA}.version").fetchone()[0])
        with opened_in_folder(self._folder, SYSTEM_CLOCK.epoch(), writes=True) as journal:
            upkeep.adopt(journal.connection, journal.rows, self._liveness)
            for entry in journal.noted:
                journal.rows.put(entry)
            controls = journal.connection.execute("SELECT key, reference, time, status FROM controls").fetchall()
        connection.begin(FORMAT.name, writes=True)
        connection.executemany("INSERT INTO controls VALUES (?, ?, ?, ?) ON CONFLICT (key) DO NOTHING", controls)
        connection.execute("COMMIT")
        holds_a_reference = f"kind = {table.Kind.ONCE:d} AND closed_at IS NOT NULL AND hold IS NOT NULL"
        wanted = f"NOT {table.IS_A_JOB} AND ({table.one_of(OPEN)} OR ({holds_a_reference}))"
        page = f"WHERE id > ? AND {wanted} AND NOT instr(coalesce(note, ''), ?) ORDER BY id LIMIT {_AT_ONCE}"
        count = 0
        last = ""
        while True:
            with in_folder(self._folder, FORMAT, writes=False) as folder:
                if not (found := table.select(folder, page, last, mark)):
                    return count
            # The other instances lack the folder's key, and must not wait for it.
            self._insert(connection, [entry._replace(key_id=None, reply_size=0) for entry in found])
            connection.execute("COMMIT")
            with in_folder(self._folder, FORMAT, writes=True) as folder:
                query = "UPDATE writes SET note = coalesce(note || ' ', '') || ? WHERE id = ?"
                folder.executemany(query, [(mark, entry.id) for entry in found])
            count += len(found)
            last = found[-1].id

    def _jobs(self, connection: Connection) -> int:
        """This file's alone, and only once no proxy delivers them from the folder."""
        on_the_way = table.ON_THE_WAY + self._old_scope
        count = 0
        with in_folder(self._folder, FORMAT, writes=True) as folder:
            leaders = folder.execute("SELECT owner FROM job_leaders WHERE scope = ?", (self._old_scope,)).fetchall()
            ours = [
                one for one in table.job_counts(folder) if one.scope == self._old_scope and one.state in UNDELIVERED
            ]
            is_led = any(self._liveness.is_alive(owner) for (owner,) in leaders)
            if not is_led and all(one.key_id in self._keys for one in ours):
                folder.execute(
                    f"UPDATE writes SET scope = ? WHERE scope = ? AND {table.IS_A_JOB}", (on_the_way, self._old_scope)
                )
        last = ""
        while True:
            with in_folder(self._folder, FORMAT, writes=True) as folder:
                self.files_with_jobs = table.files_with_jobs_in(folder)
                found = table.select(
                    folder, f"WHERE id > ? AND scope = ? ORDER BY id LIMIT {_AT_ONCE}", last, on_the_way
                )
                if not found:
                    return count
                moved = [
                    job._replace(scope=self._scope, account=ANY_ACCOUNT, key_id=self._keys.current) for job in found
                ]
                for job in self._insert(connection, moved):
                    self._copy_parts(job, folder, connection)
                connection.execute("COMMIT")
                for name in ("writes", "parts"):
                    folder.executemany(f"DELETE FROM {name} WHERE id = ?", [(job.id,) for job in found])
                count += sum(job.state in UNDELIVERED for job in found)
                last = found[-1].id

    def _insert(self, connection: Connection, entries: list[Entry]) -> list[Entry]:
        """Begins a transaction. Returns the entries that the database lacked."""
        connection.begin(FORMAT.name, writes=True)
        there = run_all(connection, [("SELECT 1 FROM writes WHERE id = ?", (entry.id,)) for entry in entries])
        new = [entry for entry, rows in zip(entries, there, strict=True) if not rows]
        run_all(connection, [(table.INSERT, table.row_of(entry)) for entry in new])
        return new

    def _copy_parts(self, job: Entry, folder: Sql, connection: Connection) -> None:
        for number, sealed in folder.execute("SELECT n, data FROM parts WHERE id = ?", (job.id,)):
            name = f"{job.id} reply" if number == table.REPLY_PART else request_name(job.id, number)
            with suppress(Unreadable):
                sealed = self._keys.seal(self._keys.open(sealed, name), name)
            connection.execute(table.PUT_PART, (job.id, number, sealed))
