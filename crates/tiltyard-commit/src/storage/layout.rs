//! Where a table keeps what, and the time limits that writers and cleaners agree on.

use std::time::Duration;

use object_store::path::Path;
use tiltyard_format::Naming;
use tiltyard_format::names::{DATA_DIR, TRANSACTIONS_DIR, VERSION_HINT, VERSIONS_DIR};

use super::{PARALLEL_READS, Storage};

/// Tiltyard's own directory in a table. Other programs ignore it, and the rows are whole without it.
pub(crate) const OWN_DIR: &str = "_tiltyard";

/// Within it, the retention floors, and the pins that keep versions above them.
pub(crate) const FLOORS: &str = "floors";
pub(crate) const PINS: &str = "pins";

/// Within it, the idempotency keys that have left the manifest.
pub(crate) const KEY_ARCHIVE: &str = "keys";

/// Within it, a note from each drop whose table may still have files: `<table id>-<last version>`.
pub(crate) const DROPS: &str = "drops";

/// Within it, the private copies that other programs write to during a transaction.
pub(crate) const WORKSPACES: &str = "workspaces";

/// Within it, the lease of whoever is maintaining the table.
pub(crate) const MAINTAINER: &str = "maintainer";

/// The directory that has a folder for each branch, in which it is a table of its own.
pub(crate) const BRANCHES_DIR: &str = "tree";
/// Ends the data files that are written for a table that does not exist yet.
pub(crate) const FIRST_FILE_SUFFIX: &str = "-first.lance";

/// Sorts before every V2 name, so that the listing which finds the latest version shows it for free.
pub(crate) const FAIRNESS_HINT: &str = "0.turn";

/// How long cleanup spares a file that no version names, since a commit in flight may be about to.
pub(crate) const UNNAMED_FILE_GRACE: Duration = Duration::from_secs(7 * 24 * 3600);

/// How long after they were written files can be committed. Cleanup spares them for a day longer.
pub const MAX_STAGED_AGE: Duration = Duration::from_secs(6 * 24 * 3600);

impl Storage {
    pub(crate) fn versions_dir(&self) -> Path {
        self.join([VERSIONS_DIR])
    }

    /// The key of a version's manifest in the table at this place.
    pub fn manifest_path(&self, naming: Naming, version: u64) -> Path {
        self.join([VERSIONS_DIR, &naming.file_name(version)])
    }

    /// A fresh key under which a manifest can wait to become `version`.
    pub fn staging_path(&self, naming: Naming, version: u64) -> Path {
        self.join([VERSIONS_DIR, &naming.staging_name(version, self.env().uuid())])
    }

    /// A fresh key for a manifest that is taken out of the history.
    pub(crate) fn set_aside_path(&self, naming: Naming, version: u64) -> Path {
        self.join([OWN_DIR, "set-aside", &naming.staging_name(version, self.env().uuid())])
    }

    /// A fresh folder within the table, for work in progress. Cleanup removes what stays there for 7 days.
    pub fn new_workspace(&self) -> crate::Result<Self> {
        self.child(&format!("{OWN_DIR}/{WORKSPACES}/{}", self.env().uuid()))
    }

    /// Whether this is the table in which a directory catalog keeps its names.
    pub(crate) fn holds_a_catalog(&self) -> bool {
        let mut folders = self.url().path().trim_end_matches('/').rsplit('/');
        folders.next().is_some_and(|folder| folder.eq_ignore_ascii_case("__manifest"))
    }

    /// The first of `paths` that is not there.
    pub(crate) async fn first_missing<'a>(&self, paths: &'a [Path]) -> crate::Result<Option<&'a Path>> {
        for paths in paths.chunks(PARALLEL_READS) {
            if let Some(missing) = self.head_all(paths).await?.iter().position(Option::is_none) {
                return Ok(paths.get(missing));
            }
        }
        Ok(None)
    }

    pub(crate) fn hint_path(&self) -> Path {
        self.join([VERSIONS_DIR, VERSION_HINT])
    }

    pub(crate) fn fairness_hint_path(&self) -> Path {
        self.join([VERSIONS_DIR, FAIRNESS_HINT])
    }

    /// The key of the data file that a fragment calls `name`. Lance escapes the name as one segment, slashes included.
    pub fn data_path(&self, name: &str) -> Path {
        self.join([DATA_DIR, name])
    }

    pub(crate) fn transaction_path(&self, file_name: &str) -> crate::Result<Path> {
        self.path(&format!("{TRANSACTIONS_DIR}/{file_name}"))
    }
}
