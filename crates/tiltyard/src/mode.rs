//! The built-in commit handlers, by name.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use tiltyard_commit::{
    CommitHandler, ConditionalPut, DirectoryLock, Error, LockHandler, RenameIfAbsent, Result, UnsafePut,
};

/// How the winner of each version is picked. All writers of a table must use ways that exclude each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CommitMode {
    /// The manifest store that the location names, or else [`Self::Put`]. Never anything unsafe.
    #[default]
    Auto,
    /// A conditional put, as Lance itself commits. Storage that does not honour one is refused.
    Put,
    /// A rename that fails if the version exists. Storage that has none is refused.
    Rename,
    /// The operating system's lock on a local table.
    Lock,
    /// A plain write. **Two writers at once can lose a commit.**
    Unsafe,
}

impl CommitMode {
    /// What [`str::parse`] accepts.
    pub const NAMES: &'static [&'static str] = &["auto", "put", "rename", "lock", "unsafe"];
    const ALL: [Self; 5] = [Self::Auto, Self::Put, Self::Rename, Self::Lock, Self::Unsafe];

    pub(crate) fn handler(self) -> Arc<dyn CommitHandler> {
        match self {
            Self::Auto | Self::Put => Arc::new(ConditionalPut),
            Self::Rename => Arc::new(RenameIfAbsent),
            Self::Lock => Arc::new(LockHandler::new(Arc::new(DirectoryLock))),
            Self::Unsafe => Arc::new(UnsafePut),
        }
    }
}

impl FromStr for CommitMode {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|mode| mode.to_string() == name).ok_or_else(|| {
            Error::invalid_input(format!("unknown commit mode {name:?}: use one of {}", Self::NAMES.join(", ")))
        })
    }
}

impl fmt::Display for CommitMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES[*self as usize])
    }
}
