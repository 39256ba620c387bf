"""The keyword arguments that many calls share, and what it takes to open something again in another process."""

import json
import os
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypedDict, TypeVar, cast

from . import _native
from .errors import InvalidInputError, UnsupportedError
from .plugins import CommitLock, ManifestStore

Location: TypeAlias = str | os.PathLike[str]
Seconds: TypeAlias = float | timedelta
Version: TypeAlias = int | str | datetime | None
"""A version by its number, by a tag, or by a time at which it was the latest. `None` is the latest."""
Metric: TypeAlias = Literal["l2", "cosine", "dot"]
IndexKind: TypeAlias = Literal["btree", "bitmap", "zonemap", "ivf-flat", "ivf-pq"]
Progress: TypeAlias = Callable[[int, int | None], object]
"""Is called now and then with the rows done, and their total if that is known. Each pass counts from zero."""
T = TypeVar("T")
EPOCH = datetime.fromtimestamp(0, UTC)


class Options(TypedDict, total=False):
    """How to reach storage and commit to it."""

    storage_options: Mapping[str, str] | None
    """Settings of the cloud client, such as `aws_region`. They override the environment."""
    sync: bool
    """Whether a commit to a local disk waits for the disk, as it does by default."""
    deadline: Seconds
    """How long a commit keeps trying, and how long any call waits without progress. The default is five minutes."""
    max_attempts: int
    commit_mode: Literal["auto", "put", "rename", "lock", "unsafe"]
    store: ManifestStore | str | None
    """What decides the commits: a store of your own, or PostgreSQL at `postgres://USER@HOST:PORT/DB`."""
    lock: CommitLock | None
    author: str | None
    """Whom the logs put the changes down to. A server logs the name of the token instead."""


class Description(TypedDict, total=False):
    """What a commit says of itself."""

    author: str | None
    message: str | None
    properties: Mapping[str, str] | None


class TransactionTerms(Description, total=False):
    """The terms of a commit to any number of tables."""

    key: str | None
    """An idempotency key: if the table has ever seen it, the commit does nothing."""
    sequence: tuple[str, int] | None
    """An application and a number: if it has committed this number or a higher one, the commit does nothing."""


class Terms(TransactionTerms, total=False):
    """The terms of a commit to one table."""

    expect_version: int | None
    """Commit on top of exactly this version, or raise `ConflictError`. 0 means that there is no table."""


class Layout(NamedTuple):
    """How a write stores its rows."""

    max_rows_per_file: int | None = None
    file_version: str | None = None
    stable_row_ids: bool = False
    copy_blobs: bool = False


class MergeRules(TypedDict, total=False):
    """What makes a merge of an upsert. In their SQL, `source.x` is a given row's value and `target.x` the table's."""

    latest_by: str | None
    """For each key, the row with the highest value in this column wins, the table's own row included."""
    delete_when: str | None
    """A given row that matches this deletes its key. The table need not have the columns that it reads."""
    update_when: str | None
    insert_when: str | None
    set: Mapping[str, Any] | None
    """The only columns that an update sets, with values as in `update`."""
    delete_missing: str | None
    """Deletes the table's rows that match this filter, and whose keys the given rows lack."""
    evolve: bool
    params: Mapping[str, Any] | None


class MergeTerms(MergeRules, Terms):
    """A merge, and the terms of its commit."""


class IndexDefinition(TypedDict, total=False):
    """What to build on a column."""

    kind: IndexKind
    """The default is `btree`."""
    name: str | None
    """The default is `<column>_idx`."""
    metric: Metric | None
    """Of a vector index. The default is `l2`."""
    partitions: int | None
    """Of a vector index. The default is the square root of the number of rows."""
    sub_vectors: int | None
    """How many bytes `ivf-pq` makes of a vector. It must divide the dimension, and is an eighth of it by default."""


class IndexTerms(IndexDefinition, Terms):
    """What to build, and the terms of its commit."""


def split(arguments: Mapping[str, object], kind: type[T]) -> tuple[T, Terms]:
    """Those of the arguments that belong to `kind`, and the terms."""
    own = {name: value for name, value in arguments.items() if name in kind.__annotations__}
    return cast(T, own), cast(Terms, {name: value for name, value in arguments.items() if name not in own})


def encode(arguments: Mapping[str, object]) -> str:
    return json.dumps(arguments, default=_plain) if arguments else "{}"


def _plain(value: object) -> object:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "__index__"):
        return value.__index__()
    raise TypeError(f"{type(value).__name__} is not a type that this argument can have")


def seconds(duration: Seconds) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


def moment(given: str | datetime) -> str | tuple[int]:
    """A tag, or a time in microseconds since 1970."""
    if isinstance(given, str):
        return given
    if not isinstance(given, datetime) or given.utcoffset() is None:
        raise InvalidInputError(f"{given!r} is no tag, and no datetime with a time zone")
    return (max(0, (given - EPOCH) // timedelta(microseconds=1)),)


def version_or_moment(given: Version) -> int | str | tuple[int] | None:
    return moment(given) if isinstance(given, datetime) else given


def absolute(location: Location) -> str:
    """The location, such that it means the same after a `chdir` and in another process."""
    text = os.fspath(location)
    is_url = re.match(r"[A-Za-z][A-Za-z0-9+._-]+:/", text)
    return text if is_url or not text else os.path.abspath(os.path.expanduser(text))


class PerProcess(Generic[T]):
    """A native object that each process makes for itself, since its threads and connections do not survive a fork."""

    def __init__(self) -> None:
        self._made: tuple[int, T] | None = None

    def get(self, make: Callable[[], T]) -> T:
        if self._made is None or self._made[0] != os.getpid():
            self._made = (os.getpid(), make())
        return self._made[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return (PerProcess, ())


class Connection:
    """A location with its options."""

    def __init__(self, location: Location, options: Options) -> None:
        self.location = absolute(location)
        self.options = options
        self._native: PerProcess[_native.Options] = PerProcess()

    def native(self) -> _native.Options:
        return self._native.get(self._connect)

    def _connect(self) -> _native.Options:
        settings = cast(dict[str, Any], dict(self.options))
        store = None if isinstance(settings.get("store"), str) else settings.pop("store", None)
        lock = settings.pop("lock", None)
        storage = settings.get("storage_options") or {}
        # Checked here, so that no message quotes a secret.
        if not isinstance(storage, Mapping) or not all(isinstance(value, str) for value in storage.values()):
            raise InvalidInputError("storage_options must be a dict whose values are all strings")
        return _native.Options(encode(settings), store, lock)

    def require_shared(self) -> None:
        if self.location.startswith("memory:"):
            raise UnsupportedError("memory:// is out of reach for other processes and programs: use a folder")

    def __getstate__(self) -> dict[str, Any]:
        self.require_shared()
        return self.__dict__
