"""Applies a changed file, whole or not at all."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import structlog

from proxy.admin.status import Status
from proxy.app.parts import Parts
from proxy.config.extras import require_extras
from proxy.config.load import ConfigError, load
from proxy.config.rules import Config
from proxy.config.secret_files import CUT_SHORT, WRITTEN_WITHIN, file_version
from proxy.config.treatment import hosts_by_treatment
from proxy.failure import StartError
from proxy.notify.receivers import check_receivers

log = structlog.get_logger()

_POLL = 0.5
_SETTLE = 0.1  # a file that is still being written is not read
_NEED_A_RESTART = (
    "tracing",
    "listen",
    "admin",
    "state_dir",
    "reverse",
    "ca",
    "legacy_tls",
    "redis",
    "database",
    "outbox_key",
)


class Reloader:
    def __init__(self, parts: Parts, status: Status, *, log_follows_file: bool) -> None:
        self._parts = parts
        self._status = status
        self._first = parts.router.config
        self._asked = False
        self._seen = _versions_as_read(self._first)
        self._log_follows_file = log_follows_file

    def ask(self) -> None:
        self._asked = True

    async def prepare(self, config: Config) -> None:
        """Sets up what this file needs, before it comes into force. Raises StartError if that cannot be done."""
        check_receivers(config.server.notify)
        await asyncio.to_thread(require_extras, config)  # an import can be slow
        await self._parts.cache.prepare(config)
        if config.intercepts:
            await self._parts.certificates.ensure_ca()
        if config.has_rates and config.server.redis is None:
            await self._parts.rates.join()

    def announce(self, config: Config) -> None:
        log.info("config_loaded", file=config.path and str(config.path), **hosts_by_treatment(config))

    async def await_change(self) -> None:
        """Waits for one change, or SIGHUP, and applies it."""
        while self._first.path is None or (not self._asked and self._versions() == self._seen):
            await asyncio.sleep(_POLL)
        self._asked = False
        for _ in range(10):
            self._seen = self._versions()
            await asyncio.sleep(_SETTLE)
            if self._versions() == self._seen:
                break
        await self._reload()

    def _versions(self) -> dict[Path, object]:
        return {file: file_version(file) for file in self._seen}

    async def _reload(self) -> None:
        parts = self._parts
        first = self._first
        secret_files = parts.router.config.secret_files
        try:
            running = {name: getattr(first.server, name) for name in _NEED_A_RESTART}
            config = replace(
                await asyncio.to_thread(load, first.path, secret_files, **running),
                proxy_variables=first.proxy_variables,
            )
            if config.blank and not parts.router.config.blank:
                raise ConfigError([f"{first.path}:1: the file is empty; to go back to the defaults, write `hosts:`"])
            await self.prepare(config)
        except StartError as error:
            if isinstance(error, ConfigError):
                self._seen = {file: file_version(file) for file in error.secret_files} | self._seen
            self._status.problems = str(error).splitlines()
            parts.metrics.reloads["rejected"] += 1
            log.error("config_rejected", problems=self._status.problems, advice="The previous settings stay in force.")
            return
        self._seen = {file: self._seen.get(file, version) for file, version in _versions_as_read(config).items()}
        self._report_secret_files(config)
        parts.reload(config)
        self._status.protection.reload()
        await parts.writes.outbox.reload()
        if self._log_follows_file:
            parts.recorder.writer.configure(config.server.log)
        self._status.loaded_at = datetime.now(UTC)
        self._status.problems = []
        parts.metrics.reloads["ok"] += 1
        self.announce(config)
        written = config.written_server
        before = first.written_server
        changed = [f"server.{name}" for name in _NEED_A_RESTART if getattr(written, name) != getattr(before, name)]
        self._status.restart_needed = changed
        if changed:
            log.warning("restart_needed", settings=changed, advice="These settings apply after a restart.")

    def _report_secret_files(self, config: Config) -> None:
        for path, file in config.secret_files.items():
            if file.problem == CUT_SHORT:  # if it stays like that, it is whole after all
                asyncio.get_running_loop().call_later(WRITTEN_WITHIN, self.ask)
            if file.problem and not self._parts.router.config.secret_files[path].problem:
                detail = f"{path} {file.problem}"
                log.warning("secret_file_unusable", detail=detail, advice="Its previous value stays in force.")


def _versions_as_read(config: Config) -> dict[Path, object]:
    """A file that has changed since it was read then shows as changed."""
    known = {config.path: config.version} | {path: file.version for path, file in config.secret_files.items()}
    return {file: known[file] if file in known else file_version(file) for file in config.files()}
