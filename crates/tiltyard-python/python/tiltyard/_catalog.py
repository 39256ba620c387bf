"""Catalogs of named tables."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

from . import _changes, _native
from ._options import Connection, Location, Options, PerProcess, Terms, absolute, encode
from ._paths import Mode, write_to
from ._reports import Verification
from ._rows import Rows
from ._snapshot import Snapshot
from ._table import Table
from ._transaction import Transaction

if TYPE_CHECKING:
    from lancedb import DBConnection

    from ._namespace import Namespace


def connect(location: Location, *, warehouse: Location | None = None, **options: Unpack[Options]) -> "Catalog":
    """The catalog in a folder, in a bucket (`s3://`, `s3+ddb://`, `gs://`, `az://`) or behind a server (`https://`).

    With a `warehouse`, new tables are made there, and only `location` has to be able to pick a winner. Nothing is
    written until the first change.
    """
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

    def table(self, name: str, version: int | str | None = None) -> Table:
        """Opens a table's latest version, or one given by number or by tag."""
        return Table(_Named(self, name), self._native().place(name, False).open(version))

    def write(
        self,
        name: str,
        rows: Rows,
        mode: Mode = "append",
        *,
        max_rows_per_file: int | None = None,
        file_version: str | None = None,
        **terms: Unpack[Terms],
    ) -> Table:
        """Writes rows to a table, which is created if it is missing, and returns it open."""
        return write_to(_Named(self, name), rows, mode, terms, (max_rows_per_file, file_version))

    def create_table(self, name: str, rows: Rows, **terms: Unpack[Terms]) -> Table:
        """Creates a table from rows or a schema, or raises `AlreadyExistsError`."""
        return self.write(name, rows, "create", **terms)

    def transaction(
        self,
        *,
        key: str | None = None,
        sequence: tuple[str, int] | None = None,
        message: str | None = None,
        properties: Mapping[str, str] | None = None,
        redo: bool = True,
    ) -> Transaction:
        """Starts one atomic commit over any number of tables, for a `with` block.

        After a conflict its changes are worked out again on the latest versions. Pass `redo=False` if you have computed
        them from rows that you read.
        """
        terms = encode({"key": key, "sequence": sequence, "message": message, "properties": properties})
        return Transaction(self, self._native().transaction(terms, redo))

    def snapshot(self, names: str | Iterable[str] | None = None) -> Snapshot:
        """The tables, by default all, at versions that hold each transaction wholly or not at all."""
        chosen = self._all_tables("") if names is None else _changes.names(names)
        opened = zip(chosen, self._native().snapshot(chosen), strict=True)
        return Snapshot(self, {name: Table(_Named(self, name), table) for name, table in opened})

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

    def verify(self, name: str, *, repair: bool = False) -> Verification:
        """Like `Table.verify`, for a table that may be too damaged to open."""
        return Verification._of(json.loads(self._native().place(name, False).verify(repair)))

    def _all_tables(self, namespace: str) -> list[str]:
        nested = (name for inner in self.list_namespaces(namespace) for name in self._all_tables(inner))
        return [*self.list_tables(namespace), *nested]

    def __repr__(self) -> str:
        return f"<tiltyard.Catalog {self._connection.location}>"


@dataclass(frozen=True)
class _Named:
    catalog: Catalog
    name: str

    def place(self) -> _native.Place:
        return self.catalog._native().place(self.name, True)

    def __str__(self) -> str:
        return self.name
