//! Lists the tables of a namespace: the rows that are not vacant, and in the root the plain folders.

use std::collections::BTreeSet;

use tiltyard_commit::{Name, Result};

use crate::folder::Contents;
use crate::lookup::{folders_in, may_be_plain};
use crate::manifest_table::{ManifestTable, Move, is_unconfirmed};
use crate::names::Names;
use crate::rows::TABLE;
use crate::{naming, side_by_side};

/// How many folders a bucket lists in one request.
const FOLDERS_PER_REQUEST: usize = 1000;

impl ManifestTable {
    /// Up to `limit` of the tables in a namespace whose names come after `after`.
    pub(crate) async fn tables(&self, namespace: &Name, after: &str, limit: usize) -> Result<Vec<String>> {
        // Folders first: one that a commit through the catalog has made has its row by then.
        let in_root = if *namespace == Name::ROOT { Some(folders_in(&self.places.root).await?) } else { None };
        let (head, names) = self.read_and_recover().await?;

        let on_page = names.children(namespace, TABLE, after)?.take(limit).count();
        let mut occupied = self.folders_with_files(in_root.as_deref(), on_page, &names).await;
        occupied.retain(|location| !is_unconfirmed(head.as_ref(), location));
        let mut vacant = Vec::new();
        for folders in Move::all(head.as_ref()) {
            vacant.extend(self.vacant_folders(&folders).await?);
            occupied.extend([folders.source, folders.target]);
        }

        let (occupied, vacant) = (&occupied, &vacant);
        let mut rows = Vec::new();
        let mut candidates = names.children(namespace, TABLE, after)?;
        while let Some(batch) = next_batch(&mut candidates, limit - rows.len()) {
            let mut looks = Vec::new();
            for (name, row) in batch {
                looks.push(async move {
                    let Some(location) = &row.location else { return Some(name) };
                    let is_table = occupied.contains(location) || !self.is_vacant(location).await;
                    (is_table && !vacant.contains(location)).then_some(name)
                });
            }
            rows.extend(side_by_side(looks).await.into_iter().flatten());
        }

        let mut tables = self.plain_tables(in_root.unwrap_or_default(), &names, after, limit).await?;
        tables.extend(rows);
        tables.sort_unstable();
        tables.truncate(limit);
        Ok(tables)
    }

    /// The locations that a bucket's listing shows to hold files, if that takes fewer requests than a look at each of
    /// `rows`. A disk's listing proves nothing, since it has empty folders too.
    async fn folders_with_files(&self, in_root: Option<&[String]>, rows: usize, names: &Names) -> BTreeSet<String> {
        let home = self.places.home();
        match in_root {
            _ if home.file_system().is_some() => BTreeSet::new(),
            Some(folders) if home.url() == self.places.root.url() => folders.iter().cloned().collect(),
            _ if rows <= names.len() / FOLDERS_PER_REQUEST => BTreeSet::new(),
            // It only saves requests, so a client that may not list the warehouse does without.
            _ => {
                let folders = folders_in(home).await.unwrap_or_default();
                folders.iter().filter_map(|folder| self.places.location(&home.child(folder).ok()?).ok()).collect()
            }
        }
    }

    /// Up to `limit` of the tables after `after` that have one of the root's `folders`, and no row.
    async fn plain_tables(
        &self,
        folders: Vec<String>,
        names: &Names,
        after: &str,
        limit: usize,
    ) -> Result<Vec<String>> {
        let mut candidates = BTreeSet::new();
        for folder in &folders {
            let Some(name) = naming::name_by_folder(folder).filter(|name| *name > after) else { continue };
            if may_be_plain(names, folder) && Name::new([name]).is_ok_and(|it| naming::is_plain_folder_of(folder, &it))
            {
                candidates.insert((name, folder));
            }
        }
        let (mut candidates, mut tables) = (candidates.into_iter(), Vec::new());
        while let Some(batch) = next_batch(&mut candidates, limit - tables.len()) {
            let mut looks = Vec::new();
            for (name, folder) in batch {
                looks.push(async move {
                    let contents = Contents::of(&self.places.open(folder)?).await;
                    contents.map(|contents| contents.is_visible_table().then(|| name.to_owned()))
                });
            }
            for table in side_by_side(looks).await {
                tables.extend(table?);
            }
        }
        Ok(tables)
    }
}

fn next_batch<T>(candidates: &mut impl Iterator<Item = T>, wanted: usize) -> Option<Vec<T>> {
    Some(candidates.take(wanted).collect::<Vec<_>>()).filter(|batch| !batch.is_empty())
}
