//! What callers ask of `__manifest`, and what storage has to say about it.

use tiltyard_commit::bounded::join_all;
use tiltyard_commit::{Claim, Conflict, Error, Name, Properties, ReadClaim, Result, Snapshot, Subject, Table};

use super::pending::Pending;
use super::{ManifestTable, Move};
use crate::folder::{self, Contents, Owner};
use crate::names::Names;

/// One atomic change. It is granted, refused with an error, or *overtaken*: what it was based on has changed, and its
/// sender has to look again.
#[derive(Debug)]
pub(crate) enum Request {
    /// Decides the versions, and gives a row to each table that lacks one, if the reads hold.
    Record(Vec<Located>, Vec<Located<ReadClaim>>),
    /// Only gives the rows, ahead of a commit that another store decides.
    Enrol(Vec<Located>),
    Forget {
        location: String,
        through: u64,
    },
    AddNamespace {
        name: Name,
        properties: Properties,
    },
    RemoveNamespace {
        name: Name,
    },
    AddTable {
        name: Name,
        location: String,
        properties: Properties,
    },
    RenameTable {
        from: Name,
        to: Name,
        location: String,
    },
    RemoveTable {
        name: Name,
        location: String,
        /// A version of the table that is meant, if not just any under that name is.
        meant: Option<Snapshot>,
    },
    /// Removes the row of this location, if it is vacant.
    Release {
        location: String,
    },
    /// Adds the row of the new name beside that of the old one, and fences both folders.
    BeginMove {
        from: Name,
        to: Name,
        folders: Move,
    },
    /// Lifts the fences, and removes the rows of the folders that hold no table.
    EndMove {
        folders: Move,
        vacant: Vec<String>,
    },
    /// Makes `name` stand for the file of this id.
    AddTag {
        name: String,
        id: String,
    },
    RemoveTag {
        name: String,
        id: String,
    },
}

/// A claim, and its table's location.
#[derive(Debug)]
pub(crate) struct Located<C = Claim> {
    pub(super) claim: C,
    pub(super) location: String,
}

impl Located {
    pub(super) fn not_in_catalog(&self) -> Error {
        match &self.claim.table.name {
            Some(name) => Error::not_found(Subject::Table, name),
            None => Error::not_found(Subject::Table, &self.location),
        }
    }
}

impl Request {
    /// The tables that it changes.
    pub(super) fn locations(&self) -> Vec<&str> {
        match self {
            Self::Record(claims, _) | Self::Enrol(claims) => claims.iter().map(|one| &*one.location).collect(),
            Self::Forget { location, .. }
            | Self::AddTable { location, .. }
            | Self::RenameTable { location, .. }
            | Self::RemoveTable { location, .. }
            | Self::Release { location } => vec![location],
            Self::BeginMove { folders, .. } | Self::EndMove { folders, .. } => vec![&folders.source, &folders.target],
            Self::AddNamespace { .. } | Self::RemoveNamespace { .. } | Self::AddTag { .. } | Self::RemoveTag { .. } => {
                Vec::new()
            }
        }
    }

    /// The tables that must stay as they are.
    pub(super) fn reads(&self) -> &[Located<ReadClaim>] {
        if let Self::Record(_, reads) = self { reads } else { &[] }
    }

    /// Whether granting it may change rows.
    pub(crate) fn edits_rows(&self, names: &Names) -> bool {
        match self {
            Self::Record(claims, _) | Self::Enrol(claims) => {
                claims.iter().any(|one| names.owner(&one.location).is_none() || one.new_namespace_row(names).is_some())
            }
            Self::Forget { .. } | Self::AddTag { .. } | Self::RemoveTag { .. } => false,
            _ => true,
        }
    }
}

impl Located<ReadClaim> {
    /// Fails if the name that was read has come to stand for another table.
    pub(crate) fn check_name(&self, names: &Names) -> Result<()> {
        let Some(name) = &self.claim.table.name else { return Ok(()) };
        let is_another = names.table(name)?.is_some_and(|row| row.location.as_ref() != Some(&self.location));
        if is_another { Err(Conflict::of_reads(name, self.claim.version.max(1))) } else { Ok(()) }
    }
}

impl ManifestTable {
    pub(crate) fn locate(&self, claims: &[Claim]) -> Result<Vec<Located>> {
        let locate =
            |claim: &Claim| Ok(Located { location: self.places.location(&claim.table.storage)?, claim: claim.clone() });
        claims.iter().map(locate).collect()
    }

    pub(crate) fn locate_reads(&self, reads: &[ReadClaim]) -> Result<Vec<Located<ReadClaim>>> {
        let locate = |read: &ReadClaim| {
            Ok(Located { location: self.places.location(&read.table.storage)?, claim: read.clone() })
        };
        reads.iter().map(locate).collect()
    }

    /// Whether the tables allow `request` on top of `head`. They are asked after `head` was read: whatever it no longer
    /// records is in them by then, and whatever is decided later takes the version after `head`.
    pub(super) async fn check(&self, request: &Request, head: Option<&Snapshot>, names: &Names) -> Result<bool> {
        if !matches!(request, Request::EndMove { .. }) {
            request.locations().into_iter().try_for_each(|location| Move::check_none(head, names, location))?;
        }
        if let Request::RemoveTable { location, meant: Some(meant), .. } = request
            && let Err(replaced @ Error::Conflict(_)) =
                Table::new(self.places.open(location)?).latest_after(meant).await
        {
            return Err(replaced);
        }
        match request {
            Request::Record(claims, _) | Request::Enrol(claims) => {
                let decides = matches!(request, Request::Record(..));
                let checks = claims.iter().map(|one| async move {
                    let is_free = async { Ok(!decides || self.is_free(one, head).await?) };
                    futures::try_join!(self.prepare_row(one, names), is_free).map(|((), is_free)| is_free)
                });
                let reads = request.reads().iter().map(|read| self.still_holds(read, head, names));
                let (checks, reads) = futures::join!(join_all(checks), join_all(reads));
                checks.into_iter().chain(reads).try_fold(true, |all, one| Ok(one? && all))
            }
            Request::RenameTable { location, .. } if names.owner(location).is_none() => {
                Ok(!folder::is_hidden(&self.places.open(location)?).await?)
            }
            Request::RemoveTable { location, .. } if names.owner(location).is_none() => {
                Ok(Contents::of(&self.places.open(location)?).await?.is_table)
            }
            Request::BeginMove { folders, .. } if names.owner(&folders.source).is_none() => {
                Ok(Contents::of(&self.places.open(&folders.source)?).await?.is_visible_table())
            }
            // The table leaves with every version that was decided for it.
            Request::RemoveTable { location, .. }
            | Request::BeginMove { folders: Move { source: location, .. }, .. } => match Pending::of(head, location)? {
                Some(pending) => match self.settle(&pending).await {
                    // One that awaits a repair can be dropped too.
                    Err(Error::Corrupt(_)) if matches!(request, Request::RemoveTable { .. }) => Ok(true),
                    settled => settled.map(|()| true),
                },
                None => Ok(true),
            },
            Request::Release { location } => self.can_release(location).await,
            Request::EndMove { folders, .. } => Ok(Move::all(head).any(|begun| begun == *folders)),
            _ => Ok(true),
        }
    }

    async fn is_free(&self, Located { claim, location }: &Located, head: Option<&Snapshot>) -> Result<bool> {
        if let Some(pending) = Pending::of(head, location)?
            && self.holds_up(&pending, &claim.table.storage, claim.record.version).await?
        {
            return Ok(false);
        }
        claim.is_next().await
    }

    async fn still_holds(&self, read: &Located<ReadClaim>, head: Option<&Snapshot>, names: &Names) -> Result<bool> {
        Move::check_none(head, names, &read.location)?;
        read.check_name(names)?;
        let Located { claim: read, location } = read;
        if let Some(pending) = Pending::of(head, location)?
            && self.holds_up(&pending, &read.table.storage, read.version.saturating_add(1)).await?
        {
            return Ok(false);
        }
        read.is_latest().await
    }

    async fn prepare_row(&self, one: &Located, names: &Names) -> Result<()> {
        let table = &one.claim.table.storage;
        if names.owner(&one.location).is_some() {
            Ok(())
        } else if folder::is_hidden(table).await? {
            Err(one.not_in_catalog())
        } else if one.claim.record.version == 1 && one.claim.is_next().await? {
            Owner::write(table, &one.location, &self.places.root).await
        } else {
            Ok(())
        }
    }
}
