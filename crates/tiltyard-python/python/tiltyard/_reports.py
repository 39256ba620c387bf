"""What calls report."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Self

from ._options import EPOCH


def _time(micros: int | None) -> datetime | None:
    try:
        return None if micros is None else EPOCH + timedelta(microseconds=micros)
    except OverflowError:
        return None


@dataclass(frozen=True)
class Outcome:
    """A write that is in the table. If it was `already_applied`, `version` is that of the earlier commit."""

    version: int
    already_applied: bool
    inserted: int
    updated: int
    deleted: int

    @classmethod
    def _of(cls, report: dict[str, Any]) -> Self:
        return cls(report["version"], report["already_applied"], **report["rows"])


@dataclass(frozen=True)
class RowCounts:
    """What a change within `run` does to a table's rows."""

    inserted: int
    updated: int
    deleted: int


@dataclass(frozen=True)
class Fragments:
    """Rows that `Table.write_fragments` has put into a table's folder. Pickle it to the process that commits."""

    data: bytes = field(repr=False)
    rows: int


@dataclass(frozen=True)
class Branch:
    name: str
    parent: str | None
    """The branch that it starts from, unless that is the main one."""
    version: int
    """The version there that it starts from, which is also its own first."""


@dataclass(frozen=True)
class Partition:
    """One partition: an ordinary table at `location`. `values` has what its rows have in common, as text."""

    name: str
    location: str
    version: int
    values: dict[str, str | None]
    rows: int
    fragments: int


@dataclass(frozen=True)
class HistoryEntry:
    """Who made a version, when and how. What its writer has not recorded is `None`, or empty."""

    version: int
    timestamp: datetime | None
    operation: str | None
    writer: str | None
    author: str | None
    message: str | None
    transaction_id: str | None
    read_version: int | None
    properties: dict[str, str]
    inserted: int | None
    updated: int | None
    deleted: int | None
    filter: str | None
    on: list[str]
    """The key columns of a merge."""
    keys: list[str]
    """Its idempotency keys."""
    restored: int | None

    @classmethod
    def _of(cls, report: dict[str, Any]) -> Self:
        return cls(timestamp=_time(report.pop("timestamp")), **report.pop("summary"), **report)


@dataclass(frozen=True)
class CatalogCommit:
    """One entry of a catalog's log: the versions that it made, and what it did to names."""

    time: datetime | None
    author: str | None
    message: str | None
    tables: dict[str, int]
    names: list[dict[str, str]]
    """Each has a `change` such as `rename_table`, a `name`, and for a rename `to`."""

    @classmethod
    def _of(cls, report: dict[str, Any]) -> Self:
        return cls(time=_time(report.pop("time")), **report)


@dataclass(frozen=True)
class CatalogTag:
    """A name for one state of all of a catalog's tables."""

    name: str
    time: datetime | None
    tables: dict[str, int]

    @classmethod
    def _of(cls, report: dict[str, Any]) -> Self:
        return cls(time=_time(report.pop("time")), **report)


@dataclass(frozen=True)
class Restored:
    """A table, which `was` so called, has the contents of version `restored` in `version`. If the two differ, the
    version before `version` undoes that."""

    table: str
    was: str
    restored: int
    version: int


@dataclass(frozen=True)
class Copied:
    """What `Catalog.copy_to` did. `tables` has the versions of the originals."""

    tables: dict[str, int]
    updated: list[str]
    files: int
    bytes: int
    only_in_copy: list[str]
    without_indices: list[str]


@dataclass(frozen=True)
class IndexSegment:
    id: str
    built_on_version: int
    fragments: list[int] | None
    bytes: int | None


@dataclass(frozen=True)
class Index:
    """An index of any kind. Queries scan its `uncovered_fragments`."""

    name: str
    kind: str
    columns: list[str]
    segments: list[IndexSegment]
    uncovered_fragments: list[int]

    @classmethod
    def _of(cls, report: dict[str, Any]) -> Self:
        return cls(segments=[IndexSegment(**segment) for segment in report.pop("segments")], **report)


@dataclass(frozen=True)
class Indexed:
    """What a change to indices did. `version` is `None` if there was nothing to do."""

    version: int | None
    fragments_indexed: int
    segments_added: int
    segments_removed: int


@dataclass(frozen=True)
class Compacted:
    """What a compaction did. `version` is `None` if there was nothing to do."""

    version: int | None
    rows: int
    fragments_added: int
    fragments_removed: int
    fragments_indexed: int
    fragments_skipped: int


@dataclass(frozen=True)
class CleanupReport:
    """What a cleanup removed, or in a dry run would have."""

    versions: int
    files: int
    bytes: int


@dataclass(frozen=True)
class Problem:
    version: int
    message: str


@dataclass(frozen=True)
class Verification:
    """What `Table.verify` found. The table is sound if there are no `problems`."""

    latest_version: int | None
    versions: int
    files: int
    rows: int
    problems: list[Problem]
    repairs: list[Problem]

    @classmethod
    def _of(cls, report: dict[str, Any]) -> Self:
        problems, repairs = ([Problem(**found) for found in report.pop(part)] for part in ("problems", "repairs"))
        return cls(problems=problems, repairs=repairs, **report)


@dataclass(frozen=True)
class Diagnosis:
    """Whether several writers can safely commit to a storage. It prints as the whole report."""

    is_safe: bool
    handler: str
    problem: str | None
    text: str = field(repr=False)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Maintained:
    """What `maintain` did to a table. With `left_to_another`, a maintainer was at work on it already."""

    left_to_another: bool
    fragments_removed: int
    fragments_added: int
    rows_rewritten: int
    segments_added: int
    cleanup: CleanupReport

    @classmethod
    def _of(cls, report: dict[str, Any]) -> Self:
        return cls(cleanup=CleanupReport(**report.pop("cleanup")), **report)
