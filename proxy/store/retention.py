"""Bounds the journal's size and age.

A clock that jumps ahead looks just like a time in which no process ran. Both are recorded as gaps, and the longest
gap does not count towards an entry's age. So one jump deletes nothing, and a weekly job's entries still expire.
"""

from proxy.store.database import Sql
from proxy.store.entries import MISSING, REPLY_MISSED, UNKNOWN, Entry, delete, select

MOST_ENTRIES = 100_000
LONGEST_KEPT = 30 * 86_400
_MOST_CONTROLS = 10_000
_SEEN_EVERY = 60  # so that an idle proxy seldom writes
_SHORTEST_GAP = 2 * _SEEN_EVERY


def expiry_cutoff(connection: Sql, now: float, expected: float | None) -> float:
    """The date before which entries have expired. `expected` is the date by the monotonic clock, if that is known."""
    recorded = connection.execute("SELECT time FROM last_seen").fetchone()
    (seen,) = recorded or connection.execute("SELECT coalesce(min(time), ?) FROM entries", (now,)).fetchone()
    if now < seen:  # the clock was set back, which undoes that much of a jump
        for end in ("since", "until"):
            connection.execute(f"UPDATE gaps SET {end} = ? WHERE {end} > ?", (now, now))
    since = seen if expected is None else max(seen, expected)
    if now - since > _SHORTEST_GAP:
        connection.execute(
            "DELETE FROM gaps WHERE until - since <= ? OR until < ?", (now - since, since - LONGEST_KEPT)
        )
        connection.execute("INSERT INTO gaps VALUES (?, ?)", (since, now))
    if not recorded or not seen <= now < seen + _SEEN_EVERY:
        connection.execute("INSERT INTO last_seen VALUES (1, ?) ON CONFLICT (id) DO UPDATE SET time = ?", (now, now))
    query = "SELECT coalesce(max(until - since), 0) FROM gaps WHERE until > ?"
    longest_gap: float = connection.execute(query, (now - LONGEST_KEPT,)).fetchone()[0]
    return now - LONGEST_KEPT - longest_gap


def trim(connection: Sql, cutoff: float) -> tuple[list[Entry], dict[str, int]]:
    """Returns the open entries that it dropped, and how many of each state are left."""
    dropped, counts, room = [], {}, MOST_ENTRIES
    for state in (UNKNOWN, MISSING, REPLY_MISSED):  # when the journal is full, what is unknown is worth most
        (size,) = connection.execute("SELECT count(*) FROM entries WHERE state = ?", (state,)).fetchone()
        old = select(connection, "WHERE state = ? AND time < ?", state, cutoff)
        if size - len(old) > room:
            old = select(connection, "WHERE state = ? ORDER BY time LIMIT ?", state, size - room)
        delete(connection, [entry.id for entry in old])
        dropped += old
        counts[state] = size - len(old)
        room -= counts[state]
    connection.execute("DELETE FROM entries WHERE closed_at < ?", (cutoff,))
    surplus = "SELECT id FROM entries WHERE closed_at IS NOT NULL ORDER BY closed_at DESC LIMIT ? OFFSET ?"
    connection.execute(f"DELETE FROM entries WHERE id IN ({surplus})", (MOST_ENTRIES, room))
    oldest_kept = "SELECT time FROM controls ORDER BY time DESC LIMIT 1 OFFSET ?"
    connection.execute(f"DELETE FROM controls WHERE time < ({oldest_kept})", (_MOST_CONTROLS,))
    return dropped, counts
