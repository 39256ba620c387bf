//! Opens the partitions that a read or a write needs, and puts their fragments into its view.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::buffer::BooleanBuffer;
use arrow::compute::concat_batches;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use tiltyard_commit::bounded::try_join_all;
use tiltyard_commit::partitioned::{ANCHOR, FOREIGN};
use tiltyard_commit::{CatalogRows, Error, Partitions, Result, Snapshot, Storage, Table};
use tiltyard_format::{Fragment, Schema, pb};
use tiltyard_partition::{Entry, Group, Listing, Pin};

use super::{Layout, possible};
use crate::scan::{Plan, unworkable};
use crate::sql::Predicate;
use crate::view::View;

/// The fragments that a write adds have ids from here on, and so come after those of any partition.
pub(crate) const FIRST_ADDED_FRAGMENT: u64 = 1 << 31;

/// The partitions whose fragments a view has.
#[derive(Clone)]
pub(crate) struct Reached {
    pub(crate) anchor: Snapshot,
    pub(crate) members: Vec<Arc<Member>>,
    /// The ids of the rows that have been looked at. Some had no table at the anchor's version.
    opened: HashSet<String>,
    /// How many partitions the catalog has.
    pub(crate) listed: usize,
    is_complete: bool,
}

/// One of them.
pub(crate) struct Member {
    pub(crate) entry: Entry,
    pub(crate) table: Table,
    pub(crate) version: Snapshot,
    /// The view's id of its first fragment. The others follow.
    pub(crate) first_id: u64,
}

/// The partitions in the catalog's rows, for as long as those and the number of specs stay the same.
#[derive(Default)]
pub(crate) struct LastListing(Mutex<Option<(Snapshot, usize, Arc<Listing>)>>);

type Choice<'a> = &'a (dyn Fn(&Group) -> BooleanBuffer + Sync);

impl Reached {
    pub(crate) fn nothing(anchor: &Snapshot) -> Self {
        Self { anchor: anchor.clone(), members: Vec::new(), opened: HashSet::new(), listed: 0, is_complete: false }
    }

    pub(crate) fn opened(&self) -> usize {
        self.opened.len()
    }
}

impl Member {
    /// The partition by itself, with its indices.
    pub(crate) fn view(&self, of: &View) -> Result<View> {
        View::new(self.table.storage(), &self.version, of.cache().clone())
    }

    /// The ids of its fragments: its own, and the view's.
    pub(crate) fn ids(&self) -> impl Iterator<Item = (u64, u64)> {
        self.version.manifest().fragments.iter().map(|fragment| fragment.id()).zip(self.first_id..)
    }
}

impl View {
    pub(crate) fn members(&self) -> &[Arc<Member>] {
        self.reached().map_or(&[], |reached| &reached.members)
    }

    /// The partitions of the table, which is partitioned.
    pub(crate) fn partitions(&self) -> Result<&Arc<dyn Partitions>> {
        self.storage().expect_partitions()
    }

    pub(crate) async fn reach_all(&self) -> Result<Self> {
        self.reach(&Group::all).await
    }

    /// With the partitions that can have rows which match `filter`.
    pub(crate) async fn reach_matching(&self, filter: Option<&Predicate>) -> Result<Self> {
        self.reach(&|group| filter.map_or_else(|| group.all(), |filter| possible(group, filter, self.schema()))).await
    }

    /// The same view, with the fragments of the chosen partitions too. A table that is not partitioned has all of its own.
    pub(crate) fn reach<'a>(&'a self, choose: Choice<'a>) -> BoxFuture<'a, Result<Self>> {
        async move {
            let Some(reached) = self.reached().filter(|reached| !reached.is_complete) else { return Ok(self.clone()) };
            let (mut reached, mut entries) = (Reached::clone(reached), Vec::new());
            let listing = self.listing(&Layout::of(reached.anchor.manifest())?).await?;
            for (listing, group) in listing.iter().flat_map(|it| it.groups().iter().map(move |group| (it, group))) {
                entries.extend(listing.entries(group, &choose(group))?);
            }
            reached.listed = listing.map_or(0, |listing| listing.count());
            reached.is_complete = entries.len() == reached.listed;
            entries.retain(|entry| reached.opened.insert(entry.id.clone()));

            let (mut fragments, added): (Vec<_>, Vec<_>) =
                self.manifest().fragments.iter().partition(|fragment| fragment.id() < FIRST_ADDED_FRAGMENT);
            for (entry, table, version) in self.open(entries, &reached.anchor).await? {
                let member = Member { entry, table, version, first_id: fragments.len() as u64 };
                fragments.extend(self.fragments_of(&member)?);
                reached.members.push(Arc::new(member));
            }
            Ok(self.with_fragments(fragments.into_iter().chain(added).collect(), reached))
        }
        .boxed()
    }

    /// Those of the partitions that had a table at this version of the `anchor`.
    async fn open(&self, entries: Vec<Entry>, anchor: &Snapshot) -> Result<Vec<(Entry, Table, Snapshot)>> {
        if !anchor.manifest().fragments.is_empty() {
            let fault =
                format_args!("another program has added rows to {ANCHOR}, where none belong: restore a version before");
            return Err(Error::corrupt(self.storage(), fault));
        }
        let partitions = self.partitions()?;
        let is_foreign = anchor.manifest().table_metadata.contains_key(FOREIGN);
        let own = if is_foreign { None } else { Some(partitions.anchor().await?) };
        let open = async |entry: Entry| {
            let table = partitions.open(&entry.id, &entry.location).await?;
            let version = match (&entry.pin, &own) {
                (Some(Pin::Version(version)), _) => Some(table.checkout(*version).await?),
                (Some(Pin::Tag(name)), _) => Some(table.checkout_tag(name).await?),
                (Some(Pin::Branch(name)), _) => {
                    return Err(Error::unsupported(format!("{} is pinned to the branch {name:?}", table.storage())));
                }
                (None, Some(own)) => table.as_of(own, anchor.version()).await?,
                (None, None) => table.latest_if_exists().await?,
            };
            version.iter().try_for_each(|it| check_columns(table.storage(), it, &anchor.manifest().schema))?;
            Ok(version.map(|version| (entry, table, version)))
        };
        let opened = try_join_all(entries.into_iter().map(open)).await;
        if let Some(own) = &own {
            own.check_not_dropped(anchor).await?;
        }
        Ok(opened?.into_iter().flatten().collect())
    }

    fn fragments_of(&self, member: &Member) -> Result<Vec<Fragment>> {
        let (storage, bases) = (member.table.storage(), &self.cache().bases);
        let (base, fragments) = (bases.id_of(storage), member.version.manifest().fragments.iter());
        let adopt = |(fragment, id): (Fragment, u64)| {
            let fragment = fragment.decode().map_err(|cause| Error::corrupt(storage, cause))?;
            let mut bases_used = fragment.files.iter().map(|file| file.base_id);
            if bases_used.any(|id| id.is_some())
                || fragment.deletion_file.as_ref().is_some_and(|it| it.base_id.is_some())
            {
                return Err(Error::unsupported(format!("the partition {storage} has files outside its own folder")));
            }
            Ok(bases.adopt(base, fragment, id))
        };
        fragments.zip(member.first_id..).map(adopt).collect()
    }

    async fn listing(&self, layout: &Layout) -> Result<Option<Arc<Listing>>> {
        match self.partitions()?.rows().await? {
            Some(rows) => self.listing_in(rows, layout).await.map(Some),
            None => Ok(None),
        }
    }

    /// Those of the catalog's partitions that have a table by now, each with its latest version.
    pub(crate) async fn existing_partitions(&self) -> Result<Vec<(Table, Snapshot)>> {
        let look = async |table: Table| Ok::<_, Error>(table.latest_if_exists().await?.map(|head| (table, head)));
        Ok(try_join_all(self.partitions()?.all().await?.into_iter().map(look)).await?.into_iter().flatten().collect())
    }

    /// Where the partitions are that another program has pinned.
    pub(crate) async fn pinned_partitions(&self, layout: &Layout) -> Result<Vec<Table>> {
        let (partitions, mut pinned) = (self.partitions()?, Vec::new());
        let has_pins =
            |rows: &CatalogRows| rows.version.manifest().schema.columns().any(|it| Listing::is_pin(&it.name));
        if let Some(rows) = partitions.rows().await?.filter(has_pins) {
            let listing = self.listing_in(rows, layout).await?;
            for group in listing.groups() {
                for entry in listing.entries(group, &group.all())?.into_iter().filter(|entry| entry.pin.is_some()) {
                    pinned.push(partitions.open(&entry.id, &entry.location).await?);
                }
            }
        }
        Ok(pinned)
    }

    async fn listing_in(
        &self,
        CatalogRows { table, version, prefix }: CatalogRows,
        layout: &Layout,
    ) -> Result<Arc<Listing>> {
        let last = || self.cache().listing.0.lock().unwrap_or_else(PoisonError::into_inner);
        let has_same_rows = |known: &Snapshot| {
            let (known, now) = (known.manifest(), version.manifest());
            known.schema == now.schema && known.fragments.iter().eq(now.fragments.iter())
        };
        let known = last().clone().filter(|(known, specs, _)| *specs == layout.specs.len() && has_same_rows(known));
        if let Some((.., listing)) = known {
            return Ok(listing);
        }
        let view = Self::new(table.storage(), &version, Arc::default())?;
        let columns = view.schema().retain(Listing::reads);
        let batches: Vec<_> =
            Plan::new(&view).columns(columns.names())?.map(|morsel| Ok(morsel.batch)).try_collect().await?;
        let rows = concat_batches(columns.arrow(), &batches).map_err(unworkable)?;
        let listing = Arc::new(Listing::new(rows, &prefix, &layout.specs)?);
        *last() = Some((version.clone(), layout.specs.len(), listing.clone()));
        Ok(listing)
    }
}

/// Data files name their columns by id, so those must mean the same in every partition.
fn check_columns(partition: &Storage, version: &Snapshot, schema: &Schema) -> Result<()> {
    let essence = |field: &pb::Field| (field.id, field.parent_id, field.name.clone(), field.logical_type.clone());
    if version.manifest().schema.fields.iter().map(essence).eq(schema.fields.iter().map(essence)) {
        return Ok(());
    }
    let remedy =
        "another program has changed it alone. Restore its earlier version with that program, or overwrite the table";
    Err(Error::corrupt(partition, format_args!("its columns are not those of its partitioned table: {remedy}")))
}

pub(crate) fn refuse_pinned(partition: &Table) -> Error {
    let cause = "another program has pinned the version that readers see, so they would not see the change";
    Error::unsupported(format!("cannot change the partition {}: {cause}", partition.storage()))
}
