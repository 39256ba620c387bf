//! Refuses the commits of handles that have outlived their table.
//!
//! Lance does not notice a drop. It rebases such a commit onto whatever table has the name now, and the request does
//! not say which handle it is from. So this remembers which table each name stood for when handles were given out.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tiltyard_commit::format::pb::transaction::Operation;
use tiltyard_commit::format::{Manifest, pb};
use tiltyard_commit::{Error, Name, Result, Snapshot, Storage, Subject, Table};

use super::staged::Staged;

#[derive(Default)]
pub(super) struct Handles(Mutex<BTreeMap<Name, Given>>);

#[derive(Clone, Default)]
struct Given {
    /// The highest version that a handle on the present table can be at.
    latest: Option<Snapshot>,
    outlived: Outlived,
    storage: Option<Storage>,
}

/// What the handles on all earlier tables of a name can know.
#[derive(Clone, Default)]
struct Outlived {
    version: Option<u64>,
    fragment_id: Option<u64>,
    schemas: Vec<Vec<pb::Field>>,
}

enum Head {
    /// Of the table that the handles are on, or of the first that has any.
    Same(Snapshot),
    /// Of a later table, if there is one.
    Replaced(Option<Snapshot>),
    /// There is no table yet, or it has features that only Lance can read.
    Unknown,
}

impl Handles {
    /// A handle on `table` is being given out, or moved.
    pub(super) async fn note(&self, name: &Name, table: &Table) -> Result<()> {
        let known = self.given(name).latest;
        let head = match head_since(table, known.as_ref()).await? {
            Head::Same(head) => Some(head),
            Head::Replaced(head) => {
                let mut all = self.lock();
                let given = all.entry(name.clone()).or_default();
                given.latest.take().iter().chain(&known).for_each(|last| given.outlived.add(last.manifest()));
                head
            }
            Head::Unknown => None,
        };
        head.iter().for_each(|head| self.advance(name, table, head));
        Ok(())
    }

    /// A handle has come to this version.
    pub(super) fn advance(&self, name: &Name, table: &Table, version: &Snapshot) {
        let mut all = self.lock();
        let Given { latest, storage, .. } = all.entry(name.clone()).or_default();
        *storage = Some(table.storage().clone());
        if latest.as_ref().is_none_or(|known| known.version() < version.version()) {
            *latest = Some(version.clone());
        }
    }

    /// Where the table was when a handle last came by.
    pub(super) fn storage(&self, name: &Name) -> Option<Storage> {
        self.lock().get(name)?.storage.clone()
    }

    pub(super) async fn check(&self, name: &Name, staged: &Staged) -> Result<()> {
        let (Given { latest: Some(known), outlived, .. }, 2..) = (self.given(name), staged.version) else {
            return Ok(());
        };
        let remedy = match (head_since(&staged.table, Some(&known)).await?, &staged.transaction) {
            (Head::Replaced(_), _) => "open it again",
            (Head::Same(head), Some(record))
                if outlived.may_have_made(&staged.manifest, record, head.manifest())? =>
            {
                "this handle may be from before, so open it again through a new connection"
            }
            _ => return Ok(()),
        };
        Err(Error::invalid_input(format!("table {name} was dropped and created again: {remedy}")))
    }

    fn given(&self, name: &Name) -> Given {
        self.lock().get(name).cloned().unwrap_or_default()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Name, Given>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn head_since(table: &Table, known: Option<&Snapshot>) -> Result<Head> {
    let find = async {
        let Some(known) = known else { return Ok(table.latest_if_exists().await?.map_or(Head::Unknown, Head::Same)) };
        match table.latest_after(known).await {
            Err(error) if error.is_not_found(Subject::Table) => Ok(Head::Replaced(None)),
            Err(Error::Conflict(_)) => match table.latest_if_exists().await? {
                Some(head) if is_only_cleaned_up(table, known, &head).await? => Ok(Head::Same(head)),
                head => Ok(Head::Replaced(head)),
            },
            head => head.map(Head::Same),
        }
    };
    find.await.or_else(|error| if matches!(error, Error::Unsupported(_)) { Ok(Head::Unknown) } else { Err(error) })
}

/// A table that only Lance has written has no id, and after `optimize` nothing shows that it is still the same one.
async fn is_only_cleaned_up(table: &Table, known: &Snapshot, head: &Snapshot) -> Result<bool> {
    let has_id = known.manifest().table_metadata.keys().any(|key| key.starts_with("tiltyard."));
    let may_follow =
        head.version() > known.version() && head.manifest().schema.fields == known.manifest().schema.fields;
    Ok(!has_id && may_follow && table.storage().head(known.path()).await?.is_none())
}

impl Outlived {
    fn add(&mut self, last: &Manifest) {
        self.version = self.version.max(Some(last.version));
        self.fragment_id = self.fragment_id.max(last.max_fragment_id);
        if !self.schemas.contains(&last.schema.fields) {
            self.schemas.push(last.schema.fields.clone());
        }
    }

    /// Whether `next` could be from such a handle, and do harm on top of `head` if it is.
    fn may_have_made(&self, next: &Manifest, record: &pb::Transaction, head: &Manifest) -> Result<bool> {
        let is_known = |id: &u64| Some(*id) <= self.fragment_id;
        let has_other_columns = self.schemas.iter().any(|fields| *fields != head.schema.fields);
        Ok(match &record.operation {
            // Lance gives these the read version that it rebases them onto. A fragment that they keep shows its table.
            Some(Operation::Delete(delete)) => {
                delete.updated_fragments.is_empty() && delete.deleted_fragment_ids.iter().any(is_known)
            }
            Some(Operation::Update(update)) => {
                update.updated_fragments.is_empty()
                    && (update.removed_fragment_ids.iter().any(is_known)
                        || has_other_columns && !update.new_fragments.is_empty())
            }
            _ if Some(record.read_version) > self.version => false,
            Some(Operation::Rewrite(rewrite)) => {
                !has_a_file_of(head, rewrite.groups.iter().flat_map(|group| group.old_fragments.clone()))?
            }
            // Once rebased, it has the files of `head` whichever table it began on.
            _ if record.read_version != head.version => true,
            _ if head.fragments.is_empty() => !next.schema.fields.starts_with(&head.schema.fields),
            _ => !has_a_file_of(head, decoded(next)?)?,
        })
    }
}

fn has_a_file_of(manifest: &Manifest, fragments: impl IntoIterator<Item = pb::DataFragment>) -> Result<bool> {
    let paths = |fragment: pb::DataFragment| fragment.files.into_iter().map(|file| file.path);
    let present: HashSet<String> = decoded(manifest)?.into_iter().flat_map(paths).collect();
    Ok(fragments.into_iter().flat_map(paths).any(|path| present.contains(&path)))
}

fn decoded(manifest: &Manifest) -> Result<Vec<pb::DataFragment>> {
    Ok(manifest.fragments.iter().map(|fragment| fragment.decode()).collect::<Result<_, _>>()?)
}
