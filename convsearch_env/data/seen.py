"""Remembers the ids of a corpus of any size, in bounded memory."""

import sqlite3

from convsearch_env.errors import DataError

IDS_IN_MEMORY = 500_000


class SeenIds:
    """Each id with the hash of its text. Those past the first go to a temporary database."""

    def __init__(self) -> None:
        self._first: dict[str, int] = {}
        self._rest: sqlite3.Cursor | None = None

    def add(self, name: str, text_hash: int) -> int | None:
        """Gives the hash that the id already had, or None if it is new."""
        if name in self._first:
            return self._first[name]
        if len(self._first) < IDS_IN_MEMORY:
            self._first[name] = text_hash
            return None
        try:
            rest = self._rest = self._rest or _new_table()
            if rest.execute("INSERT OR IGNORE INTO ids VALUES (?, ?)", (name, text_hash)).rowcount:
                return None
            return int(rest.execute("SELECT hash FROM ids WHERE name = ?", [name]).fetchone()[0])
        except sqlite3.OperationalError as error:
            raise DataError(
                f"Cannot keep the corpus's ids in a temporary file ({error}). "
                "Point $TMPDIR at a folder with room."
            ) from None

    def close(self) -> None:
        if self._rest:
            self._rest.connection.close()


def _new_table() -> sqlite3.Cursor:
    database = sqlite3.connect("", check_same_thread=False)
    database.execute("PRAGMA cache_size = -100000")
    database.execute("PRAGMA journal_mode = OFF")
    return database.execute("CREATE TABLE ids (name TEXT PRIMARY KEY, hash INTEGER) WITHOUT ROWID")
