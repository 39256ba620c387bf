"""A manifest store in SQLite, for all the writers on one machine.

Usage: tiltyard.connect("s3://bucket/lake", store=SqliteStore("commits.db"))
"""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from tiltyard import Claim, ManifestStore, Record, UnavailableError


class SqliteStore(ManifestStore):
    max_tables = 100

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.path.abspath(path)
        with self.transaction() as db:
            db.execute("CREATE TABLE IF NOT EXISTS records (tbl, version, path, size, PRIMARY KEY (tbl, version))")

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=30)) as db, db:
                db.execute("BEGIN IMMEDIATE")
                yield db
        except sqlite3.OperationalError as busy:
            raise UnavailableError(str(busy)) from busy

    def select(self, rest: str, *values: object) -> Sequence[Record]:
        with self.transaction() as db:
            found = db.execute(f"SELECT version, path, size FROM records WHERE tbl = ? {rest}", values)
            return [Record(*row) for row in found]

    def get(self, table: str, version: int) -> Record | None:
        return next(iter(self.select("AND version = ?", table, version)), None)

    def latest(self, table: str) -> Record | None:
        return next(iter(self.select("ORDER BY version DESC LIMIT 1", table)), None)

    def list(self, table: str, after: int, limit: int) -> Sequence[Record]:
        return self.select("AND version > ? ORDER BY version LIMIT ?", table, after, limit)

    def create(self, claim: Claim) -> bool:
        return self.create_all([claim])

    def create_all(self, claims: Sequence[Claim]) -> bool:
        with self.transaction() as db:
            for claim in claims:
                (highest,) = db.execute("SELECT max(version) FROM records WHERE tbl = ?", [claim.table]).fetchone()
                if highest != claim.follows or (highest or 0) >= claim.record.version:
                    return False
            added = [(claim.table, claim.record.version, claim.record.path, claim.record.size) for claim in claims]
            db.executemany("INSERT INTO records VALUES (?, ?, ?, ?)", added)
            return True

    def finalize(self, table: str, staged: Record, placed: Record) -> None:
        with self.transaction() as db:
            change = "UPDATE records SET path = ?, size = ? WHERE tbl = ? AND version = ? AND path = ?"
            db.execute(change, (placed.path, placed.size, table, staged.version, staged.path))

    def delete(self, table: str, through: int) -> None:
        with self.transaction() as db:
            db.execute("DELETE FROM records WHERE tbl = ? AND version <= ?", (table, through))
