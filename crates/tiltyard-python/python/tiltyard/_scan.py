"""Queries."""

import json
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from . import _native
from ._blob import Blob
from ._options import Metric
from ._rows import Capsule
from .errors import InvalidInputError

if TYPE_CHECKING:
    from ._table import Table


class _Stream(ABC):
    """Rows that are read anew at each use."""

    @abstractmethod
    def _batches(self) -> _native.Batches: ...

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(Capsule(self.__arrow_c_schema__()))

    def __arrow_c_schema__(self) -> object:
        return self._batches().schema()

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        return self._batches().stream(threading.current_thread() is threading.main_thread())

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return _each(self._batches())

    def to_arrow(self) -> pa.Table:
        """Reads all the rows into memory."""
        batches = self._batches()
        return pa.Table.from_batches(_each(batches), pa.schema(Capsule(batches.schema())))


class Changes(_Stream):
    """The rows that have changed between two versions, from `Table.changes`. It is used like a `Scan`.

    Each row comes once, with `_change` (`insert`, `update` or `delete`), `_version` and `_rowid`. Deletes come first.
    """

    def __init__(self, table: "Table", since: int, columns: list[str] | None) -> None:
        self._table = table
        self._query = (since, columns)

    @property
    def version(self) -> int:
        """The version that the feed ends with, and that the next one starts from."""
        return self._table.version

    def _batches(self) -> _native.Batches:
        return self._table._native().changes(*self._query).batches()

    def __repr__(self) -> str:
        return f"<tiltyard.Changes after version {self._query[0]} of {self._table!r}>"


class Scan(_Stream):
    """A query on one version of a table, from `Table.scan`. Each use reads it anew, and later commits do not affect it.

    DuckDB, Polars, pandas and pyarrow take it as it is. Iterating gives record batches, in bounded memory.
    """

    def __init__(self, table: "Table | _native.Scan", query: str) -> None:
        self._table = table
        self._query = query

    def _batches(self) -> _native.Batches:
        return self._native().batches()

    def _native(self) -> _native.Scan:
        if isinstance(self._table, _native.Scan):
            return self._table
        return self._table._native().scan(self._query)

    def blobs(self, column: str) -> Iterator[Blob | None]:
        """The values of a blob column as files, in the order of the rows. Large ones are fetched as they are read."""
        values = self._native().blobs(column)
        return (None if value is None else Blob(value) for (value,) in iter(values.next, None))

    def count(self) -> int:
        return self._native().count()

    def nearest(
        self,
        column: str,
        vector: Iterable[float],
        metric: Metric | None = None,
        *,
        approximate: bool = False,
        probes: int | None = None,
        refine: int | None = None,
    ) -> pa.Table:
        """The rows nearest to `vector`, with a column `_distance`: as many as the limit says, or ten.

        It is exact, and by `l2` unless told otherwise. With `approximate` it uses the column's vector index and its
        metric: it searches `probes` partitions, and compares `refine` candidates for each row.
        """
        if not approximate and (probes, refine) != (None, None):
            raise InvalidInputError("probes and refine need approximate=True")
        found = self._native().nearest(column, list(vector), metric, (probes, refine) if approximate else None)
        return pa.RecordBatchReader.from_stream(Capsule(found)).read_all()

    def explain(self) -> dict[str, Any]:
        """How the rows would be found."""
        explanation: dict[str, Any] = json.loads(self._native().explain())
        return explanation

    def __repr__(self) -> str:
        return f"<tiltyard.Scan of {self._table!r}>"


def _each(batches: _native.Batches) -> Iterator[pa.RecordBatch]:
    while (batch := batches.next()) is not None:
        yield from pa.RecordBatchReader.from_stream(Capsule(batch))
