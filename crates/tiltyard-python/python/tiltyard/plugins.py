"""Your own way to pick the winner of each version: pass `store=` or `lock=` to `connect`, `open` or `write`.

The methods are called on Tiltyard's threads, several at a time. `table` is the URL of a table's root.

Raise `UnavailableError`, `TimeoutError` or `ConnectionError` for what is worth trying again. Raise `DeniedError`,
`InvalidInputError` or `UnsupportedError` only if the request certainly had no effect. After any other exception,
Tiltyard reads back to find out whether it had.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from .errors import UnsupportedError


@dataclass(frozen=True)
class Record:
    """Where one version's manifest is: first under a staging name, then under the final one."""

    version: int
    path: str
    size: int | None


@dataclass(frozen=True)
class Claim:
    """A writer's request to add `record`. `follows` is the table's highest record when the writer looked, if any."""

    table: str
    record: Record
    follows: int | None


class ManifestStore(ABC):
    """A register of table versions. Every read must see every write that has returned, from any client."""

    max_tables: int = 1
    """The most claims that `create_all` takes."""

    @abstractmethod
    def get(self, table: str, version: int) -> Record | None:
        """The record of one version, or `None` if it certainly has none."""

    @abstractmethod
    def latest(self, table: str) -> Record | None:
        """The record of the highest version."""

    @abstractmethod
    def list(self, table: str, after: int, limit: int) -> Sequence[Record]:
        """Up to `limit` records of versions above `after`, lowest first."""

    @abstractmethod
    def create(self, claim: Claim) -> bool:
        """Adds the record atomically and durably, unless its version has one or the one that it follows is gone."""

    def create_all(self, claims: Sequence[Claim]) -> bool:
        """Like `create` for claims on different tables: all of them are added, or none.

        A store that has it must refuse every claim whose table's highest record is not the one that it follows.
        """
        if len(claims) != 1:
            raise UnsupportedError("this manifest store cannot commit to several tables at once")
        return self.create(claims[0])

    @abstractmethod
    def finalize(self, table: str, staged: Record, placed: Record) -> None:
        """Replaces `staged` with `placed`, atomically. Does nothing unless the version's record has `staged.path`."""

    @abstractmethod
    def delete(self, table: str, through: int) -> None:
        """Removes the records of all versions up to and including `through`, lowest first."""


class CommitLock(ABC):
    """Mutual exclusion among all the writers of a table.

    Without conditional puts the lock is all that protects a version, so a lease that runs out under a paused holder
    can lose a commit. A `ManifestStore` has no such limit.
    """

    @abstractmethod
    def lock(self, table: str, version: int) -> AbstractContextManager[object]:
        """A context that holds the lock for this version, or for the whole table. One thread enters and leaves it."""
