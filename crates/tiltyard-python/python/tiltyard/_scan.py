"""Queries."""

import json
import threading
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from . import _native
from ._options import Metric
from ._rows import Capsule
from .errors import InvalidInputError

if TYPE_CHECKING:
    from ._table import Table


class Scan:
    """A query on one version of a table, from `Table.scan`. Each use reads it anew, and later commits do not affect it.

    DuckDB, Polars, pandas and pyarrow take it as it is. Iterating gives record batches, in bounded memory.
    """

    def __init__(self, table: "Table | _native.Scan", query: str) -> None:
        self._table = table
        self._query = query

    def _native(self) -> _native.Scan:
        if isinstance(self._table, _native.Scan):
            return self._table
        return self._table._native().scan(self._query)

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(Capsule(self.__arrow_c_schema__()))

    def __arrow_c_schema__(self) -> object:
        return self._native().batches().schema()

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        return self._native().batches().stream(threading.current_thread() is threading.main_thread())

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return _each(self._native().batches())

    def to_arrow(self) -> pa.Table:
        """Reads all the rows into memory."""
        batches = self._native().batches()
        return pa.Table.from_batches(_each(batches), pa.schema(Capsule(batches.schema())))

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
