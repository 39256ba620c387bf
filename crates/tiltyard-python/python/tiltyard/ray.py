"""Writes and index builds on a Ray cluster. Workers only write files, and the driver commits once.

It needs the extra: `pip install 'tiltyard[ray]'`. Every worker must be able to reach the storage.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, Unpack

import pyarrow as pa
import ray
from ray.data import Datasink
from ray.data.block import BlockAccessor

from ._catalog import Catalog
from ._options import IndexDefinition, IndexTerms, Terms, split
from ._reports import Fragments, Indexed, Outcome
from ._table import Table
from .errors import InvalidInputError

Route = Callable[[pa.Table], Any]


class _Sink(Datasink[dict[str, list[Fragments]]]):
    def __init__(self, tables: Mapping[str, Table], routes: Mapping[str, Route], min_rows_per_file: int | None) -> None:
        self._tables = tables
        self._routes = routes
        self._min_rows_per_file = min_rows_per_file

    @property
    def min_rows_per_write(self) -> int | None:
        return self._min_rows_per_file

    def write(self, blocks: Iterable[Any], ctx: Any) -> dict[str, list[Fragments]]:
        """Ray may run a task twice, but reports one result, and files that no result names are never committed."""
        parts = [part for block in blocks if (part := BlockAccessor.for_block(block).to_arrow()).num_rows]
        if not parts:
            return {}
        rows = pa.concat_tables(parts, promote_options="default")
        return {name: [table.write_fragments(self._routes[name](rows))] for name, table in self._tables.items()}

    def _written(self, write_result: Any, name: str) -> list[Fragments] | pa.Schema:
        """What the workers have written for a table, or else its schema, which stands for no rows."""
        sets = [part for returned in write_result.write_returns for part in returned.get(name, [])]
        return sets or self._tables[name].schema


class TableSink(_Sink):
    """For `dataset.write_datasink`: one commit to a table that exists. With a `key`, a repeat adds nothing."""

    def __init__(
        self,
        table: Table,
        mode: Literal["append", "overwrite"] = "append",
        *,
        min_rows_per_file: int | None = None,
        **terms: Unpack[Terms],
    ) -> None:
        if mode not in ("append", "overwrite"):
            raise InvalidInputError(f"the mode must be 'append' or 'overwrite', not {mode!r}")
        super().__init__({"": table}, {"": lambda rows: rows}, min_rows_per_file)
        self._mode = mode
        self._terms = terms
        self.outcome: Outcome | None = None

    def on_write_complete(self, write_result: Any) -> None:
        table = self._tables[""]
        commit = table.append if self._mode == "append" else table.overwrite
        self.outcome = commit(self._written(write_result, ""), **self._terms)


class CatalogSink(_Sink):
    """Like `TableSink`, for one atomic append to several tables.

    `routes` has a function for each table's name, which makes that table's rows of a batch of the dataset.
    """

    def __init__(
        self,
        catalog: Catalog,
        routes: Mapping[str, Route],
        *,
        key: str | None = None,
        message: str | None = None,
        min_rows_per_file: int | None = None,
    ) -> None:
        super().__init__({name: catalog.table(name) for name in routes}, routes, min_rows_per_file)
        self._catalog = catalog
        self._key = key
        self._message = message
        self.outcomes: dict[str, Outcome] = {}

    def on_write_complete(self, write_result: Any) -> None:
        with self._catalog.transaction(key=self._key, message=self._message) as transaction:
            for name, table in self._tables.items():
                transaction.append(table, self._written(write_result, name))
        self.outcomes = transaction.outcomes


def create_index(table: Table, column: str, *, workers: int = 4, **arguments: Unpack[IndexTerms]) -> Indexed:
    """Builds an index in one segment per worker, and commits them as one version, in place of any index of that name.

    The driver trains the model of a vector index, and builds the indices of a partitioned table.
    """
    if workers < 1:
        raise InvalidInputError("an index needs at least one worker")
    fragments = table.fragment_ids()
    if not fragments or table.partitioned_by:
        return table.create_index(column, **arguments)
    definition, terms = split(arguments, IndexDefinition)
    has_model = definition.get("kind", "").lower().startswith("ivf")
    model = ray.put(table.train_index(column, **definition) if has_model else None)
    build = ray.remote(_build_segment)
    shares = [fragments[first::workers] for first in range(min(workers, len(fragments)))]
    segments = ray.get([build.remote(table, column, share, model, definition) for share in shares])
    return table.commit_segments(segments, replace=True, **terms)


def _build_segment(
    table: Table, column: str, fragments: list[int], model: bytes | None, definition: IndexDefinition
) -> bytes:
    return table.build_segment(column, fragments, model=model, **definition)
