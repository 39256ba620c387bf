"""Open tables."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Self, Unpack

import pyarrow as pa

from . import _changes, _native
from ._changes import Names, Parameters
from ._handle import AtPath, Handle, OnBranch
from ._options import (
    Connection,
    IndexDefinition,
    IndexTerms,
    Layout,
    Location,
    MergeRules,
    MergeTerms,
    Options,
    PerProcess,
    Progress,
    Seconds,
    T,
    Terms,
    TransactionTerms,
    Version,
    encode,
    seconds,
    split,
    version_or_moment,
)
from ._readable import Readable
from ._reports import (
    Branch,
    CleanupReport,
    Compacted,
    Fragments,
    HistoryEntry,
    Index,
    Indexed,
    Maintained,
    Outcome,
    Partition,
    Verification,
)
from ._rows import Rows, in_memory, source
from ._scan import Changes, Scan
from ._serializable import TransactionTable, run
from .errors import InvalidInputError


class Table(Handle, Readable):
    """A table at one version. Threads can share it, and it can be pickled.

    Reads see that version. Writes are worked out on it, rebased onto the latest, and move the handle forward. Filters
    and new values are SQL, in which `$name` stands for `params["name"]`.
    """

    @property
    def version(self) -> int:
        return self._position()[0]

    @property
    def location(self) -> str:
        """The URL of the table's root."""
        return self._native().place().url()

    @property
    def config(self) -> dict[str, str]:
        """Settings that writers act on."""
        return dict(json.loads(self._native().settings())["config"])

    @property
    def metadata(self) -> dict[str, str]:
        """Notes about the table, which survive an overwrite."""
        return dict(json.loads(self._native().settings())["metadata"])

    @property
    def partitioned_by(self) -> list[str]:
        """How new rows are partitioned. Empty unless the table was created with `partition_by`."""
        return self._native().partitioned_by()

    @property
    def has_stable_row_ids(self) -> bool:
        return self._native().has_stable_row_ids()

    def partitions(self) -> list[Partition]:
        return [Partition(**partition) for partition in json.loads(self._native().partitions())]

    def refresh(self) -> int:
        """Moves the handle to the latest version, and returns its number."""
        return self._native().refresh()

    def checkout(self, version: Version) -> Self:
        """A handle of its own, at a version given by number, tag or time."""
        return type(self)(self._origin, self._place().open(version_or_moment(version)))

    # Reading

    def fragment_ids(self) -> list[int]:
        return self._native().fragment_ids()

    def __arrow_c_schema__(self) -> object:
        return self._native().schema()

    def _scan(self, query: str) -> Scan:
        return Scan(type(self)(self._origin, self._native().pinned()), query)

    def changes(self, since: int, columns: Names | None = None) -> Changes:
        """The rows that have changed after version `since`, up to this one. The table must have stable row ids."""
        if not isinstance(since, int) or since < 0:
            raise InvalidInputError(f"changes start from the number of a version, or from 0, and not from {since!r}")
        names = None if columns is None else _changes.names(columns)
        return Changes(type(self)(self._origin, self._native().pinned()), since, names)

    # Writing

    def append(
        self,
        rows: Rows | Fragments,
        *,
        evolve: bool = False,
        max_rows_per_file: int | None = None,
        copy_blobs: bool = False,
        **terms: Unpack[Terms],
    ) -> Outcome:
        """Adds rows, matching columns by name, or commits what `write_fragments` has returned.

        With `evolve`, the same commit adds the columns that the table lacks, and widens its types to fit. With
        `copy_blobs`, the objects that blobs name by a `uri` are streamed into the table.
        """
        layout = Layout(max_rows_per_file, copy_blobs=copy_blobs)
        return self._apply(_changes.append(rows, lambda: self.schema, evolve=evolve), terms, layout)

    def replace_where(
        self, where: str, rows: Rows, *, params: Parameters = None, evolve: bool = False, **terms: Unpack[Terms]
    ) -> Outcome:
        """Replaces the rows that match a filter with `rows`, all of which must match it."""
        return self._apply(_changes.replace_where(where, rows, params, evolve, lambda: self.schema), terms)

    def replace_partitions(self, rows: Rows, *, evolve: bool = False, **terms: Unpack[Terms]) -> Outcome:
        """Replaces the partitions that `rows` belong to, and leaves the others."""
        return self._apply(_changes.replace_partitions(rows, evolve, lambda: self.schema), terms)

    def overwrite(
        self,
        rows: Rows | Fragments,
        *,
        max_rows_per_file: int | None = None,
        file_version: str | None = None,
        copy_blobs: bool = False,
        **terms: Unpack[Terms],
    ) -> Outcome:
        """Replaces the rows and the schema, and drops the indices."""
        return self._apply(_changes.overwrite(rows), terms, Layout(max_rows_per_file, file_version, False, copy_blobs))

    def merge(self, rows: Rows, on: Names, *, dry_run: bool = False, **arguments: Unpack[MergeTerms]) -> Outcome:
        """Replaces the rows whose `on` columns match, and inserts the rest. A column left out keeps its values.

        `MergeRules` has the further arguments. With `dry_run`, it only tells what it would do.
        """
        rules, terms = split(arguments, MergeRules)
        return self._try(_changes.merge(rows, on, rules, lambda: self.schema), terms, dry_run)

    upsert = merge

    def delete(
        self, where: str, *, params: Parameters = None, dry_run: bool = False, **terms: Unpack[Terms]
    ) -> Outcome:
        return self._try(_changes.delete(where, params), terms, dry_run)

    def delete_keys(self, rows: Rows, on: Names, *, dry_run: bool = False, **terms: Unpack[Terms]) -> Outcome:
        """Deletes the rows whose `on` columns match those of a given row."""
        return self._try(_changes.delete_keys(rows, on, lambda: self.schema), terms, dry_run)

    def update(
        self,
        values: Mapping[str, Any],
        where: str | None = None,
        *,
        params: Parameters = None,
        dry_run: bool = False,
        **terms: Unpack[Terms],
    ) -> Outcome:
        """Sets columns or `a.b` fields. A `str` is SQL, so text goes in `params`; other values stand as they are."""
        return self._try(_changes.update(values, where, params), terms, dry_run)

    def restore(self, version: int, **terms: Unpack[Terms]) -> Outcome:
        """Makes a new version with the rows, schema and indices of an earlier one."""
        return self._apply([_native.Change.restore(version)], terms)

    def add_columns(
        self, columns: Mapping[str, Any] | pa.Schema | pa.Field, *, params: Parameters = None, **terms: Unpack[Terms]
    ) -> Outcome:
        """Adds columns that SQL computes for each row, or, given fields, that are null."""
        return self._apply(_changes.add_columns(columns, params), terms)

    def cast_columns(
        self,
        types: Mapping[str, pa.DataType],
        *,
        using: Mapping[str, str] | None = None,
        params: Parameters = None,
        **terms: Unpack[Terms],
    ) -> Outcome:
        """Gives columns other types, in their places and with their indices. `using` has SQL for their new values."""
        return self._apply(_changes.cast_columns(types, using, params), terms)

    def set_nullable(self, columns: Mapping[str, bool], **terms: Unpack[Terms]) -> Outcome:
        """Allows nulls in columns, or forbids them."""
        return self._apply(_changes.set_nullable(columns), terms)

    def drop_columns(self, columns: Names, **terms: Unpack[Terms]) -> Outcome:
        return self._apply(_changes.drop_columns(columns), terms)

    def rename_columns(self, new_names: Mapping[str, str], **terms: Unpack[Terms]) -> Outcome:
        return self._apply(_changes.rename_columns(new_names), terms)

    def partition_by(self, fields: Names, **terms: Unpack[Terms]) -> Outcome:
        """Partitions the new rows of a partitioned table in another way. The rows so far stay where they are."""
        return self._apply(_changes.partition_by(fields), terms)

    def set_config(self, entries: Mapping[str, str | None], **terms: Unpack[Terms]) -> Outcome:
        """`None` removes a key, here and in the two methods for metadata."""
        return self._apply(_changes.set_config(entries), terms)

    def set_metadata(self, entries: Mapping[str, str | None], **terms: Unpack[Terms]) -> Outcome:
        return self._apply(_changes.set_metadata(entries), terms)

    def set_schema_metadata(
        self, entries: Mapping[str, str | None], *, column: str | None = None, **terms: Unpack[Terms]
    ) -> Outcome:
        """Edits the Arrow metadata of the schema, or of one column."""
        return self._apply(_changes.set_schema_metadata(entries, column), terms)

    def run(self, function: Callable[[TransactionTable], T], **terms: Unpack[TransactionTerms]) -> T | None:
        """Like `Catalog.run`, on the latest version of this one table."""
        return run(self._native().run, lambda table: function(TransactionTable(table)), terms)

    def write_fragments(self, rows: Rows) -> Fragments:
        """Writes rows without committing them: the workers' half of a distributed write. They last six days."""
        return Fragments(*self._native().write_fragments(source(rows, lambda: self.schema)))

    def group_writer(self, *, max_bytes: int | None = None) -> "GroupWriter":
        """A writer for many threads to share. It holds `max_bytes` of rows at most, 64 MiB by default."""
        return GroupWriter(self, max_bytes)

    def applied(self, *, key: str | None = None, sequence: tuple[str, int] | None = None) -> int | None:
        """The version that has applied this key or sequence number, if any has by now."""
        return self._native().applied(encode({"key": key, "sequence": sequence}))

    def last_sequence(self, application: str) -> int | None:
        """The highest sequence number that `application` has committed, as of this version."""
        return self._native().last_sequence(application)

    def resolve(
        self, transaction_id: str, version: int
    ) -> Literal["committed", "not_committed", "pending", "forgotten"]:
        """Settles an `OutcomeUnknownError`, given the id and the version that it carries."""
        return self._place().resolve(transaction_id, version)

    # History

    def history(self, limit: int | None = None) -> list[HistoryEntry]:
        """The versions that have not been cleaned up, newest first."""
        return [HistoryEntry._of(entry) for entry in json.loads(self._place().history(limit))]

    def tags(self) -> dict[str, int]:
        return dict(self._place().tags())

    def create_tag(self, name: str, version: int | None = None) -> None:
        """Names a version, by default this one, and keeps it from cleanup."""
        self._place().create_tag(name, self.version if version is None else version)

    def delete_tag(self, name: str) -> None:
        self._place().delete_tag(name)

    # Branches and clones

    def branch(self, name: str, version: Version = None) -> Self:
        """A handle on another branch of the table, or on `main`: its latest version, unless another is given."""
        return type(self)(OnBranch.of(self._origin, name), self._place().branch(name).open(version_or_moment(version)))

    def branches(self) -> list[Branch]:
        return [Branch(**branch) for branch in json.loads(self._place().branches())]

    def create_branch(self, name: str, version: int | None = None) -> Self:
        """Starts a branch from a version, by default this one, and returns it open. No rows are copied."""
        place = self._place().create_branch(name, self.version if version is None else version)
        return type(self)(OnBranch.of(self._origin, name), place.open(None))

    def delete_branch(self, name: str) -> None:
        self._place().delete_branch(name)

    def clone(self, location: Location, version: int | None = None, **options: Unpack[Options]) -> Self:
        """Makes a table that starts as a version of this one and shares its files, which a tag keeps from cleanup."""
        origin = AtPath(Connection(location, options))
        place = origin.place()
        self._place().shallow_clone(self.version if version is None else version, place)
        return type(self)(origin, place.open(None))

    # Indices

    def indices(self) -> list[Index]:
        return [Index._of(index) for index in json.loads(self._native().indices().list())]

    def create_index(
        self, column: str, *, progress: Progress | None = None, **arguments: Unpack[IndexTerms]
    ) -> Indexed:
        """Builds an index over all rows. It replaces one of the same name, column and type."""
        definition, terms = split(arguments, IndexDefinition)
        index = encode({"column": column, **definition})
        return Indexed(**json.loads(self._native().indices().create(index, progress, encode(terms))))

    def update_indices(
        self, name: str | None = None, *, progress: Progress | None = None, **terms: Unpack[Terms]
    ) -> Indexed:
        """Adds a segment for the fragments that an index, or each one, does not cover."""
        return Indexed(**json.loads(self._native().indices().update(name, progress, encode(terms))))

    def merge_index(self, name: str, *, progress: Progress | None = None, **terms: Unpack[Terms]) -> Indexed:
        """Makes one segment of an index's several."""
        return Indexed(**json.loads(self._native().indices().merge(name, progress, encode(terms))))

    def drop_index(self, name: str, **terms: Unpack[Terms]) -> Indexed:
        return Indexed(**json.loads(self._native().indices().drop(name, encode(terms))))

    def train_index(
        self, column: str, *, progress: Progress | None = None, **definition: Unpack[IndexDefinition]
    ) -> bytes:
        """Trains the model of a vector index, for the workers of a distributed build to share."""
        return self._native().indices().train(encode({"column": column, **definition}), progress)

    def build_segment(
        self,
        column: str,
        fragments: Iterable[int],
        *,
        model: bytes | None = None,
        progress: Progress | None = None,
        **definition: Unpack[IndexDefinition],
    ) -> bytes:
        """Indexes some fragments without committing: the workers' half of a distributed build."""
        index = encode({"column": column, **definition})
        return self._native().indices().build_segment(index, model, list(fragments), progress)

    def commit_segments(self, segments: Iterable[bytes], *, replace: bool = False, **terms: Unpack[Terms]) -> Indexed:
        """Adds the segments to their index, or with `replace` makes them all of it."""
        return Indexed(**json.loads(self._native().indices().commit_segments(list(segments), replace, encode(terms))))

    # Maintenance

    def maintain(self) -> Maintained:
        """Compacts, updates indices and cleans up, as far as the `maintain.*` keys of the metadata make that due."""
        return Maintained._of(json.loads(self._native().maintain()))

    def compact(
        self,
        *,
        target_rows: int | None = None,
        min_deleted_fraction: float | None = None,
        rewrite_all: bool = False,
        rewrite_indexed: bool = False,
        progress: Progress | None = None,
        **terms: Unpack[Terms],
    ) -> Compacted:
        """Merges small fragments, and rewrites those with many deleted rows without them. Indices are kept."""
        goal = {
            "target_rows": target_rows,
            "min_deleted_fraction": min_deleted_fraction,
            "rewrite_all": rewrite_all,
            "rewrite_indexed": rewrite_indexed,
        }
        return Compacted(**json.loads(self._native().compact(encode(goal), progress, encode(terms))))

    def cleanup(self, older_than: Seconds | None = None, *, keep_last: int = 1, dry_run: bool = False) -> CleanupReport:
        """Removes the versions that were replaced more than `older_than` ago, 7 days by default, and their files."""
        age = None if older_than is None else seconds(older_than)
        return CleanupReport(**json.loads(self._place().cleanup(age, keep_last, dry_run)))

    def verify(self, *, repair: bool = False) -> Verification:
        """Checks every version and file."""
        return Verification._of(json.loads(self._place().verify(repair)))

    def _place(self) -> _native.Place:
        return self._native().own_place()

    def _try(self, changes: Sequence[_native.Change], terms: Terms, dry_run: bool) -> Outcome:
        if dry_run:
            return Outcome._of(json.loads(self._native().dry_run(changes, encode(terms))))
        return self._apply(changes, terms)

    def _apply(self, changes: Sequence[_native.Change], terms: Terms, layout: Layout | None = None) -> Outcome:
        return Outcome._of(json.loads(self._native().apply(changes, encode(terms), layout or Layout())))

    def __repr__(self) -> str:
        return f"<tiltyard.Table {self._origin} at version {self.version}>"


class GroupWriter:
    """Appends that threads make at the same time share one version and one file. A lone append is committed at once."""

    def __init__(self, table: Table, max_bytes: int | None) -> None:
        self._table = table
        self._max_bytes = max_bytes
        self._writer: PerProcess[_native.GroupWriter] = PerProcess()
        self._native()

    def _native(self) -> _native.GroupWriter:
        return self._writer.get(lambda: self._table._native().group_writer(self._max_bytes))

    def append(self, rows: Rows, **terms: Unpack[Terms]) -> Outcome:
        """Returns once the rows are committed. Rows that do not fit fail this append and no other."""
        batch = in_memory(source(rows, lambda: self._table.schema))
        return Outcome._of(json.loads(self._native().append(batch, encode(terms))))
