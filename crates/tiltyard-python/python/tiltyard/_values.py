"""Gives Python's own values Arrow types. Nothing is changed on the way, but for a float's last digits."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from datetime import date, datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from .errors import InvalidInputError


def is_instance(value: object, module: str, name: str) -> bool:
    """Without importing a library that the program does not use."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def table_of(rows: Any, is_upsert: bool) -> pa.Table | None:
    """A data frame, a dict of columns or a list of dicts, in the types that its values suggest. Else `None`."""
    if is_instance(rows, "polars", "DataFrame"):
        return pa.table(rows)
    if is_instance(rows, "pandas", "DataFrame"):
        return _of_frame(rows)
    if isinstance(rows, Mapping):
        return pa.table({name: column_of(name, values) for name, values in rows.items()})
    if isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows):
        names = {name: None for row in rows for name in row}
        # A key that only some rows have is null in the others, and would wipe their stored values.
        if is_upsert and any(len(row) != len(names) for row in rows):
            raise InvalidInputError("the rows of an upsert must all have the same keys")
        return pa.table({name: column_of(name, [row.get(name) for row in rows]) for name in names})
    return None


def _of_frame(frame: Any) -> pa.Table:
    only_counts = frame.index.names == [None] and (frame.empty or frame.index.dtype.kind in "iu")
    if not only_counts and not set(frame.index.names) <= set(frame.columns):
        frame = frame.reset_index()
    columns = [column_of(name, series) for name, series in frame.items()]
    return pa.Table.from_arrays(columns, [str(name) for name in frame.columns])


def column_of(name: object, values: Any) -> Any:
    if is_instance(values, "pandas", "Series"):
        if values.dtype != object:
            return pa.array(values)
        # Only a NaN in the place of a whole value stands for a missing one.
        values = values.where(values.notna(), None).tolist()
    if is_instance(values, "numpy", "ndarray") and values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    if isinstance(values, str | bytes | Mapping | Set) or not hasattr(values, "__len__"):
        raise InvalidInputError(f"the values of column {name!r} must be a list. Single rows go in a list: [{{...}}]")
    if not isinstance(values, Sequence):
        return values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
    if "pandas" in sys.modules:
        pandas = sys.modules["pandas"]
        values = [None if value is pandas.NA or value is pandas.NaT else value for value in values]
    try:
        inferred = pa.array(values)
    except OverflowError:
        return pa.array(values, pa.uint64())
    return _exact_times(name, values, inferred) if pa.types.is_temporal(inferred.type) else inferred


def _exact_times(name: object, values: Sequence[Any], inferred: pa.Array) -> pa.Array:
    """pyarrow goes by the first value, and keeps microseconds at most."""
    kinds = {
        value.tzinfo is None if isinstance(value, datetime) else None for value in values if isinstance(value, date)
    }
    if len(kinds) > 1:
        raise InvalidInputError(f"column {name!r} mixes dates, times with a zone and times without one")
    if any(getattr(value, "nanosecond", 0) for value in values):
        return pa.array(values, pa.timestamp("ns", inferred.type.tz))
    if any(getattr(value, "nanoseconds", 0) for value in values):
        return pa.array(values, pa.duration("ns"))
    return inferred


def fitted(rows: pa.Table, table: pa.Schema | None, may_widen: bool) -> pa.Table:
    """The rows with the widths of the table's columns, which Python's values lack, unless those are too narrow."""
    if table is not None and not rows.num_columns:
        return table.empty_table()
    for position, given in enumerate(rows.schema):
        found = -1 if table is None else table.get_field_index(given.name)
        if table is None and pa.types.is_null(given.type):
            raise InvalidInputError(f"column {given.name!r} has no value to take a type from: give a pyarrow table")
        if table is not None and found >= 0 and given.type != (wanted := table.field(found).type):
            wanted = _with_new_fields(wanted, given.type) if may_widen else wanted
            if _is_same_kind(given.type, wanted):
                with contextlib.suppress(*(pa.ArrowInvalid, InvalidInputError) if may_widen else ()):
                    rows = rows.set_column(position, given.name, _cast(given.name, rows.column(position), wanted))
    return rows


def _with_new_fields(own: pa.DataType, given: pa.DataType) -> pa.DataType:
    if pa.types.is_list(own) and pa.types.is_list(given):
        return pa.list_(_with_new_fields(own.value_type, given.value_type))
    if not (pa.types.is_struct(own) and pa.types.is_struct(given)):
        return own
    known = {field.name: field.type for field in own}
    return pa.struct({it.name: _with_new_fields(known.get(it.name, it.type), it.type) for it in given})


def _cast(name: str, column: pa.ChunkedArray, wanted: pa.DataType) -> pa.ChunkedArray:
    if pa.types.is_integer(column.type) and pa.types.is_decimal(wanted):
        column = column.cast(pa.decimal128(38))
    narrowed = column.cast(wanted)
    if sum(_infinities(narrowed)) > sum(_infinities(column)):
        raise InvalidInputError(f"column {name!r} has a value that is too large for {wanted}")
    return narrowed


def _infinities(column: Any) -> Iterator[int]:
    if pa.types.is_floating(column.type):
        floats = column.cast(pa.float32()) if pa.types.is_float16(column.type) else column
        yield pc.sum(pc.is_inf(floats)).as_py() or 0
    elif pa.types.is_nested(column.type):
        for child in column.flatten() if pa.types.is_struct(column.type) else [pc.list_flatten(column)]:
            yield from _infinities(child)


def _is_same_kind(given: pa.DataType, wanted: pa.DataType) -> bool:
    types = pa.types

    def both(*tests: Callable[[pa.DataType], bool]) -> bool:
        return all(any(test(side) for test in tests) for side in (given, wanted))

    if both(types.is_list, types.is_large_list, types.is_fixed_size_list):
        return _is_same_kind(given.value_type, wanted.value_type)
    if both(types.is_struct):
        known = {field.name: field.type for field in wanted}
        return all(field.name in known and _is_same_kind(field.type, known[field.name]) for field in given)
    if both(types.is_timestamp):
        return (given.tz is None) == (wanted.tz is None)
    return bool(
        given == wanted
        or types.is_null(given)
        or both(types.is_integer, types.is_floating)
        or both(types.is_integer, types.is_decimal)
        or both(types.is_string, types.is_large_string, types.is_string_view)
        or both(types.is_duration)
        or both(types.is_time)
    )
