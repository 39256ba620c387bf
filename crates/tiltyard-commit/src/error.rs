//! What can go wrong, sorted by what the caller should do next.

use std::fmt;
use std::sync::Arc;

use uuid::Uuid;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The underlying error of a request.
pub type Cause = Arc<dyn std::error::Error + Send + Sync>;

/// An error of any Tiltyard crate. A commit that fails is not in the table and never will be, unless the error is
/// [`Error::OutcomeUnknown`] or [`Error::PartiallyApplied`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Error {
    /// The request makes no sense. Fix it.
    InvalidInput(String),
    /// Storage said that there is no such thing. No other failure is reported this way.
    #[non_exhaustive]
    NotFound {
        /// The kind of thing.
        what: Subject,
        /// Which one.
        name: String,
    },
    /// The name is taken.
    #[non_exhaustive]
    AlreadyExists {
        /// The kind of thing.
        what: Subject,
        /// Which one.
        name: String,
    },
    /// Another commit made this one wrong.
    Conflict(Conflict),
    /// Other writers committed first until the [`RetryPolicy`](crate::RetryPolicy) ran out. Try again.
    #[non_exhaustive]
    Contended {
        /// Where the table is.
        table: String,
        /// How many attempts were lost.
        attempts: u32,
    },
    /// The commit may have landed, or may still. Nothing was deleted. Ask [`Table::resolve`](crate::Table::resolve).
    #[non_exhaustive]
    OutcomeUnknown {
        /// Where the table is. Of a commit over several tables, the first.
        table: String,
        /// The transaction in doubt.
        transaction_id: Uuid,
        /// The only version that it can be. It is 0, and the id nil, for rows that a server was to commit: only a key
        /// settles those, when they are sent again.
        version: u64,
        /// What stood in the way of finding out.
        cause: Box<Error>,
    },
    /// A writer that went around the manifest store displaced part of a commit over several tables.
    #[non_exhaustive]
    PartiallyApplied {
        /// The tables that have the commit.
        applied: Vec<String>,
        /// The tables that do not.
        missing: Vec<String>,
    },
    /// The table or the storage needs something that Tiltyard does not do.
    Unsupported(String),
    /// Something stored is damaged. Inspect the table.
    Corrupt(String),
    /// The credentials are missing or do not allow this.
    Denied(Cause),
    /// A request timed out, was throttled or met a server error, retries included. It may work later.
    Unavailable(Cause),
    /// Storage failed in a way that retrying is not known to mend.
    Storage(Cause),
    /// A task of Tiltyard's own panicked. The caller did nothing wrong.
    Internal(Cause),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InvalidInput(message) | Self::Unsupported(message) | Self::Corrupt(message) => f.write_str(message),
            Self::NotFound { what, name } => write!(f, "{what} {name} not found"),
            Self::AlreadyExists { what, name } => write!(f, "{what} {name} already exists"),
            Self::Conflict(conflict) => conflict.fmt(f),
            Self::Contended { table, attempts } => {
                write!(f, "gave up on {table} after {attempts} attempts: other writers kept committing first")
            }
            Self::OutcomeUnknown { table, version: 0, cause, .. } => {
                write!(f, "outcome unknown: the server may or may not have added the rows to {table}: {cause}")
            }
            Self::OutcomeUnknown { table, transaction_id: id, version, cause } => {
                write!(f, "outcome unknown: transaction {id} may or may not be version {version} of {table}: {cause}")
            }
            Self::PartiallyApplied { applied, missing } => {
                write!(
                    f,
                    "partially applied: the commit is in {}, but not in {}",
                    applied.join(", "),
                    missing.join(", ")
                )
            }
            Self::Denied(cause) => write!(f, "permission denied: {cause}"),
            Self::Unavailable(cause) => write!(f, "temporarily unavailable: {cause}"),
            Self::Storage(cause) => write!(f, "{cause}"),
            Self::Internal(cause) => write!(f, "internal error: {cause}"),
        }
    }
}

/// Not derived, since that would give the [`Arc`] around a cause, which cannot be downcast.
impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Denied(cause) | Self::Unavailable(cause) | Self::Storage(cause) | Self::Internal(cause) => {
                Some(&**cause)
            }
            Self::OutcomeUnknown { cause, .. } => Some(&**cause),
            _ => None,
        }
    }
}

/// The kind of thing that [`Error::NotFound`] and [`Error::AlreadyExists`] speak of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Subject {
    Table,
    Version,
    Tag,
    Branch,
    Namespace,
    Index,
    File,
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A commit that could not be rebased. Nothing was committed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("conflict with version {rival_version} of {table}: {reason}")]
#[non_exhaustive]
pub struct Conflict {
    /// Where the table is.
    pub table: String,
    /// The version that got in the way.
    pub rival_version: u64,
    /// What overlapped.
    pub overlap: Overlap,
    /// The same in words.
    pub reason: String,
    /// Whether doing the work again on the latest version would still be what the caller meant.
    pub retryable: bool,
}

/// What a commit and a concurrent one both touched.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overlap {
    /// The table as a whole: it was created, overwritten, restored or changed in a way that cannot be checked.
    Table,
    /// The version that the commit had to land on, or had to be.
    Version,
    /// Versions or files that cleanup has removed.
    CleanedUp,
    /// Some of the commit's idempotency keys or sequence numbers.
    IdempotencyKeys,
    /// The columns, or the format of their files.
    Schema,
    /// The fragment with this id.
    Fragment(u64),
    /// Some rows of the fragment with this id.
    Rows(u64),
    /// Rows that the commit had to know of: those with an upsert's keys, or any under a new column.
    NewRows,
    /// The index of this name.
    Index(String),
    /// This key of the config or of some metadata.
    Setting(String),
    /// Something that the transaction only read.
    Reads,
}

impl Conflict {
    /// A conflict over the whole table, after which the work can be done again.
    pub fn retryable(table: impl fmt::Display, rival_version: u64, reason: impl Into<String>) -> Self {
        Self {
            table: table.to_string(),
            rival_version,
            overlap: Overlap::Table,
            reason: reason.into(),
            retryable: true,
        }
    }

    /// A conflict over the whole table that someone has to look at.
    pub fn incompatible(table: impl fmt::Display, rival_version: u64, reason: impl Into<String>) -> Self {
        Self { retryable: false, ..Self::retryable(table, rival_version, reason) }
    }

    /// The retryable conflict of a transaction whose reads no longer hold, as an error.
    pub fn of_reads(table: impl fmt::Display, rival_version: u64) -> Error {
        Self::retryable(table, rival_version, "it changed what the transaction has read").over(Overlap::Reads)
    }

    /// The same conflict over something narrower, as an error.
    pub fn over(self, overlap: Overlap) -> Error {
        Error::Conflict(Self { overlap, ..self })
    }
}

impl From<Conflict> for Error {
    fn from(conflict: Conflict) -> Self {
        Self::Conflict(conflict)
    }
}

type Boxed = Box<dyn std::error::Error + Send + Sync>;

impl Error {
    /// The [`Self::OutcomeUnknown`] of rows that were sent to a server.
    pub fn unanswered(table: impl fmt::Display, cause: Self) -> Self {
        Self::OutcomeUnknown {
            table: table.to_string(),
            transaction_id: Uuid::nil(),
            version: 0,
            cause: Box::new(cause),
        }
    }

    /// An [`Error::InvalidInput`].
    pub fn invalid_input(message: impl Into<String>) -> Self {
        Self::InvalidInput(message.into())
    }

    /// An [`Error::NotFound`].
    pub fn not_found(what: Subject, name: impl fmt::Display) -> Self {
        Self::NotFound { what, name: name.to_string() }
    }

    /// An [`Error::AlreadyExists`].
    pub fn already_exists(what: Subject, name: impl fmt::Display) -> Self {
        Self::AlreadyExists { what, name: name.to_string() }
    }

    /// An [`Error::Contended`].
    pub fn contended(table: impl fmt::Display, attempts: u32) -> Self {
        Self::Contended { table: table.to_string(), attempts }
    }

    /// An [`Error::Unsupported`].
    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::Unsupported(message.into())
    }

    /// An [`Error::Corrupt`] that names the damaged file.
    pub fn corrupt(file: impl fmt::Display, reason: impl fmt::Display) -> Self {
        Self::Corrupt(format!("{file} is corrupt: {reason}"))
    }

    /// An [`Error::Denied`], from an error or a message.
    pub fn denied(cause: impl Into<Boxed>) -> Self {
        Self::Denied(cause.into().into())
    }

    /// An [`Error::Unavailable`], from an error or a message.
    pub fn unavailable(cause: impl Into<Boxed>) -> Self {
        Self::Unavailable(cause.into().into())
    }

    /// An [`Error::Storage`], from an error or a message.
    pub fn storage(cause: impl Into<Boxed>) -> Self {
        Self::Storage(cause.into().into())
    }

    /// An [`Error::Internal`], from an error or a message.
    pub fn internal(cause: impl Into<Boxed>) -> Self {
        Self::Internal(cause.into().into())
    }

    /// Whether this says that a `subject` does not exist.
    pub fn is_not_found(&self, subject: Subject) -> bool {
        matches!(self, Self::NotFound { what, .. } if *what == subject)
    }

    /// Whether this is a conflict after which the work can be redone on the latest version.
    pub fn is_retryable_conflict(&self) -> bool {
        matches!(self, Self::Conflict(conflict) if conflict.retryable)
    }

    /// Whether the commit may be in a table after all, so that its files must stay.
    pub fn may_have_committed(&self) -> bool {
        matches!(self, Self::OutcomeUnknown { .. } | Self::PartiallyApplied { .. })
    }

    /// Whether a client that failed to write this way may still be able to read.
    pub(crate) fn stops_writing(&self) -> bool {
        matches!(self, Self::Denied(_) | Self::Unsupported(_) | Self::Unavailable(_) | Self::Storage(_))
    }

    /// Whether it says more than that a request has failed in passing, so that the client may be a read-only one.
    pub(crate) fn bars_writing(&self) -> bool {
        self.stops_writing() && !matches!(self, Self::Unavailable(_))
    }

    /// Whether a request that failed this way was turned down, as opposed to possibly carried out.
    pub(crate) fn is_refusal(&self) -> bool {
        !matches!(self, Self::Unavailable(_) | Self::Storage(_) | Self::Internal(_) | Self::OutcomeUnknown { .. })
    }
}

impl From<tiltyard_format::Error> for Error {
    fn from(error: tiltyard_format::Error) -> Self {
        match error {
            tiltyard_format::Error::Unsupported(message) => Self::Unsupported(message),
            other => Self::corrupt("the manifest", other),
        }
    }
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        use object_store::Error as Store;
        if let Some(verdict) = verdict(&error) {
            return verdict.clone();
        }
        match error {
            Store::NotFound { path, .. } => Self::not_found(Subject::File, path),
            Store::AlreadyExists { path, .. } => Self::already_exists(Subject::File, path),
            Store::PermissionDenied { .. } | Store::Unauthenticated { .. } => Self::denied(error),
            Store::NotSupported { .. } | Store::NotImplemented { .. } => Self::Unsupported(error.to_string()),
            Store::InvalidPath { .. } | Store::UnknownConfigurationKey { .. } => Self::InvalidInput(error.to_string()),
            _ if is_transient(&error) => Self::unavailable(error),
            _ => match http_status(&error) {
                Some(401 | 403) => Self::denied(error),
                Some(501) => Self::Unsupported(error.to_string()),
                Some(400) if error.to_string().contains("<Code>NotImplemented<") => {
                    Self::Unsupported(error.to_string())
                }
                _ => Self::storage(error),
            },
        }
    }
}

/// An error's message and those of its causes. A client library's own says little more than that something failed.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Whether the same request may work if it is sent again. A local disk does not get better by waiting.
pub(crate) fn is_transient(error: &object_store::Error) -> bool {
    matches!(error, object_store::Error::Generic { store, .. } if !matches!(*store, "local" | "LocalFileSystem"))
        && verdict(error).map_or_else(
            || matches!(http_status(error), None | Some(408 | 429 | 500 | 502..)),
            |it| matches!(it, Error::Unavailable(_)),
        )
}

/// What a layer below the store's client, which has seen more of the failure, has made of it.
fn verdict(error: &object_store::Error) -> Option<&Error> {
    let causes = std::iter::successors(std::error::Error::source(error), |&cause| cause.source());
    causes.filter(|_| matches!(error, object_store::Error::Generic { .. })).find_map(|cause| cause.downcast_ref())
}

/// `object_store` keeps the type that holds the status private. Its message picks the kind of error, and so whether to
/// try again. Whether a write took effect is never told from it: see [`Delivery`](crate::Delivery).
fn http_status(error: &object_store::Error) -> Option<u16> {
    error.to_string().split_once("non-2xx status code: ")?.1.get(..3)?.parse().ok()
}
