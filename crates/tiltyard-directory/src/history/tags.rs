//! Tags of the whole catalog.
//!
//! Each table gets a Lance tag, which every program's cleanup heeds, and which follows the table through renames. A file
//! lists the tables, and a key in the metadata of `__manifest` makes the tag's name stand for that file.

use std::collections::BTreeMap;
use std::time::SystemTime;

use object_store::path::Path;
use serde::{Deserialize, Serialize};
use tiltyard_commit::{Catalog, CatalogTag, Error, Held, Name, Past, PastTable, Result, Snapshot, Subject, Table, Tag};

use super::{Known, choose};
use crate::manifest_table::{Move, Request, TAG_PREFIX, tag_id};
use crate::{DirectoryCatalog, rows, side_by_side};

/// Leaves room for the rest of the tables' tags.
const MAX_NAME_BYTES: usize = 150;
const ID_DIGITS: usize = 16;

#[derive(Serialize, Deserialize)]
struct TagFile {
    time: SystemTime,
    tables: BTreeMap<Name, u64>,
}

/// The tag of the table at this position in the file.
fn table_tag(name: &str, id: &str, position: usize) -> String {
    format!("catalog.{name}.{id}-{position}")
}

/// The id and the position that a table's tag has, if it belongs to a catalog tag of this name.
fn parse_table_tag<'a>(tag: &'a Tag, name: &str) -> Option<(&'a str, usize)> {
    let (id, position) = tag.name.strip_prefix("catalog.")?.strip_prefix(name)?.strip_prefix('.')?.split_once('-')?;
    Some((id, position.parse().ok().filter(|_| id.len() == ID_DIGITS && !id.contains('.'))?))
}

async fn untag(tags: &[(Table, Tag)]) -> Result<()> {
    let results = side_by_side(tags.iter().map(|(table, tag)| table.delete_tag(&tag.name)).collect()).await;
    results.into_iter().filter(|result| !matches!(result, Err(Error::NotFound { .. }))).collect()
}

impl DirectoryCatalog {
    fn tag_path(&self, id: &str) -> Result<Path> {
        self.manifest.table.storage().path(&format!("_tiltyard/tags/{id}"))
    }

    async fn read_tag(&self, id: &str) -> Result<TagFile> {
        let (storage, path) = (self.manifest.table.storage(), self.tag_path(id)?);
        serde_json::from_slice(&storage.read(&path).await?)
            .map_err(|cause| Error::corrupt(storage.describe(&path), cause))
    }

    pub(super) async fn add_tag(&self, name: &str) -> Result<CatalogTag> {
        Tag::check_name(name, MAX_NAME_BYTES)?;
        if tag_id(self.manifest.head().await?.as_ref(), name).is_ok() {
            return Err(Error::already_exists(Subject::Tag, format_args!("{name:?}")));
        }
        let storage = self.manifest.table.storage();
        let id = format!("{:01$x}", storage.env().random(), ID_DIGITS);
        let mut held = <dyn Catalog>::hold(self, &[]).await?;
        held.sort_by(|one, other| one.name.cmp(&other.name));
        let tables = held.iter().map(|held| (held.name.clone(), held.version.version())).collect();
        let file = TagFile { time: storage.env().clock().now(), tables };
        let made = async {
            let tags: Vec<String> = (0..held.len()).map(|position| table_tag(name, &id, position)).collect();
            let tagged = side_by_side(held.iter().zip(&tags).map(|(held, tag)| held.tag(tag)).collect()).await;
            tagged.into_iter().collect::<Result<()>>()?;
            storage.write(&self.tag_path(&id)?, serde_json::to_vec(&file).map_err(Error::internal)?).await?;
            // What a client left that was killed as it made or removed a tag of this name.
            let stale = self.find_table_tags(name, |other| other != id).await?;
            self.manifest.submit(Request::AddTag { name: name.into(), id: id.clone() }).await.map(|_| stale)
        };
        let made = made.await;
        Held::release(held).await;
        match &made {
            Ok(stale) => untag(stale).await.ok(),
            Err(error) if error.may_have_committed() => None,
            Err(_) => self.discard_tag(name, &id).await.ok(),
        };
        made.map(|_| CatalogTag::new(name.into(), file.time, file.tables))
    }

    pub(super) async fn list_tags(&self) -> Result<Vec<CatalogTag>> {
        let Some(head) = self.manifest.head().await? else { return Ok(Vec::new()) };
        let mut reads = Vec::new();
        for (key, id) in &head.manifest().table_metadata {
            let Some(name) = key.strip_prefix(TAG_PREFIX) else { continue };
            reads.push(async move {
                match self.read_tag(id).await {
                    // It has been deleted just now.
                    Err(error) if error.is_not_found(Subject::File) => Ok(None),
                    file => file.map(|file| Some(CatalogTag::new(name.into(), file.time, file.tables))),
                }
            });
        }
        side_by_side(reads).await.into_iter().filter_map(Result::transpose).collect()
    }

    pub(super) async fn remove_tag(&self, name: &str) -> Result<()> {
        let prepare = || async {
            let id = tag_id(self.manifest.head().await?.as_ref(), name)?.to_owned();
            Ok((Request::RemoveTag { name: name.into(), id: id.clone() }, id))
        };
        self.discard_tag(name, &self.manifest.submit_until_granted(prepare).await?).await
    }

    async fn discard_tag(&self, name: &str, id: &str) -> Result<()> {
        let head = self.manifest.head().await?;
        untag(&self.find_table_tags(name, |other| other == id).await?).await?;
        if self.may_have_renamed(head.as_ref()).await? {
            untag(&self.find_table_tags(name, |other| other == id).await?).await?;
        }
        self.manifest.table.storage().delete(&self.tag_path(id)?).await
    }

    /// The tables' tags that belong to catalog tags of this name, and of the ids that are meant.
    async fn find_table_tags(&self, name: &str, is_meant: impl Fn(&str) -> bool) -> Result<Vec<(Table, Tag)>> {
        let mut found = Vec::new();
        for (_, table, mut tags) in self.table_tags(<dyn Catalog>::all_names(self).await?.1).await? {
            tags.retain(|tag| parse_table_tag(tag, name).is_some_and(|(id, _)| is_meant(id)));
            found.extend(tags.into_iter().map(|tag| (table.clone(), tag)));
        }
        Ok(found)
    }

    /// The tags of those of these tables that exist.
    async fn table_tags(&self, names: Vec<Name>) -> Result<Vec<(Name, Table, Vec<Tag>)>> {
        let read = |name: Name| async move {
            let table = self.table(&name).await?;
            table.tags().await.map(|tags| (name, table, tags))
        };
        let results = side_by_side(names.into_iter().map(read).collect()).await.into_iter();
        results.filter(|result| !matches!(result, Err(Error::NotFound { .. }))).collect()
    }

    /// Whether a search by names that began at `then` can have missed a table, since that was being renamed.
    async fn may_have_renamed(&self, then: Option<&Snapshot>) -> Result<bool> {
        let now = self.manifest.head().await?;
        let is_moving = Move::all(then).chain(Move::all(now.as_ref())).next().is_some();
        Ok(is_moving || then.zip(now).is_some_and(|(then, now)| !rows::are_same(then, &now)))
    }

    pub(super) async fn tagged_state(&self, name: &str, wanted: &[Name]) -> Result<Vec<PastTable>> {
        let head = self.manifest.head().await?;
        match self.find_tagged(name, tag_id(head.as_ref(), name)?, wanted).await {
            Err(Error::NotFound { .. }) if self.may_have_renamed(head.as_ref()).await? => {
                Err(PastTable::renamed(&Past::Tag(name.into())))
            }
            state => state,
        }
    }

    async fn find_tagged(&self, name: &str, id: &str, wanted: &[Name]) -> Result<Vec<PastTable>> {
        let past = Past::Tag(name.into());
        let tables = self.read_tag(id).await?.tables.into_iter();
        let mut known: Vec<_> =
            tables.map(|(name, version)| Known { name, now: None, facts: (version, None) }).collect();
        // Most tables still have their names. Only if one has not is it worth looking at all.
        for is_thorough in [false, true] {
            let names = match choose(&known, wanted, &past) {
                Ok(chosen) if chosen.iter().all(|table| table.now.is_some()) => break,
                Ok(chosen) if !is_thorough => chosen.iter().map(|table| table.name.clone()).collect(),
                _ => <dyn Catalog>::all_names(self).await?.1,
            };
            for (now, table, tags) in self.table_tags(names).await? {
                let own = tags.iter().filter_map(|tag| parse_table_tag(tag, name)).find(|(other, _)| *other == id);
                let Some(known) = own.and_then(|(_, position)| known.get_mut(position)) else { continue };
                // The copy of a table's folder has its tags too.
                match &known.now {
                    Some(first) if *first == known.name => {}
                    Some(first) if *first != now && now != known.name => {
                        return Err(Error::invalid_input(format!(
                            "both {first} and {now} have the tag of {} of {past}: delete it from the one that is a copy",
                            known.name
                        )));
                    }
                    _ => (known.now, known.facts.1) = (Some(now), Some(table)),
                }
            }
        }
        let versions = choose(&known, wanted, &past)?.into_iter().map(|table| async {
            let (Some(now), (version, Some(handle))) = (&table.now, &table.facts) else {
                return Err(PastTable::dropped(&table.name, &past));
            };
            Ok(PastTable::new(table.name.clone(), now.clone(), &handle.checkout(*version).await?))
        });
        side_by_side(versions.collect()).await.into_iter().collect()
    }
}
