"""From the arguments of a write to native changes, for a table and for a transaction alike."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, TypeAlias

import pyarrow as pa

from ._native import Change, Params
from ._reports import Fragments
from ._rows import Rows, SchemaOf, source
from .errors import InvalidInputError

Parameters: TypeAlias = Mapping[str, Any] | None
Names: TypeAlias = str | Iterable[str]


def names(given: Names) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def binder(params: Parameters) -> Callable[[str], str]:
    """What puts the values of `params` into SQL."""
    if not params:
        return lambda sql: sql
    columns = {}
    for name, value in params.items():
        try:
            columns[name] = pa.repeat(value, 1) if isinstance(value, pa.Scalar) else pa.array([_plain(value)])
        except (pa.ArrowException, OverflowError) as cause:
            raise InvalidInputError(f"the parameter ${name}: {cause}") from cause
    return Params((pa.record_batch(columns), True)).bind


def _plain(value: object) -> object:
    if isinstance(value, list | tuple | set | frozenset | range):
        items = list(value)
        return (
            [Decimal(item) if isinstance(item, int) else item for item in items] if any(map(_is_wide, items)) else items
        )
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return _plain(value.to_pylist())
    return Decimal(value) if isinstance(value, int) and _is_wide(value) else value


def _is_wide(value: object) -> bool:
    return isinstance(value, int) and not -(2**63) <= value < 2**63


def fragment_sets(rows: object) -> list[bytes] | None:
    """The sets, if that is what `rows` is."""
    if isinstance(rows, Fragments):
        return [rows.data]
    if isinstance(rows, list | tuple) and rows and all(isinstance(part, Fragments) for part in rows):
        return [part.data for part in rows]
    return None


def append(rows: Rows | Fragments, schema_of: SchemaOf) -> list[Change]:
    if (sets := fragment_sets(rows)) is not None:
        return [Change.fragments(sets, False)]
    assert not isinstance(rows, Fragments)
    return [Change.append(source(rows, schema_of))]


def overwrite(rows: Rows | Fragments) -> list[Change]:
    if (sets := fragment_sets(rows)) is not None:
        return [Change.fragments(sets, True)]
    assert not isinstance(rows, Fragments)
    return [Change.overwrite(source(rows))]


def check_uniform(rows: Rows) -> None:
    """A key that only some rows have would be null in the others, and an upsert would wipe the stored values."""
    if isinstance(rows, list | tuple) and len({frozenset(row) for row in rows if isinstance(row, Mapping)}) > 1:
        raise InvalidInputError("the rows of an upsert must all have the same keys")


def upsert(rows: Rows, on: Names, schema_of: SchemaOf) -> list[Change]:
    check_uniform(rows)
    return [Change.upsert(source(rows, schema_of), names(on))]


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
