//! From the anchor of a [partitioned](crate::partitioned) table to its partitions, and their versions.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;

use crate::partitioned::{self, DROPPING};
use crate::storage::side_by_side;
use crate::{Error, Name, Result, Snapshot, Storage, Subject, Table};

/// The partitions of one partitioned table, in its catalog.
#[async_trait]
pub trait Partitions: Debug + Send + Sync {
    /// The table's anchor.
    async fn anchor(&self) -> Result<Table>;

    /// Those that the catalog has now. Some may have no version yet.
    async fn all(&self) -> Result<Vec<Table>>;

    /// The catalog's rows as they are now, to choose partitions from. `None` if there is no catalog yet.
    async fn rows(&self) -> Result<Option<CatalogRows>>;

    /// The partition of one of those rows.
    async fn open(&self, id: &str, location: &str) -> Result<Table>;

    /// The partition whose name ends with these parts, which need not exist.
    async fn plan(&self, parts: &[String]) -> Result<Table>;

    /// Tidies the catalog after a commit to many partitions, so that readers need not.
    async fn retire_records(&self) -> Result<()>;

    /// Drops the partitions and the anchor, and if a version is `known` no other table than that one's.
    async fn drop_all(&self, known: Option<&Snapshot>) -> Result<()>;
}

/// One version of a catalog's own table.
#[derive(Clone, Debug)]
pub struct CatalogRows {
    /// That table.
    pub table: Table,
    /// The version.
    pub version: Snapshot,
    /// What the ids of the rows below the partitioned table begin with.
    pub prefix: String,
}

impl Storage {
    /// Says that the table here is the anchor of these partitions.
    pub fn with_partitions(mut self, partitions: Arc<dyn Partitions>) -> Self {
        self.attachment = Some(Arc::new(partitions));
        self
    }

    /// The partitions, if this is the anchor of a partitioned table that was opened through its directory catalog.
    pub fn partitions(&self) -> Option<&Arc<dyn Partitions>> {
        self.attachment.as_ref()?.downcast_ref()
    }

    /// The same, for a table that is known to be an anchor.
    pub fn expect_partitions(&self) -> Result<&Arc<dyn Partitions>> {
        self.partitions().ok_or_else(|| {
            Error::unsupported(format!(
                "{self} stands for a partitioned table: open the folder above it, or the table in its directory catalog"
            ))
        })
    }
}

/// How the tags begin that keep a partition as it was at this version of its anchor.
fn tags_for(version: u64) -> String {
    format!("partitioned.{version}.")
}

/// The one of them that goes with the anchor's tag `name`, which may be as long as a name can be.
fn tag_for(version: u64, name: &str) -> String {
    format!("{}{:08x}", tags_for(version), crc32fast::hash(name.to_ascii_lowercase().as_bytes()))
}

/// What the tags that one catalog tag gives to its tables have in common.
fn catalog_tag(name: &str) -> Option<&str> {
    Some(name.strip_prefix("catalog.")?.rsplit_once('-')?.0)
}

impl Table {
    /// Where users find the table, which for one that is partitioned by path is the folder above its anchor.
    pub fn location(&self) -> Storage {
        let is_by_path = self.name().is_some_and(|name| name == partitioned::anchor_of(&Name::ROOT));
        self.storage().parent().filter(|_| is_by_path).unwrap_or_else(|| self.storage().clone())
    }

    /// The same anchor, as a table like any other.
    #[doc(hidden)]
    pub fn without_partitions(mut self) -> Self {
        self.storage.attachment = None;
        self
    }

    /// This partition as it was at `version` of its `anchor`, with what has happened to it alone before the next write
    /// through the anchor. `None` if it did not exist.
    pub async fn as_of(&self, anchor: &Self, version: u64) -> Result<Option<Snapshot>> {
        let stamp = |partition: &Snapshot| partitioned::stamp(partition.manifest()).unwrap_or_default();
        let Some(head) = self.latest_if_exists().await?.filter(|head| stamp(head).0 <= version) else {
            return Ok(None);
        };
        match self.last_version_where(head, |partition| stamp(partition).1 <= version).await {
            Err(error) if error.is_not_found(Subject::Version) => self.tagged_at(anchor, version).await.map(Some),
            found => found,
        }
    }

    async fn tagged_at(&self, anchor: &Self, version: u64) -> Result<Snapshot> {
        let (own, anchors) = futures::try_join!(self.tags(), anchor.tags())?;
        let anchors = anchors.iter().filter(|tag| tag.version == version);
        let shared: Vec<&str> = anchors.filter_map(|tag| catalog_tag(&tag.name)).collect();
        let is_meant = |name: &str| {
            name.starts_with(&tags_for(version)) || catalog_tag(name).is_some_and(|it| shared.contains(&it))
        };
        match own.iter().find(|tag| is_meant(&tag.name)) {
            Some(tag) => self.checkout(tag.version).await,
            None => {
                let cause = format!("cleanup has removed it from the partition {}", self.storage());
                Err(Error::not_found(Subject::Version, format_args!("{version} of {} ({cause})", anchor.storage())))
            }
        }
    }

    /// Fails if the partitioned table that has the version `known` has been dropped, or is being dropped. After that,
    /// the partitions that were seen before were its own, and all of them.
    pub async fn check_not_dropped(&self, known: &Snapshot) -> Result<()> {
        if self.latest_after(known).await?.manifest().table_metadata.contains_key(DROPPING) {
            return Err(being_dropped(self.storage()));
        }
        Ok(())
    }

    /// Fails if `version` is an anchor's, and this handle knows nothing of its partitions.
    pub(crate) fn check_reaches_partitions(&self, version: &Snapshot) -> Result<()> {
        if partitioned::is_anchor(version.manifest()) { self.storage().expect_partitions().map(drop) } else { Ok(()) }
    }

    /// The partitions, if this is an anchor.
    pub(crate) async fn all_partitions(&self) -> Result<Vec<Self>> {
        match self.storage().partitions() {
            Some(partitions) => partitions.all().await,
            None => Ok(Vec::new()),
        }
    }

    /// Keeps each partition as it was at this version of the anchor.
    pub(super) async fn tag_partitions(&self, name: &str, version: u64) -> Result<()> {
        let (partitions, name) = (self.all_partitions().await?, tag_for(version, name));
        let tagged = partitions.iter().map(|partition| async {
            let Some(then) = partition.as_of(self, version).await? else { return Ok(()) };
            match partition.create_tag_after(async { Ok(()) }, &name, then.version()).await {
                Err(Error::AlreadyExists { .. }) => Ok(()),
                tagged => tagged,
            }
        });
        side_by_side(tagged.collect()).await.map(drop)
    }

    pub(super) async fn untag_partitions(&self, name: &str, version: u64) -> Result<()> {
        let (partitions, name) = (self.all_partitions().await?, tag_for(version, name));
        let untagged = partitions.iter().map(|partition| async {
            match partition.delete_own_tag(&name).await {
                Err(Error::NotFound { .. }) => Ok(()),
                untagged => untagged,
            }
        });
        side_by_side(untagged.collect()).await.map(drop)
    }
}

pub(crate) fn being_dropped(anchor: &Storage) -> Error {
    Error::invalid_input(format!(
        "the partitioned table of {anchor} is being dropped. If that was interrupted, drop it again"
    ))
}
