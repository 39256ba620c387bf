//! Finds tables: those that have a row, and plain `name.lance` folders in the root. And finds room for new ones.

use tiltyard_commit::{Error, Name, Properties, Result, Storage, Subject};

use crate::folder::Contents;
use crate::manifest_table::ManifestTable;
use crate::names::{Names, differs_by_case};
use crate::naming;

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
        match in_rows(&names, name)? {
            Some(found) => Ok((!self.is_vacant(&found.location).await).then_some(found)),
            None => self.find_plain(&names, name).await,
        }
    }

    /// Like [`Self::expect`], but a vacant row will do.
    pub(crate) async fn expect_row_or_folder(&self, name: &Name) -> Result<Found> {
        let names = self.current().await?;
        match in_rows(&names, name)? {
            Some(found) => Ok(found),
            None => self.find_plain(&names, name).await?.ok_or_else(|| Error::not_found(Subject::Table, name)),
        }
    }

    async fn find_plain(&self, names: &Names, name: &Name) -> Result<Option<Found>> {
        let Some(location) = naming::plain_folder(name).filter(|folder| may_be_plain(names, folder)) else {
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

    /// Releases the vacant rows in the way of this name.
    pub(crate) async fn release_name(&self, name: &Name) -> Result<()> {
        self.await_move_of(name).await?;
        self.release_all(&self.current().await?.in_the_way_of(name)?).await
    }

    /// Does that, and fails if a table has the name. The rows are checked again when they change, but plain folders
    /// only here.
    pub(crate) async fn make_way_for(&self, name: &Name) -> Result<()> {
        self.release_name(name).await?;
        match self.find(name).await? {
            Some(_) => Err(Error::already_exists(Subject::Table, name)),
            None => Ok(()),
        }
    }

    /// Where the table is, or where it is to be made, and whether it exists.
    pub(crate) async fn find_or_place(&self, name: &Name) -> Result<(String, bool)> {
        self.find_or_place_within(name, None).await
    }

    /// The same for what may be part of a `partitioned` table, whose commit creates the namespaces that it needs.
    pub(crate) async fn find_or_place_within(&self, name: &Name, partitioned: Option<&Name>) -> Result<(String, bool)> {
        self.await_move_of(name).await?;
        if let Some(found) = self.find(name).await? {
            return Ok((found.location, true));
        }
        partitioned.map_or_else(|| naming::check_new(name), |table| naming::check_new_part(name, table))?;
        self.release(&self.current().await?.in_the_way_of(name)?).await?;
        for folder in naming::folders(name) {
            let storage = self.places.home().child(&folder)?;
            let location = self.places.location(&storage)?;
            // In this order: a rival that creates the table adds the row before it fills the folder.
            let contents = Contents::of(&storage).await?;
            let names = self.current().await?;
            if let Some(found) = in_rows(&names, name)? {
                return Ok((found.location, true));
            }
            match names.check_free(name, None) {
                Err(error) if partitioned.is_some() && error.is_not_found(Subject::Namespace) => {}
                checked => checked?,
            }
            if names.overlapping(&location).is_some() {
                continue;
            } else if contents.is_vacant() {
                return Ok((location, false));
            } else if contents.is_visible_table() && naming::is_plain_folder_of(&location, name) {
                let found = self.find(name).await?.ok_or_else(|| differs_by_case(name, "a folder in the catalog"))?;
                return Ok((found.location, true));
            }
        }
        Err(Error::invalid_input(format!("every folder that {name} could have is taken")))
    }

    /// Refuses a rename after which LanceDB, which goes by folders, would find this table under the old name in the
    /// warehouse, or another table under the new one.
    pub(crate) async fn check_folders_allow(&self, from: &Name, to: &Name, location: &str) -> Result<()> {
        let in_warehouse = naming::plain_folder(from).map(|folder| self.places.home().child(&folder)).transpose()?;
        if let Some(folder) = in_warehouse.filter(|_| location.contains('/'))
            && self.places.location(&folder)? == location
        {
            return Err(cannot_rename(from, to, location));
        }
        if let Some(folder) =
            naming::plain_folder(to).filter(|folder| naming::folded(folder) != naming::folded(location))
            && Contents::of(&self.places.open(&folder)?).await?.is_table
        {
            return Err(Error::invalid_input(format!(
                "cannot rename {from}: LanceDB would take the other table in the folder {folder} for {to}. Rename that \
                 one first, or move its folder away"
            )));
        }
        Ok(())
    }

    /// The `name.lance` folders in the root.
    pub(crate) async fn plain_folders(&self) -> Result<Vec<String>> {
        let mut folders = folders_in(&self.places.root).await?;
        folders.retain(|folder| naming::name_by_folder(folder).is_some());
        Ok(folders)
    }
}

pub(crate) async fn folders_in(directory: &Storage) -> Result<Vec<String>> {
    let listing = directory.object_store().list_with_delimiter(Some(directory.root())).await?;
    Ok(listing.common_prefixes.iter().filter_map(|folder| folder.filename()).map(Into::into).collect())
}

/// Whether no row has the folder or its name.
pub(crate) fn may_be_plain(names: &Names, folder: &str) -> bool {
    let id = naming::name_by_folder(folder).and_then(|name| names.id(&Name::new([name]).ok()?).ok());
    names.owner(folder).is_none() && id.is_some_and(|id| names.get(&id).is_none())
}

pub(crate) fn cannot_rename(from: &Name, to: &Name, folder: &str) -> Error {
    Error::unsupported(format!(
        "cannot rename {from}: LanceDB finds it by its folder {folder}, which can move only within a catalog's root on a local \
         disk, so the old name would still reach it. Copy its rows to {to} and drop {from}. A table that was created in a \
         namespace can be renamed on any storage"
    ))
}
