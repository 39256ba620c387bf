"""Several tables at one moment."""

import copy
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from ._scan import Changes
from ._table import Table
from .errors import UnsupportedError

if TYPE_CHECKING:
    from lance import LanceDataset
    from lancedb import DBConnection

    from ._catalog import Catalog
    from ._namespace import Namespace


class Snapshot(Mapping[str, Table]):
    """Tables by name, from `Catalog.snapshot`. Each look-up gives a new handle, so a write never moves the snapshot."""

    def __init__(self, catalog: "Catalog", tables: dict[str, Table]) -> None:
        self._catalog = catalog
        self._tables = tables

    def __getitem__(self, name: str) -> Table:
        return copy.copy(self._tables[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)

    # A mapping compares its values, which are new handles each time.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @property
    def versions(self) -> dict[str, int]:
        return {name: table.version for name, table in self._tables.items()}

    def changes(self, since: Mapping[str, int | None]) -> dict[str, Changes]:
        """Each table's changes after its version in `since`, such as an earlier snapshot's `versions`, up to this one.

        All rows of a table that has no version there are inserts.
        """
        return {name: table.changes(since.get(name) or 0) for name, table in self._tables.items()}

    def lancedb(self, **arguments: Any) -> "DBConnection":
        """A read-only LanceDB connection whose tables stay at these versions."""
        return self.namespace().lancedb(**arguments)

    def dataset(self, name: str) -> "LanceDataset":
        """A table as a read-only pylance dataset."""
        import lance

        if self._tables[name].partitioned_by:
            raise UnsupportedError(f"{name} is partitioned, and pylance opens only its single partitions()")
        return lance.dataset(namespace_client=self.namespace(), table_id=self._tables[name]._native().place().id())

    def namespace(self) -> "Namespace":
        """A read-only Lance namespace in which these versions are the latest."""
        from ._namespace import Namespace

        return Namespace._of(self._catalog, pinned=list(self._tables.values()))

    def __repr__(self) -> str:
        return f"<tiltyard.Snapshot {self.versions}>"
