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
from ._steps import Steps
from ._table import Table

if TYPE_CHECKING:
    from ._catalog import Catalog
    from ._namespace import Namespace


class Transaction(Steps[str | Table, None]):
    """Changes that land together at the end of a `with` block, or not at all. Each table gets one version.

    A table is given by its name, or as a `Table` of the same catalog, on whose version the change is then worked out.
    If that is one of a snapshot's, the block commits only if what was read through the snapshot still holds. The
    methods are those of `Table`, and a later change sees the earlier ones.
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

    def overwrite(self, table: str | Table, rows: Rows | Fragments) -> None:
        self._schemas[table] = None
        self._first_rows.pop(table, None)
        super().overwrite(table, rows)

    def partition_by(self, table: str | Table, terms: Names) -> None:
        """A table that the transaction creates is then partitioned."""
        self._apply(table, _changes.partition_by(terms))

    def cast_columns(
        self,
        table: str | Table,
        types: Mapping[str, pa.DataType],
        *,
        using: Mapping[str, str] | None = None,
        params: Parameters = None,
    ) -> None:
        super().cast_columns(table, types, using=using, params=params)
        if (schema := self._schema(table)) is not None:
            self._schemas[table] = pa.schema(field.with_type(types.get(field.name, field.type)) for field in schema)

    def read(self, table: str | Table, version: int, where: str | None = None, *, params: Parameters = None) -> None:
        """Commits only if the table's rows, or those that match, are still what they were in `version`."""
        self._native.read(_target(table), version, None if where is None else _changes.binder(params)(where))

    def expect_version(self, table: str | Table, version: int) -> None:
        """Commits on top of exactly this version of a table that the transaction changes, or raises `ConflictError`."""
        self._native.expect_version(_target(table), version)
        self._is_empty = False

    def namespace(self) -> "Namespace":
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
