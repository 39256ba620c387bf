"""Test suites for your own `ManifestStore` or `CommitLock`.

Pass at least two clients of one service that share nothing in memory, since a cache or a mutex inside one client hides
what two processes would see. Each case uses new tables, whose files are in memory, and leaves their records behind.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from . import _native
from .plugins import CommitLock, ManifestStore


@dataclass(frozen=True)
class Report:
    """What each case that failed saw, by its name. It prints as one line per case."""

    failures: dict[str, str]
    text: str

    def assert_passed(self) -> None:
        if self.failures:
            raise AssertionError(f"the conformance suite failed:\n{self}")

    def __str__(self) -> str:
        return self.text


def check_store(
    *clients: ManifestStore, forgetful: bool = False, skip: Iterable[str] = (), time_limit: float = 300
) -> Report:
    """Checks each method, and then commits through the store. A `forgetful` one may drop records that are final."""
    failures, text = _native.check_conformance(clients, (), forgetful, list(skip), time_limit)
    return Report(dict(failures), text)


def check_lock(*clients: CommitLock, skip: Iterable[str] = (), time_limit: float = 300) -> Report:
    """Checks the lock by itself, and then commits under it."""
    failures, text = _native.check_conformance((), clients, False, list(skip), time_limit)
    return Report(dict(failures), text)
