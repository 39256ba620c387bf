"""Tables by path or URL."""

import json
from collections.abc import Mapping
from typing import Any, Literal, Unpack, cast

import pyarrow as pa

from . import _changes, _native
from ._changes import Names
from ._handle import AtPath, Origin
from ._options import Connection, Layout, Location, Options, Terms, Version, encode, version_or_moment
from ._reports import Diagnosis, Verification
from ._rows import Capsule, Rows, source
from ._table import Table
from .errors import InvalidInputError, NotFoundError

Mode = Literal["append", "create", "overwrite"]


class _WriteArguments(Options, Terms, total=False):
    """An `author` counts as one of the terms."""


def open(location: Location, version: Version = None, **options: Unpack[Options]) -> Table:
    """Opens the table at a path or URL: its latest version, or one given by number, tag or time."""
    origin = AtPath(Connection(location, options))
    return Table(origin, origin.place().open(version_or_moment(version)))


def write(
    location: Location,
    rows: Rows,
    mode: Mode = "append",
    *,
    partition_by: Names | None = None,
    evolve: bool = False,
    max_rows_per_file: int | None = None,
    file_version: str | None = None,
    stable_row_ids: bool = False,
    copy_blobs: bool = False,
    **arguments: Unpack[_WriteArguments],
) -> Table:
    """Writes rows to the table at a path or URL, which is created if it is missing, and returns it open.

    `partition_by` takes columns, and terms such as `day(ts)` and `bucket(16, id)`. A table that is created with
    `stable_row_ids` has a change feed.
    """
    terms = {name: value for name, value in arguments.items() if name in Terms.__optional_keys__}
    options = cast(Options, {name: value for name, value in arguments.items() if name not in terms})
    origin = AtPath(Connection(location, options))
    layout = Layout(max_rows_per_file, file_version, stable_row_ids, copy_blobs)
    return write_to(origin, rows, mode, terms, layout, evolve, partition_by)


def drop(location: Location, **options: Unpack[Options]) -> None:
    """Removes the table at a path or URL, with all its versions."""
    AtPath(Connection(location, options)).place().drop()


def verify(location: Location, *, repair: bool = False, **options: Unpack[Options]) -> Verification:
    """Like `Table.verify`, for a table that may be too damaged to open."""
    return Verification._of(json.loads(AtPath(Connection(location, options)).place().verify(repair)))


def doctor(location: Location, **options: Unpack[Options]) -> Diagnosis:
    """Finds out, by racing writers there, whether several can safely commit to a storage."""
    connection = Connection(location, options)
    return Diagnosis(*json.loads(connection.native().doctor(connection.location)))


def write_to(
    origin: Origin,
    rows: Rows,
    mode: Mode,
    terms: Mapping[str, Any],
    layout: Layout,
    evolve: bool,
    partition_by: Names | None,
) -> Table:
    place = origin.place(partition_by is not None)
    if mode == "append":
        changes = _changes.append(rows, lambda: schema_at(place), evolve=evolve)
    elif mode == "overwrite":
        changes = _changes.overwrite(rows)
    elif mode == "create":
        changes = [_native.Change.create(source(rows))]
    else:
        raise InvalidInputError(f"the mode must be 'append', 'create' or 'overwrite', not {mode!r}")
    if partition_by is not None:
        changes = _changes.partition_by(partition_by) + changes
    return Table(origin, place.write(changes, encode(terms), layout))


def schema_at(place: _native.Place) -> pa.Schema | None:
    try:
        return pa.schema(Capsule(place.open(None).schema()))
    except NotFoundError:
        return None
