"""One commit over several tables."""

import json
from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from . import _changes, _native
from ._changes import Names, Parameters
from ._paths import schema_at
from ._reports import Fragments, Outcome
from ._rows import Rows, Source, settled
from ._scan import Scan
from ._table import Table

if TYPE_CHECKING:
    from lancedb import DBConnection

    from ._catalog import Catalog
    from ._namespace import Namespace


class Transaction:
    """Changes that land together at the end of a `with` block, or not at all. Each table gets one version.

    A table is given by its name, or as a `Table` of the same catalog, on whose version the change is then worked out.
    The methods are those of `Table`, and a later change sees the earlier ones.
    """

    def __init__(self, catalog: "Catalog", transaction: _native.Transaction) -> None:
        self._catalog = catalog
        self._native = transaction
        self._namespace: Namespace | None = None
        self._schemas: dict[str | Table, pa.Schema | None] = {}
        self._first_rows: dict[str | Table, pa.Schema] = {}
        self._is_empty = True
        self._has_ended = False
        self.outcomes: dict[str, Outcome] = {}
        """What the commit did to each table."""

    @property
    def already_applied(self) -> bool:
        """Whether the commit changed nothing, because an earlier one had its key or sequence number."""
        return any(outcome.already_applied for outcome in self.outcomes.values())

    def append(self, table: str | Table, rows: Rows | Fragments) -> None:
        """Adds rows, and creates the table if it is missing."""
        self._apply(table, _changes.append(rows, lambda: self._schema(table), self._taker(table, rows)))

    def overwrite(self, table: str | Table, rows: Rows | Fragments) -> None:
        self._schemas[table] = None
        self._first_rows.pop(table, None)
        self._apply(table, _changes.overwrite(rows, self._taker(table, rows)))

    def upsert(self, table: str | Table, rows: Rows, on: Names) -> None:
        self._apply(table, _changes.upsert(rows, on, lambda: self._schema(table), self._taker(table, rows)))

    def delete(self, table: str | Table, where: str, *, params: Parameters = None) -> None:
        self._apply(table, _changes.delete(where, params))

    def update(
        self, table: str | Table, values: Mapping[str, Any], where: str | None = None, *, params: Parameters = None
    ) -> None:
        self._apply(table, _changes.update(values, where, params))

    def restore(self, table: str | Table, version: int) -> None:
        self._apply(table, [_native.Change.restore(version)])

    def add_columns(
        self, table: str | Table, columns: Mapping[str, Any] | pa.Schema | pa.Field, *, params: Parameters = None
    ) -> None:
        self._apply(table, _changes.add_columns(columns, params))

    def drop_columns(self, table: str | Table, columns: Names) -> None:
        self._apply(table, _changes.drop_columns(columns))

    def rename_columns(self, table: str | Table, new_names: Mapping[str, str]) -> None:
        self._apply(table, _changes.rename_columns(new_names))

    def set_config(self, table: str | Table, entries: Mapping[str, str | None]) -> None:
        self._apply(table, _changes.set_config(entries))

    def set_metadata(self, table: str | Table, entries: Mapping[str, str | None]) -> None:
        self._apply(table, _changes.set_metadata(entries))

    def expect_version(self, table: str | Table, version: int) -> None:
        """Commits on top of exactly this version of a table that the transaction changes, or raises `ConflictError`."""
        self._native.expect_version(_target(table), version)
        self._is_empty = False

    def lancedb(self, **arguments: Any) -> "DBConnection":
        """A stock LanceDB connection whose writes are part of this transaction. Its tables end with the block."""
        return self.namespace().lancedb(**arguments)

    def namespace(self) -> "Namespace":
        """The same as a Lance namespace, for pylance's `namespace_client`."""
        from ._namespace import Namespace

        if self._namespace is None or self._has_ended:
            self._namespace = Namespace._of(self._catalog, workspace=self._native.namespace())
            self._is_empty = False
        return self._namespace

    def commit(self) -> dict[str, Outcome]:
        """Ends the transaction, as the end of its block does."""
        self._has_ended = True
        if self._is_empty:
            self._native.abort()
        else:
            self.outcomes = {report["table"]: Outcome._of(report) for report in json.loads(self._native.commit())}
        return self.outcomes

    def abort(self) -> None:
        """Ends the transaction with no change and no file left, as an exception in its block does."""
        self._has_ended = True
        self._native.abort()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if self._has_ended:
            return
        if kind is None:
            self.commit()
        else:
            self.abort()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a transaction stays in its process: have workers call Table.write_fragments, and append those")

    def _apply(self, table: str | Table, changes: Sequence[_native.Change]) -> None:
        self._native.apply(_target(table), changes)
        self._is_empty = self._is_empty and not changes

    def _schema(self, table: str | Table) -> pa.Schema | None:
        """The columns that the table will have by now, as far as they are known."""
        if table not in self._schemas:
            self._schemas[table] = (
                table.schema if isinstance(table, Table) else schema_at(self._catalog._native().place(table, True))
            )
        return self._schemas[table] or self._first_rows.get(table)

    def _taker(self, table: str | Table, given: object) -> _changes.Take:
        def take(rows: Source) -> Source:
            self._first_rows.setdefault(table, rows[0].schema)
            return rows if isinstance(given, Scan | Table) else settled(rows)

        return take


def _target(table: str | Table) -> str | _native.Table:
    return table._native() if isinstance(table, Table) else table
