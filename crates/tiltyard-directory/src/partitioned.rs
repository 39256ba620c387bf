//! Partitioned tables: namespaces that have an anchor, or in the root that another program has given a spec.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use object_store::memory::InMemory;
use tiltyard_commit::bounded::{join_all, try_join_all};
use tiltyard_commit::partitioned::{self, CURRENT_SPEC, DROPPING, FOREIGN, HASH_PROPERTY, SPEC, anchor_of};
use tiltyard_commit::{
    Attempt, Catalog, CatalogRows, CommitHandler, ConfigUpdate, Error, Intent, Name, Operation, Partitions, Proposal,
    Result, Snapshot, Storage, Subject, Table, TableEntry, Transaction,
};

use crate::manifest_table::{ANCHOR_PROPERTY, Request, specs_in};
use crate::naming::DELIMITER;
use crate::rows::{NAMESPACE, Row};
use crate::{DirectoryCatalog, folder};

/// The partitions of one table. It has a catalog of its own, since the anchor's is holding on to it.
#[derive(Debug)]
struct InCatalog {
    catalog: DirectoryCatalog,
    table: Name,
    /// The anchor's, unless another program has partitioned the table.
    location: Option<String>,
}

impl DirectoryCatalog {
    fn partitions_of(&self, table: Name, location: Option<String>) -> InCatalog {
        InCatalog {
            catalog: Self::new(self.manifest.clone(), self.store().clone(), self.tuning.clone()),
            table,
            location,
        }
    }

    pub(crate) fn equip_anchor(&self, name: &Name, location: &str, folder: Storage) -> Storage {
        match partitioned::table_of(name) {
            Some(table) => folder.with_partitions(Arc::new(self.partitions_of(table, Some(location.into())))),
            None => folder,
        }
    }

    /// The handle that stands for the partitioned table of this name, if there is one.
    pub(crate) async fn anchor(&self, table: &Name) -> Result<Option<Table>> {
        let (name, mut root) = (anchor_of(table), None);
        if *table == Name::ROOT {
            let head = self.manifest.head().await?.filter(|head| specs_in(Some(head)).next().is_some());
            let Some(head) = head else { return Ok(None) };
            if let Some(location) = head.manifest().table_metadata.get(ANCHOR_PROPERTY)
                && folder::holds_table(&self.manifest.places.open(location)?).await?
            {
                return self.handle(&name, location.clone()).await.map(Some);
            }
            root = Some(head);
        }
        match (self.manifest.find(&name).await?, root) {
            (Some(found), _) => self.handle(&name, found.location).await.map(Some),
            (None, Some(root)) => self.stand_in(&root).await,
            (None, None) => Ok(None),
        }
    }

    pub(crate) async fn plan_anchor(&self, table: &Name) -> Result<Table> {
        if let Some(anchor) = self.anchor(table).await? {
            return Ok(anchor);
        }
        if *table != Name::ROOT && self.manifest.find(table).await?.is_some() {
            return Err(Error::invalid_input(format!(
                "{table} is not partitioned, and only a new table can be: write its rows to one"
            )));
        }
        if let Some((parent, _)) = table.split_last() {
            self.describe_namespace(&parent).await?;
        }
        let name = anchor_of(table);
        self.handle(&name, self.manifest.find_or_place_within(&name, Some(table)).await?.0).await
    }

    /// An anchor in memory, for the partitions that the `root` has without one.
    async fn stand_in(&self, root: &Snapshot) -> Result<Option<Table>> {
        let (partitions, mut first) = (self.partitions_of(Name::ROOT, None), None);
        for partition in partitions.all().await? {
            first = partition.latest_if_exists().await?;
            if first.is_some() {
                break;
            }
        }
        let Some(first) = first else { return Ok(None) };
        let specs: BTreeMap<u32, &String> = specs_in(Some(root)).collect();
        let hash = root.manifest().table_metadata.get(HASH_PROPERTY.0).cloned().unwrap_or_default();
        let mut entries = BTreeMap::from([(FOREIGN.to_owned(), Some(hash))]);
        entries.insert(CURRENT_SPEC.into(), specs.keys().max().map(u32::to_string));
        entries.extend(specs.into_iter().map(|(id, json)| (format!("{SPEC}{id}"), Some(json.clone()))));

        let place = &self.manifest.places.root;
        let storage = Storage::new(Arc::new(InMemory::new()), place.root().clone(), place.url().clone());
        let table = Table::new(storage.with_known_create_only().with_partitions(Arc::new(partitions)));
        let create = Operation::create(first.manifest().schema.clone(), &first.manifest().file_version()?, Vec::new());
        table.commit(Transaction::new(None, create).with_bookkeeper(Arc::new(entries))).await?;
        Ok(Some(table.with_handler(Arc::new(ReadOnly))))
    }

    pub(crate) async fn is_partitioned(&self, table: &Name) -> Result<bool> {
        Ok(self.manifest.current().await?.table(&anchor_of(table))?.is_some())
    }

    pub(crate) async fn refuse_partitioned(&self, name: &Name, what: &str) -> Result<()> {
        let table = partitioned::user_name(name.clone());
        match self.is_partitioned(&table).await? {
            true => Err(Error::unsupported(format!("{table} is partitioned, and cannot be {what}: copy its rows"))),
            false => Ok(()),
        }
    }

    /// First marks the anchor, which ends all reads and writes, so that nobody sees only some of the partitions.
    pub(crate) async fn drop_partitioned(
        &self,
        table: &Name,
        location: String,
        known: Option<&Snapshot>,
    ) -> Result<TableEntry> {
        let (name, partitions) = (anchor_of(table), self.partitions_of(table.clone(), Some(location.clone())));
        let anchor = self.handle(&name, location).await?;
        let mut marked = match known {
            Some(known) => Some(anchor.latest_after(known).await?),
            None => anchor.latest_if_exists().await?,
        };
        if let Some(head) = marked.as_ref().filter(|head| !head.manifest().table_metadata.contains_key(DROPPING)) {
            let mark = BTreeMap::from([(DROPPING.to_owned(), Some("true".to_owned()))]);
            let nothing = Transaction::new(Some(head), Operation::update_config(ConfigUpdate::default()));
            marked = Some(anchor.commit(nothing.with_bookkeeper(Arc::new(mark))).await?.snapshot);
        }
        let all = partitions.all().await?;
        let versions = join_all(all.iter().map(Table::latest_if_exists)).await;
        // Someone else may have finished the drop, and begun a table with partitions of the same names.
        if let Some(marked) = &marked {
            anchor.latest_after(marked).await?;
        }
        let drops = all.iter().zip(versions).map(|(partition, meant)| async move {
            let name = partition.name().unwrap_or_default();
            unless_gone(match meant {
                Ok(None) => self.manifest.release(&self.manifest.current().await?.in_the_way_of(&name)?).await,
                // A damaged table can be dropped too.
                Ok(Some(_)) | Err(Error::Corrupt(_)) => self.drop_one(&name, meant.ok().flatten()).await.map(drop),
                Err(error) => Err(error),
            })
        });
        try_join_all(drops).await?;

        let mut by_depth: BTreeMap<usize, Vec<Name>> = BTreeMap::new();
        for (namespace, _) in partitions.below(|_, row| row.kind == NAMESPACE).await? {
            by_depth.entry(namespace.parts().len()).or_default().push(namespace);
        }
        for namespaces in by_depth.into_values().rev() {
            futures::future::try_join_all(namespaces.into_iter().map(|name| self.remove_if_empty(name))).await?;
        }
        let entry = self.drop_one(&name, marked).await?;
        if *table != Name::ROOT {
            self.remove_if_empty(table.clone()).await?;
        }
        Ok(entry)
    }

    async fn remove_if_empty(&self, name: Name) -> Result<()> {
        match self.manifest.submit(Request::RemoveNamespace { name }).await {
            Err(Error::InvalidInput(_)) => Ok(()),
            removed => unless_gone(removed.map(drop)),
        }
    }
}

fn unless_gone(result: Result<()>) -> Result<()> {
    if matches!(result, Err(Error::NotFound { what: Subject::Table | Subject::Namespace, .. })) {
        Ok(())
    } else {
        result
    }
}

impl InCatalog {
    /// Those of the rows in and of the specs' namespaces that are wanted.
    async fn below(&self, is_wanted: impl Fn(&Name, &Row) -> bool) -> Result<Vec<(Name, Option<String>)>> {
        let names = self.catalog.manifest.current().await?;
        let is_below = |name: &Name| {
            let spec = name.parts().strip_prefix(self.table.parts()).and_then(<[_]>::first);
            spec.is_some_and(|spec| partitioned::spec_id(spec).is_some())
        };
        let rows = names.rows().filter_map(|row| Some((names.name_of(row)?, row)));
        let rows = rows.filter(|(name, row)| is_below(name) && is_wanted(name, row));
        Ok(rows.map(|(name, row)| (name, row.location.clone())).collect())
    }

    fn location(&self) -> Result<String> {
        self.location.clone().ok_or_else(read_only)
    }

    fn name(&self, below: impl IntoIterator<Item = impl Into<String>>) -> Result<Name> {
        Name::new(self.table.parts().iter().cloned().chain(below.into_iter().map(Into::into)))
    }
}

#[async_trait]
impl Partitions for InCatalog {
    async fn anchor(&self) -> Result<Table> {
        self.catalog.handle(&anchor_of(&self.table), self.location()?).await
    }

    async fn all(&self) -> Result<Vec<Table>> {
        let mut all = Vec::new();
        for (name, location) in self.below(|name, _| partitioned::is_partition(name, &self.table)).await? {
            if let Some(location) = location {
                all.push(self.catalog.handle(&name, location).await?);
            }
        }
        Ok(all)
    }

    async fn rows(&self) -> Result<Option<CatalogRows>> {
        let manifest = &self.catalog.manifest;
        let (head, prefix) = match self.table == Name::ROOT {
            true => (manifest.head().await?, String::new()),
            false => {
                let (head, names) = manifest.read().await?;
                (head, format!("{}{DELIMITER}", names.id(&self.table)?))
            }
        };
        Ok(head.map(|version| CatalogRows { table: manifest.table.clone(), version, prefix }))
    }

    async fn open(&self, id: &str, location: &str) -> Result<Table> {
        let name = self.name(id.split(DELIMITER).skip(self.table.parts().len()))?;
        self.catalog.handle(&name, self.catalog.manifest.places.respell(location.into())).await
    }

    async fn plan(&self, parts: &[String]) -> Result<Table> {
        let name = self.location().and(self.name(parts))?;
        self.catalog.handle(&name, self.catalog.manifest.find_or_place_within(&name, Some(&self.table)).await?.0).await
    }

    async fn retire_records(&self) -> Result<()> {
        if self.catalog.manifest.keeps_log() {
            self.catalog.manifest.submit(Request::Forget { location: self.location()?, through: 0 }).await?;
        }
        Ok(())
    }

    /// `__manifest` stays even if it was there for this table alone, since the next table may be in it already.
    async fn drop_all(&self, known: Option<&Snapshot>) -> Result<()> {
        self.catalog.drop_partitioned(&self.table, self.location()?, known).await.map(drop)
    }
}

#[derive(Debug)]
struct ReadOnly;

fn read_only() -> Error {
    Error::unsupported(format!(
        "this partitioned table lacks the table {}, as when another program has made it, so Tiltyard only reads it: \
         write its rows to a new one",
        partitioned::ANCHOR
    ))
}

#[async_trait]
impl CommitHandler for ReadOnly {
    fn name(&self) -> &str {
        "read-only"
    }

    async fn admit(&self, _: &Storage, _: Intent) -> Result<()> {
        Err(read_only())
    }

    async fn publish(&self, _: &Storage, _: &Proposal) -> Result<Attempt> {
        Err(read_only())
    }
}
