"""Where replies are kept: on the disk, sealed, and the latest short ones in memory too. Any fault is a miss."""

import asyncio
import shutil
from collections import Counter, OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path

import orjson
import structlog

from proxy.cache import table
from proxy.cache.bodies import Body
from proxy.cache.kept import Kept, head_with
from proxy.cache.read import Read
from proxy.clock import Clock
from proxy.recent import Recent
from proxy.store.database import Reading, Store, StoreError
from proxy.store.sealing import Keys, Unreadable

log = structlog.get_logger()

# Within the state folder.
BODIES = Path("cache", "bodies")
GENERATIONS = Path("cache", "generations")

_LARGEST_REPLY = 64 << 20
_LEFT_FREE = 512 << 20
_SHARE_LEFT_FREE = 0.3  # of a small disk
_IN_MEMORY = 16 << 20
_SIZE_OF_AN_ENTRY = 2048  # in memory, beside its head's text and its body
_MOST_UNSAVED = 256
_ANSWERS_WITHIN = 1.0
_ERROR_LOGGED_EVERY = 300.0
_SWEPT_EVERY = 3600.0


class ReplyStore:
    def __init__(self, database: Store, state_folder: Path, keys: Keys, clock: Clock, errors: Counter[str]) -> None:
        self.room = 0
        self._database = database
        self._state_folder = state_folder
        self._folder = state_folder / BODIES
        self._keys = keys
        self._clock = clock
        self._errors = errors
        self._in_memory: OrderedDict[tuple[str, str], Kept] = OrderedDict()  # by key and `User-Agent`
        self._memory_in_use = 0
        self._unsaved: dict[str, Kept] = {}  # these still arrive, or are on their way to the disk
        self._verified: Recent[object, None] = Recent(1024)  # the versions of files
        self._late: asyncio.Future[object] | None = None  # a question that the database did not answer in time
        self._logged_at = self._swept_at = -inf

    def largest_reply(self) -> int:
        """The most bytes that may be kept. The last room on a disk is left to the journal, which writes need."""
        try:
            total, _, free = shutil.disk_usage(self._state_folder)
        except OSError:
            return min(_LARGEST_REPLY, self.room)
        if free < min(total * _SHARE_LEFT_FREE, _LEFT_FREE):
            self.report("the disk is nearly full")
            return -1
        return min(_LARGEST_REPLY, self.room)

    def new_body(self) -> Body:
        return Body(self._folder, self._keys)

    def in_memory(self, read: Read) -> Kept | None:
        """Good only while its host's generation stays the same, since another process may have cleared the cache."""
        kept = self._in_memory.get((read.key, read.user_agent))
        return kept if kept is not None and read.matches(kept) else None

    async def find(self, read: Read) -> Kept | None:
        if (kept := self._unsaved.get(read.key)) is not None and read.matches(kept) and kept.body.is_flowing(read.now):
            return kept
        if (row := await self._row_for(read)) is None:
            return None
        try:
            kept = self._unsealed(row, read)
            if (version := kept.body.version_of_file()) is not None and version not in self._verified:
                await kept.body.verify()  # now, since damage can no longer become a miss once the head has gone out
                self._verified.put(version, None)
        except (Unreadable, OSError, ValueError, TypeError) as error:
            if not isinstance(error, FileNotFoundError):  # it has just made room for another
                self.report("a kept reply is damaged, or its key is not at hand")
            self.forget(read)
            return None
        self._remember(kept, read)
        return kept

    def expect(self, kept: Kept, *, is_for_others: bool) -> None:
        """Lets reads find a reply whose body still arrives. `put` or `abandon` has to follow."""
        if is_for_others:
            self._unsaved[kept.key] = kept
        with suppress(OSError):  # the first block fails then, and says why
            self._folder.mkdir(parents=True, exist_ok=True)

    def abandon(self, kept: Kept) -> None:
        self._drop_from_unsaved(kept)
        kept.body.delete_file()

    def put(self, kept: Kept, read: Read) -> None:
        body = kept.body
        self._remember(kept, read)
        if self._is_stuck() or len(self._unsaved) > _MOST_UNSAVED:
            self.abandon(kept)
            return
        row = table.Row(
            key=kept.key,
            varies_by=",".join(kept.varies_by),
            variant=kept.variant,
            asked_at=kept.asked_at,
            head=self._sealed_head(kept),
            body=body.name,
            tail=self._keys.seal(bytes(body.tail), f"{body.name} {body.file_size} tail"),
            file_size=body.file_size,
        )
        self._verified.put(body.version_of_file(), None)
        self._save(kept, partial(table.put, row=row, folder=self._folder, room=self.room, now=self._clock.epoch()))
        if (now := self._clock.now()) > self._swept_at + _SWEPT_EVERY:
            self._swept_at = now
            self._database.submit(Reading(partial(table.sweep, folder=self._folder)))

    def renew(self, kept: Kept, read: Read) -> None:
        """Stores the head that a 304 has brought up to date."""
        self._remember(kept, read)
        if kept.body.is_whole and not self._is_stuck():
            head = self._sealed_head(kept)
            self._database.submit(
                partial(table.renew, key=kept.key, body=kept.body.name, asked_at=kept.asked_at, head=head)
            )

    def forget(self, read: Read) -> None:
        self._unsaved.pop(read.key, None)
        self._drop_from_memory((read.key, read.user_agent))
        if not self._is_stuck():
            self._database.submit(partial(table.forget, folder=self._folder, key=read.key))

    def report(self, detail: str) -> None:
        self._errors["cache"] += 1
        if (now := self._clock.now()) > self._logged_at + _ERROR_LOGGED_EVERY and not self._database.failing:
            self._logged_at = now
            log.error("cache_error", detail=detail, advice="Calls go on without it. Check state_dir, and its room.")

    async def check_key(self) -> None:
        """Under another key no reply is found at all, so nothing else would say why."""
        head = await self._database.submit(Reading(table.latest_head))
        if isinstance(head, bytes) and not self._keys.can_open(head):
            self.report("the key of the kept replies is not at hand, so they are fetched anew")

    async def close(self) -> None:
        await self._database.close()

    async def _row_for(self, read: Read) -> table.Row | None:
        if self._is_stuck():
            return None

        def variant_for(names: str) -> str:
            return read.variant_for(_split(names))

        finding = self._database.submit(Reading(partial(table.find, key=read.key, variant_for=variant_for)))
        waker = read.call.link.waker
        deadline = self._clock.now() + _ANSWERS_WITHIN
        finding.add_done_callback(waker.wake)
        while not finding.done() and self._clock.now() < deadline:
            await waker.wait(deadline)
        if not finding.done():
            self._late = finding  # type: ignore[assignment]
            self.report("the disk did not answer in time")
            return None
        return None if isinstance(row := finding.result(), StoreError) else row

    def _is_stuck(self) -> bool:
        return self._late is not None and not self._late.done()

    def _save(self, kept: Kept, job: Callable[..., None]) -> None:
        def saved(saving: asyncio.Future[StoreError | None]) -> None:
            self._drop_from_unsaved(kept)
            if saving.cancelled() or saving.result() is not None:
                kept.body.delete_file()

        self._unsaved[kept.key] = kept
        self._database.submit(job).add_done_callback(saved)

    def _drop_from_unsaved(self, kept: Kept) -> None:
        if self._unsaved.get(kept.key) is kept:
            del self._unsaved[kept.key]

    def _sealed_head(self, kept: Kept) -> bytes:
        head = kept.head
        fields = (
            head.status,
            head.reason,
            head.block,
            kept.asked_at,
            kept.generation and kept.generation.hex(),
            kept.is_full_page,
        )
        return self._keys.seal(orjson.dumps(fields), f"{kept.key} {kept.variant} {kept.body.name} head")

    def _unsealed(self, row: table.Row, read: Read) -> Kept:
        fields = self._keys.open(row.head, f"{read.key} {row.variant} {row.body} head")
        status, reason, block, asked_at, generation, is_full_page = orjson.loads(fields)
        body = Body(self._folder, self._keys, row.body)
        body.restore(self._keys.open(row.tail, f"{row.body} {row.file_size} tail"), row.file_size)
        kept = read.as_kept(head_with(status, reason, block), body, asked_at, generation and bytes.fromhex(generation))
        if kept.variant != row.variant:
            raise Unreadable
        return replace(kept, is_full_page=is_full_page)

    def _remember(self, kept: Kept, read: Read) -> None:
        """Keeps it in memory if it is short and can be fresh. Any other reply waits for the API anyway."""
        place = (kept.key, read.user_agent)
        before = self._in_memory.get(place)
        if before is not None and kept.asked_at < before.asked_at <= self._clock.epoch():
            return
        self._drop_from_memory(place)
        if kept.terms.fresh_until and kept.body.is_whole and not kept.body.file_size:
            self._in_memory[place] = kept
            self._memory_in_use += _size_of(place, kept)
        while self._memory_in_use > _IN_MEMORY:
            self._drop_from_memory(next(iter(self._in_memory)))

    def _drop_from_memory(self, place: tuple[str, str]) -> None:
        if (kept := self._in_memory.pop(place, None)) is not None:
            self._memory_in_use -= _size_of(place, kept)


def _size_of(place: tuple[str, str], kept: Kept) -> int:
    return _SIZE_OF_AN_ENTRY + len(place[1]) + 4 * len(kept.head.block) + kept.body.size


def _split(names: str) -> tuple[str, ...]:
    return tuple(filter(None, names.split(",")))
