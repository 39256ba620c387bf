"""The changes that both kinds of transaction take. They are those of `Table`, with the table first."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar, Unpack

import pyarrow as pa

from . import _changes, _native
from ._changes import Names, Parameters
from ._options import MergeRules
from ._reports import Fragments
from ._rows import Rows

if TYPE_CHECKING:
    from lancedb import DBConnection

    from ._namespace import Namespace

Target = TypeVar("Target")
Result = TypeVar("Result")


class Steps(ABC, Generic[Target, Result]):
    def append(self, table: Target, rows: Rows | Fragments, *, evolve: bool = False) -> Result:
        """Adds rows, and creates the table if it is missing."""
        return self._apply(table, _changes.append(rows, lambda: self._schema(table), self._taker(table, rows), evolve))

    def replace_where(
        self, table: Target, where: str, rows: Rows, *, params: Parameters = None, evolve: bool = False
    ) -> Result:
        take = self._taker(table, rows)
        return self._apply(
            table, _changes.replace_where(where, rows, params, evolve, lambda: self._schema(table), take)
        )

    def replace_partitions(self, table: Target, rows: Rows, *, evolve: bool = False) -> Result:
        take = self._taker(table, rows)
        return self._apply(table, _changes.replace_partitions(rows, evolve, lambda: self._schema(table), take))

    def overwrite(self, table: Target, rows: Rows | Fragments) -> Result:
        return self._apply(table, _changes.overwrite(rows, self._taker(table, rows)))

    def merge(self, table: Target, rows: Rows, on: Names, **rules: Unpack[MergeRules]) -> Result:
        return self._apply(
            table, _changes.merge(rows, on, rules, lambda: self._schema(table), self._taker(table, rows))
        )

    upsert = merge

    def delete_keys(self, table: Target, rows: Rows, on: Names) -> Result:
        return self._apply(table, _changes.delete_keys(rows, on, lambda: self._schema(table), self._taker(table, rows)))

    def delete(self, table: Target, where: str, *, params: Parameters = None) -> Result:
        return self._apply(table, _changes.delete(where, params))

    def update(
        self, table: Target, values: Mapping[str, Any], where: str | None = None, *, params: Parameters = None
    ) -> Result:
        return self._apply(table, _changes.update(values, where, params))

    def restore(self, table: Target, version: int) -> Result:
        return self._apply(table, [_native.Change.restore(version)])

    def add_columns(
        self, table: Target, columns: Mapping[str, Any] | pa.Schema | pa.Field, *, params: Parameters = None
    ) -> Result:
        return self._apply(table, _changes.add_columns(columns, params))

    def cast_columns(
        self,
        table: Target,
        types: Mapping[str, pa.DataType],
        *,
        using: Mapping[str, str] | None = None,
        params: Parameters = None,
    ) -> Result:
        return self._apply(table, _changes.cast_columns(types, using, params))

    def set_nullable(self, table: Target, columns: Mapping[str, bool]) -> Result:
        return self._apply(table, _changes.set_nullable(columns))

    def drop_columns(self, table: Target, columns: Names) -> Result:
        return self._apply(table, _changes.drop_columns(columns))

    def rename_columns(self, table: Target, new_names: Mapping[str, str]) -> Result:
        return self._apply(table, _changes.rename_columns(new_names))

    def set_config(self, table: Target, entries: Mapping[str, str | None]) -> Result:
        return self._apply(table, _changes.set_config(entries))

    def set_metadata(self, table: Target, entries: Mapping[str, str | None]) -> Result:
        return self._apply(table, _changes.set_metadata(entries))

    def lancedb(self, **arguments: Any) -> "DBConnection":
        """A stock LanceDB connection whose writes are part of this transaction. Its tables end with it."""
        return self.namespace().lancedb(**arguments)

    @abstractmethod
    def namespace(self) -> "Namespace":
        """The same as a Lance namespace, for pylance's `namespace_client`."""

    @abstractmethod
    def _apply(self, table: Target, changes: Sequence[_native.Change]) -> Result: ...

    @abstractmethod
    def _schema(self, table: Target) -> pa.Schema | None:
        """The columns that the table has by now, as far as they are known."""

    @abstractmethod
    def _taker(self, table: Target, given: object) -> _changes.Take: ...
