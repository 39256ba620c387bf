"""Serializable transactions: a function that reads and writes, and is run again after a conflict."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, cast

import pyarrow as pa

from . import _changes, _native
from ._changes import Names, Parameters
from ._options import MergeRules, T, encode
from ._readable import Readable
from ._reports import Fragments, RowCounts
from ._rows import Capsule, Rows, settled
from ._scan import Scan
from ._steps import Steps

if TYPE_CHECKING:
    from ._catalog import Catalog
    from ._namespace import Namespace

Given = TypeVar("Given")


def run(
    start: Callable[[Callable[[Given], object], str], object], function: Callable[[Given], T], terms: Mapping[str, Any]
) -> T | None:
    interruptions: list[BaseException] = []

    def call(given: Given) -> T:
        # Ctrl-C and `exit` say nothing about the rows, and end it even if it would be run again.
        if interruptions:
            raise interruptions[0]
        try:
            result = function(given)
        except Exception:
            raise
        except BaseException as interruption:
            interruptions.append(interruption)
            raise
        if hasattr(result, "__await__"):
            raise TypeError("run takes a plain function, and not a coroutine function")
        return result

    try:
        return cast(T | None, start(call, encode(terms)))
    finally:
        if interruptions:
            raise interruptions[0]


def _take(given: object) -> _changes.Take:
    """A stream is read beforehand, since whatever is behind it may call the transaction."""
    return lambda rows: rows if isinstance(given, Scan | Readable) else settled(rows)


class TransactionTable(Readable):
    """A table within `run`. Its reads see the transaction's changes so far, and are checked when that commits."""

    def __init__(self, table: _native.TransactionTable) -> None:
        self._native = table

    @property
    def version(self) -> int | None:
        """The version that the transaction works on. `None` if it creates the table."""
        return self._native.version()

    def append(self, rows: Rows | Fragments, *, evolve: bool = False) -> RowCounts:
        return self._apply(_changes.append(rows, lambda: self.schema, _take(rows), evolve))

    def replace_where(self, where: str, rows: Rows, *, params: Parameters = None, evolve: bool = False) -> RowCounts:
        return self._apply(_changes.replace_where(where, rows, params, evolve, lambda: self.schema, _take(rows)))

    def replace_partitions(self, rows: Rows, *, evolve: bool = False) -> RowCounts:
        return self._apply(_changes.replace_partitions(rows, evolve, lambda: self.schema, _take(rows)))

    def overwrite(self, rows: Rows | Fragments) -> RowCounts:
        return self._apply(_changes.overwrite(rows, _take(rows)))

    def merge(self, rows: Rows, on: Names, **rules: Unpack[MergeRules]) -> RowCounts:
        return self._apply(_changes.merge(rows, on, rules, lambda: self.schema, _take(rows)))

    upsert = merge

    def delete_keys(self, rows: Rows, on: Names) -> RowCounts:
        return self._apply(_changes.delete_keys(rows, on, lambda: self.schema, _take(rows)))

    def delete(self, where: str, *, params: Parameters = None) -> RowCounts:
        return self._apply(_changes.delete(where, params))

    def update(self, values: Mapping[str, Any], where: str | None = None, *, params: Parameters = None) -> RowCounts:
        return self._apply(_changes.update(values, where, params))

    def __arrow_c_schema__(self) -> object:
        return self._native.schema()

    def _scan(self, query: str) -> Scan:
        return Scan(self._native.scan(query), query)

    def _apply(self, changes: Sequence[_native.Change]) -> RowCounts:
        return RowCounts(**json.loads(self._native.apply(changes)))


class OpenTransaction(Steps[str, RowCounts]):
    """What the function of `Catalog.run` is given. Each change tells what it does to the rows.

    Any call can raise `ConflictError`, after which the function is run again. A table that LanceDB or pylance opens
    counts as read whole. They and Tiltyard do not see each other's changes, so only one of them can change a table.
    """

    def __init__(self, catalog: "Catalog", transaction: _native.OpenTransaction) -> None:
        self._catalog = catalog
        self._native = transaction
        self._namespace: Namespace | None = None

    def table(self, name: str) -> TransactionTable:
        """Opens a table. That there is none counts as a read too."""
        return self.tables([name])[0]

    def tables(self, names: Iterable[str]) -> list[TransactionTable]:
        """Opens several tables, which takes fewer requests than one after the other."""
        return [TransactionTable(table) for table in self._native.tables(_changes.names(names))]

    def namespace(self) -> "Namespace":
        from ._namespace import Namespace

        if self._namespace is None:
            self._namespace = Namespace._of(self._catalog, workspace=self._native.namespace())
        return self._namespace

    def _apply(self, table: str, changes: Sequence[_native.Change]) -> RowCounts:
        return RowCounts(**json.loads(self._native.apply(table, changes)))

    def _schema(self, table: str) -> pa.Schema | None:
        capsule = self._native.schema(table)
        return None if capsule is None else pa.schema(Capsule(capsule))

    def _taker(self, table: str, given: object) -> _changes.Take:
        return _take(given)
