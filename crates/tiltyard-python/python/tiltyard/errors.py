"""What can go wrong, sorted by what the caller should do next.

A commit that raises is not in the table and never will be, unless it raises `OutcomeUnknownError` or
`PartiallyAppliedError`, or is interrupted.
"""


class Error(Exception):
    """Any error of Tiltyard's."""


class InvalidInputError(Error, ValueError):
    """The request makes no sense. Fix it."""


class NotFoundError(Error, LookupError):
    """There is no such table, version, tag, namespace, index or file, as `subject` says."""

    subject: str


class AlreadyExistsError(Error):
    """The name is taken."""

    subject: str


class ConflictError(Error):
    """Another commit made this one wrong. If it is `retryable`, the work can be done again on the latest version."""

    table: str
    rival_version: int
    retryable: bool


class ContendedError(Error):
    """Other writers committed first until the deadline. Try again."""


class OutcomeUnknownError(Error):
    """The commit may have landed, or may still. Ask `Table.resolve`, or repeat it with its key.

    For rows that were sent to a server, `version` is 0, and only the key settles it.
    """

    table: str
    transaction_id: str
    version: int


class PartiallyAppliedError(Error):
    """A writer that went around the catalog displaced part of a transaction. `Catalog.verify` can repair it."""

    applied: list[str]
    missing: list[str]


class UnsupportedError(Error):
    """The table, the storage or the process needs something that Tiltyard does not do."""


class CorruptError(Error):
    """Something stored is damaged. Inspect the table."""


class DeniedError(Error):
    """The credentials are missing or do not allow this."""


class UnavailableError(Error):
    """A request timed out, was throttled or met a server error, retries included. It may work later."""


class StorageError(Error):
    """Storage failed in a way that retrying is not known to mend."""


class InternalError(Error):
    """A bug in Tiltyard."""
