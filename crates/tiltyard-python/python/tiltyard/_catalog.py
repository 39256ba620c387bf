"""Catalogs of named tables."""

import contextlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Unpack

import pyarrow as pa

from . import _changes, _native
from ._changes import Names
from ._options import (
    Connection,
    Description,
    Layout,
    Location,
    Options,
    PerProcess,
    Seconds,
    T,
    Terms,
    TransactionTerms,
    Version,
    absolute,
    encode,
    moment,
    seconds,
    version_or_moment,
)
from ._paths import Mode, write_to
from ._reports import CatalogCommit, CatalogTag, Copied, Maintained, Outcome, Restored, Verification
from ._rows import Rows, in_memory, source
from ._serializable import OpenTransaction, run
from ._snapshot import Snapshot
from ._table import Table
from ._transaction import Transaction
from .errors import InvalidInputError, NotFoundError, UnsupportedError

if TYPE_CHECKING:
    from lancedb import DBConnection

    from ._namespace import Namespace


def connect(
    location: Location | None = None, *, warehouse: Location | None = None, **options: Unpack[Options]
) -> "Catalog":
    """The catalog in a folder, in a bucket (`s3://`, `s3+ddb://`, `gs://`, `az://`) or behind a server (`https://`).

    With a `warehouse`, new tables are made there, and only `location` has to be able to pick a winner. Nothing is
    written until the first change. The default is the variable `TILTYARD_CATALOG`.
    """
    if location is None and not (location := os.environ.get("TILTYARD_CATALOG")):
        raise InvalidInputError("give the catalog's location, or set TILTYARD_CATALOG")
    catalog = Catalog(Connection(location, options), None if warehouse is None else absolute(warehouse))
    catalog._native()
    return catalog


class Catalog:
    """Tables that can be committed and read together. Threads can share it, and it can be pickled.

    Names are dotted: `sales.orders` is the table `orders` in the namespace `sales`.
    """

    def __init__(self, connection: Connection, warehouse: str | None) -> None:
        self._connection = connection
        self._warehouse = warehouse
        self._catalog: PerProcess[_native.Catalog] = PerProcess()

    def _native(self) -> _native.Catalog:
        return self._catalog.get(lambda: self._connection.native().catalog(self._connection.location, self._warehouse))

    def exists(self) -> bool:
        """Whether there is a catalog at its place, as opposed to one that its first change will make."""
        return self._native().exists()

    def table(self, name: str, version: Version = None) -> Table:
        """Opens a table's latest version, or one given by number, by a tag of its own, or by time."""
        if isinstance(version, datetime):
            # By the catalog's log, so that two tables agree. Where there is none, by the table's own.
            with contextlib.suppress(UnsupportedError):
                then = self.snapshot([name], at=version)[name]
                return then.checkout(then.version)
        return Table(_Named(self, name), self._native().place(name, False).open(version_or_moment(version)))

    def write(
        self,
        name: str,
        rows: Rows,
        mode: Mode = "append",
        *,
        partition_by: Names | None = None,
        evolve: bool = False,
        max_rows_per_file: int | None = None,
        file_version: str | None = None,
        stable_row_ids: bool = False,
        copy_blobs: bool = False,
        **terms: Unpack[Terms],
    ) -> Table:
        """Writes rows to a table, which is created if it is missing, and returns it open."""
        layout = Layout(max_rows_per_file, file_version, stable_row_ids, copy_blobs)
        return write_to(_Named(self, name), rows, mode, terms, layout, evolve, partition_by)

    def create_table(
        self,
        name: str,
        rows: Rows,
        *,
        partition_by: Names | None = None,
        stable_row_ids: bool = False,
        **terms: Unpack[Terms],
    ) -> Table:
        """Creates a table from rows or a schema, or raises `AlreadyExistsError`."""
        return self.write(name, rows, "create", partition_by=partition_by, stable_row_ids=stable_row_ids, **terms)

    def append_grouped(self, name: str, rows: Rows, **terms: Unpack[Terms]) -> Outcome:
        """Adds a few rows to a table, which is created if it is missing. Appends at the same time share a version.

        A Tiltyard server is sent the rows, and groups them with those of all its clients, who then need no access to
        storage. With a `key` or a `sequence`, a lost answer is settled by sending them again.
        """
        batch = in_memory(source(rows, _Named(self, name).schema))
        return Outcome._of(json.loads(self._native().append_grouped(name, batch, encode(terms))))

    def transaction(self, *, redo: bool = True, **terms: Unpack[TransactionTerms]) -> Transaction:
        """Starts one atomic commit over any number of tables, for a `with` block.

        After a conflict its changes are worked out again on the latest versions. If you compute them from rows that
        you read, use `run`, or the tables of a snapshot.
        """
        return Transaction(self, self._native().transaction(encode(terms), redo))

    def run(self, function: Callable[[OpenTransaction], T], **terms: Unpack[TransactionTerms]) -> T | None:
        """Runs `function` as one serializable transaction, and returns what it returns.

        It reads one state of all tables, with its own changes on top, and those commit together if what it has read
        still holds. Otherwise it is run again from the start, so it should have no other effects. If it raises, nothing
        is committed. If an earlier transaction had the `key` or `sequence`, the result is `None`.
        """
        return run(self._native().run, lambda transaction: function(OpenTransaction(self, transaction)), terms)

    def snapshot(self, names: Names | None = None, *, tag: str | None = None, at: datetime | None = None) -> Snapshot:
        """The tables, by default all, at versions that hold each transaction wholly or not at all.

        They are the latest, or those of a catalog `tag`, or those `at` a time.
        """
        if (tag, at) == (None, None) or names is not None and not (names := _changes.names(names)):
            chosen = self._native().all_tables() if names is None else _changes.names(names)
            opened = zip(chosen, self._native().snapshot(chosen), strict=True)
            return Snapshot(self, {name: Table(_Named(self, name), table) for name, table in opened})
        found = self._native().snapshot_at(_past(tag, at), names or [])
        keys = names or [then for then, _, _ in found]
        tables = [Table(_Named(self, now), table) for _, now, table in found]
        return Snapshot(self, dict(zip(keys, tables, strict=True)))

    def log(self, limit: int | None = None) -> list[CatalogCommit]:
        """The commits that went through the catalog and the changes to its names, newest first."""
        return [CatalogCommit._of(entry) for entry in json.loads(self._native().log(limit))]

    def keep_log(self, age: Seconds) -> None:
        """Has the catalog keep its log, and so its states by time, this long. The default is 7 days."""
        self._native().keep_log(seconds(age))

    def create_tag(self, name: str) -> CatalogTag:
        """Names the present state of all tables, and keeps it from cleanup."""
        return CatalogTag._of(json.loads(self._native().create_tag(name)))

    def tags(self) -> dict[str, CatalogTag]:
        return {tag["name"]: CatalogTag._of(tag) for tag in json.loads(self._native().tags())}

    def delete_tag(self, name: str) -> None:
        self._native().delete_tag(name)

    def restore(
        self,
        names: Names | None = None,
        *,
        tag: str | None = None,
        at: datetime | None = None,
        **description: Unpack[Description],
    ) -> dict[str, Restored]:
        """Gives the tables, by default all, the contents that they had at a `tag` or `at` a time, in one commit.

        Names stay as they are, and tables that were created since are left alone.
        """
        reports = json.loads(self._native().restore(_past(tag, at), _some(names), encode(description)))
        return {report["table"]: Restored(**report) for report in reports}

    def copy_to(
        self, destination: "Catalog | Location", names: Names | None = None, **description: Unpack[Description]
    ) -> Copied:
        """Copies one state of the tables, by default all, to where it stands alone. Again, it copies what is new.

        A location is reached with this catalog's options, but for its own store or lock.
        """
        options = self._connection.options | {"store": None, "lock": None}
        other = destination if isinstance(destination, Catalog) else connect(destination, **options)
        return Copied(**json.loads(self._native().copy_to(other._native(), _some(names), encode(description))))

    def lancedb(self, **arguments: Any) -> "DBConnection":
        """A stock LanceDB connection whose commits go through this catalog. It takes LanceDB's own arguments."""
        return self.namespace().lancedb(**arguments)

    def namespace(self) -> "Namespace":
        """This catalog as a Lance namespace, for pylance's `namespace_client`."""
        from ._namespace import Namespace

        return Namespace._of(self)

    def list_tables(self, namespace: str = "") -> list[str]:
        """The whole names of the tables directly in `namespace`."""
        return self._native().list_tables(namespace)

    def list_namespaces(self, parent: str = "") -> list[str]:
        return self._native().list_namespaces(parent)

    def create_namespace(self, name: str) -> None:
        self._native().create_namespace(name)

    def drop_namespace(self, name: str) -> None:
        """Removes a namespace, which must be empty."""
        self._native().drop_namespace(name)

    def register_table(self, name: str, location: Location) -> None:
        """Names an existing table within the catalog's folder or warehouse. A relative path starts there."""
        self._native().register_table(name, str(location))

    def deregister_table(self, name: str) -> None:
        """Forgets a table's name and leaves its files."""
        self._native().deregister_table(name)

    def rename_table(self, name: str, new_name: str) -> None:
        self._native().rename_table(name, new_name)

    def drop_table(self, name: str) -> None:
        """Forgets a table's name and removes its files."""
        self._native().drop_table(name)

    def maintain(self) -> dict[str, Maintained]:
        """`Table.maintain` for every table. If one fails, that is raised after the others have had their turn."""
        return {name: Maintained._of(done) for name, done in json.loads(self._native().maintain())}

    def verify(self, name: str, *, repair: bool = False) -> Verification:
        """Like `Table.verify`, for a table that may be too damaged to open."""
        return Verification._of(json.loads(self._native().place(name, False).verify(repair)))

    def __repr__(self) -> str:
        return f"<tiltyard.Catalog {self._connection.location}>"


def _past(tag: str | None, at: datetime | None) -> str | tuple[int]:
    if isinstance(at, datetime) and tag is None:
        return moment(at)
    if tag is None or at is not None:
        raise InvalidInputError("give either a tag, or a datetime as `at`")
    return tag


def _some(names: Names | None) -> list[str]:
    """No names stand for all tables, which an empty list must not."""
    chosen = [] if names is None else _changes.names(names)
    if names is not None and not chosen:
        raise InvalidInputError("the list of tables is empty: leave it out for all")
    return chosen


@dataclass(frozen=True)
class _Named:
    catalog: Catalog
    name: str

    def place(self, is_partitioned: bool = False) -> _native.Place:
        catalog = self.catalog._native()
        return catalog.partitioned_place(self.name) if is_partitioned else catalog.place(self.name, True)

    def schema(self) -> pa.Schema | None:
        try:
            return pa.schema(self)
        except NotFoundError:
            return None

    def __arrow_c_schema__(self) -> object:
        return self.catalog._native().schema(self.name)

    def __str__(self) -> str:
        return self.name
