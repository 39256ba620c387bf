"""Brings whatever holds rows into the form of an Arrow stream."""

import itertools
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import pyarrow as pa

from .errors import InvalidInputError

SPOOLED_IN_MEMORY = 64 << 20


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object: ...


Rows: TypeAlias = ArrowStream | Mapping[str, Any] | Iterable[Any]
"""An Arrow stream (pyarrow, Polars, DuckDB, a scan), a pandas frame, a dict of columns, a list of dicts, a pyarrow
schema for no rows, or an iterator of any of these."""

SchemaOf: TypeAlias = Callable[[], pa.Schema | None]


@dataclass(frozen=True)
class Capsule:
    """Hands a capsule of the native module to pyarrow."""

    capsule: object

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        return self.capsule

    def __arrow_c_schema__(self) -> object:
        return self.capsule


def source(rows: Rows, schema_of: SchemaOf = lambda: None) -> tuple[ArrowStream, bool]:
    """The rows, and whether all of them are in memory. Python's own values take the types of the table's columns."""
    stream = _stream(rows, schema_of)
    return stream, isinstance(stream, pa.Table | pa.RecordBatch)


def settled(rows: Rows, schema_of: SchemaOf) -> Any:
    """The rows as they are now, for a commit that comes later. By then a frame may have been changed in place, and the
    file or connection behind a stream closed. Arrow's tables never change, and are not copied."""
    if isinstance(rows, pa.Table | pa.RecordBatch):
        return rows
    reader = _reader(_stream(rows, schema_of))
    spool = tempfile.SpooledTemporaryFile(SPOOLED_IN_MEMORY)
    with pa.ipc.new_stream(spool, reader.schema) as writer:
        for batch in reader:
            writer.write_batch(batch)
    spool.seek(0)

    def read_back() -> Iterator[pa.RecordBatch]:
        with spool:
            yield from pa.ipc.open_stream(spool)

    return pa.RecordBatchReader.from_batches(reader.schema, read_back())


def _reader(stream: ArrowStream) -> pa.RecordBatchReader:
    return stream if isinstance(stream, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(stream)


def _stream(rows: Any, schema_of: SchemaOf) -> Any:
    if isinstance(rows, pa.Table | pa.RecordBatch):
        return rows
    if isinstance(rows, pa.Schema):
        return pa.Table.from_batches([], rows)
    try:
        if (untyped := _of_python_values(rows)) is not None:
            return _with_types_of(untyped, schema_of())
    except (pa.ArrowException, OverflowError) as cause:
        raise InvalidInputError(f"the rows cannot be converted to Arrow: {cause}") from cause
    if hasattr(rows, "__arrow_c_stream__"):
        return rows
    if isinstance(rows, Iterable) and not isinstance(rows, str | bytes):
        return _chained(iter(rows), schema_of)
    raise TypeError(f"{type(rows).__name__} holds no rows: give an Arrow stream, a data frame, or Python dicts")


def _of_python_values(rows: object) -> pa.Table | None:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(rows, pandas.DataFrame):
        # An index without a name only counts the rows.
        is_data = any(name is not None for name in rows.index.names)
        return pa.Table.from_pandas(
            rows.reset_index() if is_data else rows, preserve_index=False
        ).replace_schema_metadata()
    if isinstance(rows, Mapping):
        if any(isinstance(column, str | bytes) or not hasattr(column, "__len__") for column in rows.values()):
            raise InvalidInputError("a dict gives each column's values as a list. Rows go in a list: [{...}]")
        return pa.table(dict(rows))
    if isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows):
        # `Table.from_pylist` would drop the keys that the first row lacks.
        names = dict.fromkeys(itertools.chain.from_iterable(rows))
        return pa.table({name: [row.get(name) for row in rows] for name in names})
    return None


def _chained(parts: Iterator[Any], schema_of: SchemaOf) -> Any:
    first = next(parts, None)
    if first is None:
        return pa.table({})
    head = _reader(_stream(first, schema_of))

    def batches() -> Iterator[pa.RecordBatch]:
        yield from head
        for part in parts:
            for batch in _reader(_stream(part, lambda: head.schema)):
                if not batch.schema.equals(head.schema):
                    raise InvalidInputError(f"a batch has other columns than the first:\n{batch.schema}")
                yield batch

    return pa.RecordBatchReader.from_batches(head.schema, batches())


def _with_types_of(rows: pa.Table, table: pa.Schema | None) -> pa.Table:
    for position, given in enumerate(rows.schema):
        if table is not None and (found := table.get_field_index(given.name)) >= 0:
            wanted = table.field(found).type
            if given.type != wanted and _is_same_kind(given.type, wanted):
                rows = rows.set_column(position, given.name, rows.column(position).cast(wanted))
    return rows


def _is_same_kind(given: pa.DataType, wanted: pa.DataType) -> bool:
    """Whether a cast only picks the width that Python's values lack. One that would lose more than a float's last
    digits raises."""
    types = pa.types

    def both(*tests: Callable[[pa.DataType], bool]) -> bool:
        return all(any(test(side) for test in tests) for side in (given, wanted))

    if both(types.is_list, types.is_large_list, types.is_fixed_size_list):
        return _is_same_kind(given.value_type, wanted.value_type)
    if both(types.is_struct):
        pairs = list(zip(given, wanted, strict=False))
        return len(given) == len(wanted) and all(a.name == b.name and _is_same_kind(a.type, b.type) for a, b in pairs)
    if both(types.is_timestamp):
        return (given.tz is None) == (wanted.tz is None)
    return bool(
        given == wanted
        or types.is_null(given)
        or both(types.is_integer, types.is_floating)
        or both(types.is_decimal)
        or both(types.is_duration)
        or both(types.is_time)
    )
