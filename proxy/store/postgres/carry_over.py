"""Brings what the state folder holds open into the database, when a file first names one."""

from collections.abc import Callable
from contextlib import suppress

import structlog

from proxy.config.rules import Config, path_of
from proxy.failure import StartError
from proxy.policy.job_state import LEFT
from proxy.store import entries, jobs, tokens
from proxy.store.database import Format, Sql
from proxy.store.folder import in_folder
from proxy.store.liveness import Liveness
from proxy.store.notes import left_by_the_dead
from proxy.store.postgres.connection import SCHEMA, Connection
from proxy.store.sealing import Keys, Unreadable

log = structlog.get_logger()

_CARRIED = "Carried over to the database {}."
_AT_ONCE = 200


class CarryOver:
    def __init__(self, config: Config, keys: Keys) -> None:
        self._folder, self._keys, self._scope = config.server.state_folder, keys, config.scope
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
        steps: tuple[tuple[Format, Callable[[Connection], int]], ...] = (
            (tokens.FORMAT, self._tokens),
            (entries.FORMAT, self._entries),
            (jobs.FORMAT, self._jobs),
        )
        in_use, self._obstacles = self._folder_is_in_use(), set()
        for form, step in steps:
            try:
                if (self._folder / f"{form.name}.db").exists():
                    self._moved.append((form.name, step(connection)))
            except StartError as error:
                self._obstacles.add(str(error))
        self.is_pending = in_use or bool(self._obstacles) or self._old_scope in self.files_with_jobs

    def review_folder(self) -> None:
        """Other files' jobs never move here, so seeing whether they are still left takes no connection."""
        with suppress(OSError):
            if not (self._folder / "outbox.db").exists():
                self.files_with_jobs = set()
        with suppress(StartError), in_folder(self._folder, jobs.FORMAT, writes=False) as folder:
            self.files_with_jobs = jobs.files_left(folder)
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
            return self._liveness.has_others("", born_after=float("inf"))
        return False

    def _tokens(self, connection: Connection) -> int:
        """This file's alone. A token is usable in one store at a time, or both would spend it."""
        return sum(self._token(connection, name) for name in self._token_names)

    def _token(self, connection: Connection, name: str) -> bool:
        query, chain = "SELECT sealed, holder, in_doubt FROM tokens WHERE id = ?", None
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
        """They stay open in the folder too, for the other files that may share it, and their databases."""
        mark = _CARRIED.format(connection.execute(f"SELECT id FROM {SCHEMA}.version").fetchone()[0])
        with in_folder(self._folder, entries.FORMAT, writes=True) as folder:
            entries.put(folder, entries.orphans(folder, self._liveness))
            entries.put(folder, left_by_the_dead(self._folder, folder, self._liveness))
            found = entries.select(folder, f"WHERE {entries.IS_OPEN} AND NOT instr(coalesce(note, ''), ?)", mark)
            controls = folder.execute("SELECT key, reference, time FROM controls").fetchall()
        connection.begin(entries.FORMAT.name, writes=True)
        for marks, chunk in entries.in_chunks(found):
            there = {one.id for one in entries.select(connection, f"WHERE id IN ({marks})", *(e.id for e in chunk))}
            entries.put(connection, [entry._replace(note=None) for entry in chunk if entry.id not in there])
        connection.executemany("INSERT INTO controls VALUES (?, ?, ?) ON CONFLICT (key) DO NOTHING", controls)
        connection.execute("COMMIT")
        with in_folder(self._folder, entries.FORMAT, writes=True) as folder:
            query = f"UPDATE entries SET note = coalesce(note || ' ', '') || ? WHERE id = ? AND {entries.IS_OPEN}"
            folder.executemany(query, [(mark, entry.id) for entry in found])
        return len(found)

    def _jobs(self, connection: Connection) -> int:
        """This file's alone, and only once no proxy delivers them from the folder."""
        on_the_way, count = jobs.ON_THE_WAY + self._old_scope, 0
        with in_folder(self._folder, jobs.FORMAT, writes=True) as folder:
            leader = folder.execute("SELECT owner FROM leaders WHERE scope = ?", (self._old_scope,)).fetchone()
            ours = [one for one in jobs.tallies(folder) if one.scope == self._old_scope and one.state in LEFT]
            if not (leader and self._liveness.is_alive(leader[0])) and all(one.key_id in self._keys for one in ours):
                folder.execute("UPDATE jobs SET scope = ? WHERE scope = ?", (on_the_way, self._old_scope))
        while True:
            with in_folder(self._folder, jobs.FORMAT, writes=True) as folder:
                self.files_with_jobs = jobs.files_left(folder)
                if not (found := jobs.select(folder, f"WHERE scope = ? LIMIT {_AT_ONCE}", on_the_way)):
                    return count
                connection.begin(jobs.FORMAT.name, writes=True)
                for job in found:
                    self._copy(job, folder, connection)
                connection.execute("COMMIT")
                jobs.delete(folder, [job.id for job in found])
                count += sum(job.state in LEFT for job in found)

    def _copy(self, job: jobs.Job, folder: Sql, connection: Connection) -> None:
        """One that was `sending` has no lease there, so it becomes `unknown`."""
        if jobs.select(connection, "WHERE id = ?", job.id):
            return
        parts = [jobs.payload(folder, job, part) for part in ("request", "reply")]
        for n, name in enumerate((job.request_name, job.reply_name)):
            with suppress(Unreadable):
                parts[n] = parts[n] and self._keys.seal(self._keys.open(parts[n] or b"", name), name)
        moved = job._replace(scope=self._scope, key_id=self._keys.current or "", lookup_since=None)
        jobs.insert(connection, moved._replace(lookup_due=None if job.lookup_due is None else 0), *parts)
