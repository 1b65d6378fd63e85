"""A PostgreSQL server of the tests' own."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil
import psycopg

from tests.support.programs import HOST, Program, find

PASSWORD = "pg-s3cret"
# Autovacuum would visit each of the tests' databases every minute.
_CHEAP = ["-F", "--autovacuum=off"]


def postgres_programs():
    """Debian keeps them off the PATH."""
    found = find("initdb") or next(iter(sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))), None)
    return found and Path(found).resolve().parent


class Postgres(Program):
    def __init__(self, *, syncs=False, standby_of=None):
        super().__init__()
        self._numbers, self._syncs, self._programs = count(), syncs, postgres_programs()
        (self.folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # it refuses to run as root
            self.prefix = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
            shutil.chown(self.folder, "nobody")
        words = ["-D", "data", "-U", "outrigger", "-A", "scram-sha-256", "--pwfile=password", "-N", "-E", "UTF8"]
        program = "initdb"
        if standby_of is not None:
            program, words = "pg_basebackup", ["-D", "data", "-d", standby_of.url(), "-R", "-N", "-c", "fast"]
        subprocess.run(
            [*self.prefix, self._programs / program, *words], cwd=self.folder, check=True, capture_output=True
        )

    def command(self):
        return [
            self._programs / "postgres",
            "-D",
            "data",
            "-h",
            HOST,
            "-p",
            self.port,
            "-k",
            "",
            *([] if self._syncs else _CHEAP),
        ]

    def url(self, name="postgres", password=PASSWORD, port=None):
        return f"postgresql://outrigger:{password}@{HOST}:{port or self.port}/{name}"

    def ask(self, sql, name="postgres"):
        """The first value that it gives, if any."""
        with psycopg.connect(self.url(name), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchone()[0] if cursor.description else None

    def is_ready(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url()):
            return True
        return False

    def new_database(self):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {(name := f'test{next(self._numbers)}')}")
        return self.url(name)

    def stop(self, how=signal.SIGINT):
        return super().stop(how)

    def signal_all(self, number):
        for process in self.family():
            with suppress(psutil.Error):
                process.send_signal(number)
