//! Finds tables: those that have a row, and plain `name.lance` folders in the root. And finds room for new ones.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use tiltyard_commit::{Error, Name, Properties, Result, Subject};

use crate::PARALLEL_CHECKS;
use crate::folder::Contents;
use crate::manifest_table::ManifestTable;
use crate::names::{Names, differs_by_case};
use crate::naming::{self, EXTENSION};
use crate::rows::TABLE;

/// A table in the catalog.
pub(crate) struct Found {
    pub(crate) location: String,
    /// Damaged properties hinder only those who want them.
    pub(crate) properties: Result<Properties>,
}

fn in_rows(names: &Names, name: &Name) -> Result<Option<Found>> {
    let Some(row) = names.table(name)? else { return Ok(None) };
    let nowhere = || Error::corrupt(format_args!("the catalog's row of {name}"), "it has no location");
    Ok(Some(Found { location: row.location.clone().ok_or_else(nowhere)?, properties: row.properties() }))
}

impl ManifestTable {
    pub(crate) async fn find(&self, name: &Name) -> Result<Option<Found>> {
        let names = self.current().await?;
        if let Some(found) = in_rows(&names, name)? {
            return Ok(Some(found));
        }
        let Some(location) = naming::plain_folder(name).filter(|folder| may_be_plain(&names, folder)) else {
            return Ok(None);
        };
        if !Contents::of(&self.places.open(&location)?).await?.is_visible_table() {
            return Ok(None);
        }
        // A disk that folds case answers to any spelling of a folder. Only its listing has the true one.
        if self.places.root.capabilities().aliases && !self.plain_folders().await?.contains(&location) {
            return Ok(None);
        }
        Ok(Some(Found { location, properties: Ok(Properties::new()) }))
    }

    pub(crate) async fn expect(&self, name: &Name) -> Result<Found> {
        self.find(name).await?.ok_or_else(|| Error::not_found(Subject::Table, name))
    }

    /// Fails if a table has this name. The rows are checked again when they change, but plain folders only here.
    pub(crate) async fn check_no_table(&self, name: &Name) -> Result<()> {
        match self.find(name).await? {
            Some(_) => Err(Error::already_exists(Subject::Table, name)),
            None => Ok(()),
        }
    }

    /// Where the table is, or where it is to be made, and whether it exists.
    pub(crate) async fn find_or_place(&self, name: &Name) -> Result<(String, bool)> {
        if let Some(found) = self.find(name).await? {
            return Ok((found.location, true));
        }
        naming::check_new(name)?;
        for folder in naming::folders(name) {
            let storage = self.places.home().child(&folder)?;
            let location = self.places.location(&storage)?;
            // In this order: a rival that creates the table adds the row before it fills the folder.
            let contents = Contents::of(&storage).await?;
            let names = self.current().await?;
            if let Some(found) = in_rows(&names, name)? {
                return Ok((found.location, true));
            }
            names.check_free(name, None)?;
            if names.overlapping(&location).is_some() {
                continue;
            } else if contents.is_vacant() {
                return Ok((location, false));
            } else if contents.is_visible_table() && Some(&location) == naming::plain_folder(name).as_ref() {
                let found = self.find(name).await?.ok_or_else(|| differs_by_case(name, "a folder in the catalog"))?;
                return Ok((found.location, true));
            }
        }
        Err(Error::invalid_input(format!("every folder that {name} could have is taken")))
    }

    /// Up to `limit` of the tables in a namespace whose names come after `after`.
    pub(crate) async fn tables(&self, namespace: &Name, after: &str, limit: usize) -> Result<Vec<String>> {
        // Folders first: one that a commit through the catalog has made has its row by then.
        let folders = if *namespace == Name::ROOT { self.plain_folders().await? } else { Vec::new() };
        let names = self.current().await?;
        let rows = names.children(namespace, TABLE, after)?.take(limit);
        let mut candidates: BTreeMap<String, Option<String>> = rows.map(|name| (name, None)).collect();
        for folder in folders.into_iter().filter(|folder| may_be_plain(&names, folder)) {
            let name = folder.strip_suffix(EXTENSION).unwrap_or_default();
            if name > after && Name::new([name]).is_ok_and(|name| naming::plain_folder(&name).is_some()) {
                candidates.insert(name.into(), Some(folder));
            }
        }

        let manifest = self.clone();
        let check = move |(name, folder): (String, Option<String>)| {
            let folder = folder.map(|folder| manifest.places.open(&folder));
            async move {
                let is_table = match folder {
                    Some(folder) => Contents::of(&folder?).await?.is_visible_table(),
                    None => true,
                };
                Ok(is_table.then_some(name))
            }
        };
        let checked = stream::iter(candidates).map(check).buffered(PARALLEL_CHECKS.min(limit.max(1)));
        checked.try_filter_map(|name| std::future::ready(Ok(name))).take(limit).try_collect().await
    }

    async fn plain_folders(&self) -> Result<Vec<String>> {
        let root = &self.places.root;
        let listing = root.object_store().list_with_delimiter(Some(root.root())).await?;
        let folders = listing.common_prefixes.iter().filter_map(|folder| folder.filename());
        Ok(folders.filter(|folder| folder.ends_with(EXTENSION)).map(Into::into).collect())
    }
}

/// Whether no row has the folder or its name.
fn may_be_plain(names: &Names, folder: &str) -> bool {
    let id = folder.strip_suffix(EXTENSION).and_then(|name| names.id(&Name::new([name]).ok()?).ok());
    names.owner(folder).is_none() && id.is_some_and(|id| names.get(&id).is_none())
}
