"""From the arguments of a write to native changes, for a table and for a transaction alike."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import Any, TypeAlias

import pyarrow as pa

from ._native import Change, Params
from ._options import MergeRules, encode
from ._reports import Fragments
from ._rows import Rows, SchemaOf, Source, source
from ._values import column_of
from .errors import InvalidInputError

Parameters: TypeAlias = Mapping[str, Any] | None
Names: TypeAlias = str | Iterable[str]
Take: TypeAlias = Callable[[Source], Source]

_CONDITIONS = {"delete_when", "update_when", "insert_when", "delete_missing"}


def names(given: Names) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def binder(params: Parameters) -> Callable[[str], str]:
    """What puts the values of `params` into SQL."""
    if not params:
        return lambda sql: sql
    columns = {}
    for name, value in params.items():
        try:
            columns[name] = _one_row(f"${name}", value)
        except (pa.ArrowException, OverflowError) as cause:
            raise InvalidInputError(f"the parameter ${name}: {cause}") from cause
    return Params(source(pa.table(columns))).bind


def _one_row(name: str, value: Any) -> pa.Array:
    if isinstance(value, pa.Scalar):
        return pa.repeat(value, 1)
    if isinstance(value, Collection) and not isinstance(value, str | bytes | bytearray | Mapping):
        items = column_of(name, value if hasattr(value, "__array__") else list(value))
        items = items.combine_chunks() if isinstance(items, pa.ChunkedArray) else items
        return pa.ListArray.from_arrays([0, len(items)], items)
    return column_of(name, [Decimal(value) if isinstance(value, int) and value.bit_length() > 63 else value])


def fragment_sets(rows: object) -> list[bytes] | None:
    """The sets, if that is what `rows` is."""
    if isinstance(rows, Fragments):
        return [rows.data]
    if isinstance(rows, list | tuple) and rows and all(isinstance(part, Fragments) for part in rows):
        return [part.data for part in rows]
    return None


def append(
    rows: Rows | Fragments, schema_of: SchemaOf, take: Take = lambda rows: rows, evolve: bool = False
) -> list[Change]:
    sets = fragment_sets(rows)
    return _adding(Change.append, rows, schema_of, take, evolve) if sets is None else [Change.fragments(sets, False)]


def replace_where(
    where: str, rows: Rows, params: Parameters, evolve: bool, schema_of: SchemaOf, take: Take = lambda rows: rows
) -> list[Change]:
    return _adding(partial(Change.replace_where, binder(params)(where)), rows, schema_of, take, evolve)


def replace_partitions(rows: Rows, evolve: bool, schema_of: SchemaOf, take: Take = lambda rows: rows) -> list[Change]:
    return _adding(Change.replace_partitions, rows, schema_of, take, evolve)


def partition_by(terms: Names) -> list[Change]:
    return [Change.partition_by(names(terms))]


def _adding(
    make: Callable[[Source], Change], rows: object, schema_of: SchemaOf, take: Take, evolve: bool
) -> list[Change]:
    taken = take(source(rows, schema_of, evolve=evolve))
    return [Change.evolve(source(taken[0].schema)), make(taken)] if evolve else [make(taken)]


def overwrite(rows: Rows | Fragments, take: Take = lambda rows: rows) -> list[Change]:
    sets = fragment_sets(rows)
    return [Change.overwrite(take(source(rows))) if sets is None else Change.fragments(sets, True)]


def merge(
    rows: Rows, on: Names, rules: MergeRules, schema_of: SchemaOf, take: Take = lambda rows: rows
) -> list[Change]:
    given: dict[str, Any] = {name: value for name, value in rules.items() if value is not None}
    bind = binder(given.pop("params", None))
    given |= {name: bind(given[name]) for name in given.keys() & _CONDITIONS}
    given["set"] = [(column, _expression(value, bind)) for column, value in given.get("set", {}).items()]
    taken = take(source(rows, schema_of, is_upsert=True, evolve=given.get("evolve", False)))
    return [Change.merge(taken, names(on), encode(given))]


def delete_keys(rows: Rows, on: Names, schema_of: SchemaOf, take: Take = lambda rows: rows) -> list[Change]:
    return [Change.delete_keys(take(source(rows, schema_of)), names(on))]


def delete(where: str, params: Parameters) -> list[Change]:
    return [Change.delete(binder(params)(where))]


def update(values: Mapping[str, Any], where: str | None, params: Parameters) -> list[Change]:
    bind = binder(params)
    assignments = [(column, _expression(value, bind)) for column, value in values.items()]
    return [Change.update(assignments, None if where is None else bind(where))]


def _expression(value: object, bind: Callable[[str], str]) -> str:
    return bind(value) if isinstance(value, str) else binder({"value": value})("$value")


def add_columns(columns: Mapping[str, Any] | pa.Schema | pa.Field, params: Parameters) -> Sequence[Change]:
    if isinstance(columns, Mapping):
        bind = binder(params)
        return [Change.add_column(name, _expression(value, bind)) for name, value in columns.items()]
    return Change.add_null_columns(source(pa.schema([columns]) if isinstance(columns, pa.Field) else columns))


def cast_columns(
    types: Mapping[str, pa.DataType], using: Mapping[str, str] | None, params: Parameters
) -> Sequence[Change]:
    if stray := [name for name in using or {} if name not in types]:
        raise InvalidInputError(f"`using` names {stray[0]!r}, which is given no type")
    bind = binder(params)
    return Change.cast_columns(
        source(pa.schema(types)), [bind(using[it]) if using and it in using else None for it in types]
    )


def set_nullable(columns: Mapping[str, bool]) -> list[Change]:
    return [Change.set_nullable(name, nullable) for name, nullable in columns.items()]


def drop_columns(columns: Names) -> list[Change]:
    return [Change.drop_column(name) for name in names(columns)]


def rename_columns(new_names: Mapping[str, str]) -> list[Change]:
    return [Change.rename_column(old, new) for old, new in new_names.items()]


def set_config(entries: Mapping[str, str | None]) -> list[Change]:
    return [Change.config(key, value) for key, value in entries.items()]


def set_metadata(entries: Mapping[str, str | None]) -> list[Change]:
    return [Change.metadata(key, value) for key, value in entries.items()]


def set_schema_metadata(entries: Mapping[str, str | None], column: str | None) -> list[Change]:
    return [Change.schema_metadata(column, key, value) for key, value in entries.items()]
