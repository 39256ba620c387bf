"""Brings whatever holds rows into the form of Arrow batches. A stream is read on the caller's thread."""

import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import pyarrow as pa

from ._values import fitted, table_of
from .errors import InvalidInputError

SPOOLED_IN_MEMORY = 64 << 20


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object: ...


Rows: TypeAlias = ArrowStream | Mapping[str, Any] | Iterable[Any]
"""An Arrow stream (pyarrow, Polars, DuckDB, a scan), a pandas frame, a dict of columns, a list of dicts, a pyarrow
schema for no rows, or an iterator of any of these."""

Source: TypeAlias = tuple[pa.Table | pa.RecordBatch, Iterator[pa.RecordBatch] | None]
"""Rows in memory, which give the schema, and those that are still to be read."""

SchemaOf: TypeAlias = Callable[[], pa.Schema | None]


@dataclass(frozen=True)
class Capsule:
    """Hands a capsule of the native module to pyarrow."""

    capsule: object

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        return self.capsule

    def __arrow_c_schema__(self) -> object:
        return self.capsule


def source(rows: Any, schema_of: SchemaOf = lambda: None, *, is_upsert: bool = False, evolve: bool = False) -> Source:
    """`schema_of` gives the table's columns, if the rows have to fit any."""
    if isinstance(rows, pa.Table | pa.RecordBatch):
        return _importable(rows), None
    if isinstance(rows, pa.Schema):
        return pa.Table.from_batches([], rows), None
    try:
        if (untyped := table_of(rows, is_upsert)) is not None:
            return _importable(fitted(untyped, schema_of(), evolve)), None
        if hasattr(rows, "__arrow_c_stream__"):
            reader = rows if isinstance(rows, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(rows)
            return pa.Table.from_batches([], reader.schema), map(_importable, reader)
    except (pa.ArrowException, OverflowError) as cause:
        raise InvalidInputError(f"the {type(rows).__name__} cannot be converted to Arrow rows: {cause}") from cause
    if isinstance(rows, Iterable) and not isinstance(rows, str | bytes):
        return _chained(iter(rows), schema_of, is_upsert, evolve)
    raise TypeError(f"{type(rows).__name__} holds no rows: give an Arrow stream, a data frame, or Python dicts")


def settled(rows: Source) -> Source:
    """A copy, for a commit that comes later. By then the array under a frame or a table may have been changed in place,
    and the file or connection behind a stream closed."""
    schema, spool = rows[0].schema, tempfile.SpooledTemporaryFile(SPOOLED_IN_MEMORY)
    with pa.ipc.new_stream(spool, schema) as writer:
        for batch in _batches(rows):
            writer.write_batch(batch)
    is_small = spool.tell() <= SPOOLED_IN_MEMORY
    spool.seek(0)

    def read_back() -> Iterator[pa.RecordBatch]:
        with spool:
            yield from pa.ipc.open_stream(spool)

    return pa.Table.from_batches(read_back() if is_small else [], schema), None if is_small else read_back()


def in_memory(rows: Source) -> Source:
    return rows if rows[1] is None else (pa.Table.from_batches(_batches(rows), rows[0].schema), None)


def _batches(rows: Source) -> Iterator[pa.RecordBatch]:
    first, rest = rows
    return itertools.chain(first.to_batches() if isinstance(first, pa.Table) else [first], rest or [])


def _chained(parts: Iterator[Any], schema_of: SchemaOf, is_upsert: bool, evolve: bool) -> Source:
    def convert(part: Any, schema_of: SchemaOf) -> Source:
        if isinstance(part, Mapping):
            raise InvalidInputError(
                "a dict in an iterator could be a row or columns: yield [row], or pa.table(columns)"
            )
        return source(part, schema_of, is_upsert=is_upsert, evolve=evolve)

    filled = (part for part in parts if not isinstance(part, list | tuple) or part)
    first = convert(next(filled, []), schema_of)
    schema = first[0].schema

    def batches() -> Iterator[pa.RecordBatch]:
        for part in itertools.chain([first], (convert(part, lambda: schema) for part in filled)):
            for batch in _batches(part):
                if sorted(batch.schema.names) != sorted(schema.names):
                    raise InvalidInputError(f"the first batch has the columns {schema.names}, but not all the others")
                # A copy, since a generator may fill the same array again while this batch waits to be encoded.
                yield pa.concat_batches([batch.select(schema.names)])

    return pa.Table.from_batches([], schema), batches()


def _importable(rows: Any) -> Any:
    """Arrow's Rust library misreads a slice of a struct within a struct, so those are copied."""
    if not any(map(_nests_structs, rows.schema.types)):
        return rows
    copies = [pa.concat_batches([batch]) for batch in _batches((rows, None))]
    return pa.Table.from_batches(copies, rows.schema) if isinstance(rows, pa.Table) else copies[0]


def _nests_structs(outer: pa.DataType) -> bool:
    inner = [outer.field(position).type for position in range(outer.num_fields)]
    return any(pa.types.is_struct(outer) and pa.types.is_struct(child) or _nests_structs(child) for child in inner)
