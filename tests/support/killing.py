"""Runs a function in a process that gets a real SIGKILL as it is about to make a given SQL statement."""

import multiprocessing
import os
import signal
import sqlite3
from pathlib import Path

from proxy.config.load import compile_config
from proxy.store.postgres.connection import Connection

_processes = multiprocessing.get_context("forkserver")
# The runs are forks of a process that has imported this. Imports and building the validators would be most of each.
_IMPORTED_LATE = ["proxy.store.postgres.server", "proxy.writes.journal.carry_over", "proxy.writes.journal.postgres"]
_processes.set_forkserver_preload([__name__, "tests.support.stored", "jmespath", "pytest", *_IMPORTED_LATE])
compile_config(b"{server: {drain: 1}, hosts: {a.test: {routes: [{match: GET /a, rate_limit: 1/s}]}}}")


def statements_of(function, argument, file):
    """Lets it run to its end. `file` takes them on their way."""
    assert _run(function, argument, None, file) == 0
    return file.read_text().splitlines()


def kill_before(number, function, argument):
    assert _run(function, argument, number, os.devnull) == -signal.SIGKILL


def _run(*arguments):
    process = _processes.Process(target=_traced, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def _traced(function, argument, fatal, file):
    made, connect, execute = [], sqlite3.connect, Connection.execute

    def trace(sql):
        if len(made) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        made.append(" ".join(sql.split()[:4]))

    def traced_connect(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA cache_size = 1")  # so that unfinished pages reach the disk
        connection.set_trace_callback(trace)
        return connection

    sqlite3.connect = traced_connect
    Connection.execute = lambda self, sql, parameters=(): trace(sql) or execute(self, sql, parameters)
    function(argument)
    Path(file).write_text("\n".join(made))
