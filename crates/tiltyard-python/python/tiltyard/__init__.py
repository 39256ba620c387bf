"""A transaction layer for Lance tables: many writers, several tables at once, any storage.

`connect` opens a catalog of named tables. `open` and `write` reach one table by its path or URL.
"""

from typing import TYPE_CHECKING, Any

from . import _native
from ._blob import Blob
from ._catalog import Catalog, connect
from ._options import MergeRules, Options, Terms
from ._paths import doctor, drop, verify, write
from ._paths import open as open
from ._reports import (
    Branch,
    CatalogCommit,
    CatalogTag,
    CleanupReport,
    Compacted,
    Copied,
    Diagnosis,
    Fragments,
    HistoryEntry,
    Index,
    Indexed,
    IndexSegment,
    Maintained,
    Outcome,
    Partition,
    Problem,
    Restored,
    RowCounts,
    Verification,
)
from ._scan import Changes, Scan
from ._serializable import OpenTransaction, TransactionTable
from ._snapshot import Snapshot
from ._table import GroupWriter, Table
from ._transaction import Transaction
from .errors import (
    AlreadyExistsError,
    ConflictError,
    ContendedError,
    CorruptError,
    DeniedError,
    Error,
    InternalError,
    InvalidInputError,
    NotFoundError,
    OutcomeUnknownError,
    PartiallyAppliedError,
    StorageError,
    UnavailableError,
    UnsupportedError,
)
from .plugins import Claim, CommitLock, ManifestStore, Record

if TYPE_CHECKING:
    from ._namespace import Namespace as Namespace

__version__: str = _native.VERSION

__all__ = [
    "AlreadyExistsError",
    "Blob",
    "Branch",
    "Catalog",
    "CatalogCommit",
    "CatalogTag",
    "Changes",
    "Claim",
    "CleanupReport",
    "CommitLock",
    "Compacted",
    "ConflictError",
    "ContendedError",
    "Copied",
    "CorruptError",
    "DeniedError",
    "Diagnosis",
    "Error",
    "Fragments",
    "GroupWriter",
    "HistoryEntry",
    "Index",
    "IndexSegment",
    "Indexed",
    "InternalError",
    "InvalidInputError",
    "ManifestStore",
    "Maintained",
    "MergeRules",
    "NotFoundError",
    "OpenTransaction",
    "Options",
    "Outcome",
    "OutcomeUnknownError",
    "PartiallyAppliedError",
    "Partition",
    "Problem",
    "Record",
    "Restored",
    "RowCounts",
    "Scan",
    "Snapshot",
    "StorageError",
    "Table",
    "Terms",
    "Transaction",
    "TransactionTable",
    "UnavailableError",
    "UnsupportedError",
    "Verification",
    "connect",
    "doctor",
    "drop",
    "verify",
    "write",
]
# `open` is left out, or `import *` would hide the built-in one.


def __getattr__(name: str) -> Any:
    # Its base class comes with LanceDB or pylance, which are optional.
    if name == "Namespace":
        from ._namespace import Namespace

        return Namespace
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
