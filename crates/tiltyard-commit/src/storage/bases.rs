//! Finds the files that a version has outside its table, as a branch or a shallow clone has.

use std::sync::Arc;

use object_store::path::Path;
use tiltyard_format::names::{DATA_DIR, sidecar_directory};
use tiltyard_format::{Fragment, Manifest, pb};
use url::Url;

use super::Storage;
use crate::{Error, Result};

/// Opens a path or URL in another store.
pub(super) type Connector = Arc<dyn Fn(&str) -> Result<Storage> + Send + Sync>;

impl Storage {
    /// Lets the table here have files in other stores, which `connect` opens by their paths or URLs.
    pub fn with_connector(self, connect: impl Fn(&str) -> Result<Self> + Send + Sync + 'static) -> Self {
        Self { connector: Some(Arc::new(connect)), ..self }
    }

    /// The place at a path or URL, in this store or another.
    pub fn locate(&self, location: &str) -> Result<Self> {
        let url = Url::from_file_path(location).ok().or_else(|| Url::parse(location).ok());
        match (url.and_then(|url| self.nearby(&url)), &self.connector) {
            (Some(place), _) => Ok(place),
            (None, Some(connect)) => Ok(connect(location)?.with_env(self.env.clone())),
            (None, None) => Err(Error::unsupported(format!("{location} is out of reach of the store of {self}"))),
        }
    }

    /// Like [`Self::locate`], for a location that the table here has stored. Whoever can write to a bucket must not be
    /// able to make its readers' own files part of a table.
    pub fn follow(&self, location: &str) -> Result<Self> {
        let place = self.locate(location)?;
        if place.url.scheme() == "file" && self.url.scheme() != "file" {
            return Err(Error::unsupported(format!("{self} is not on this machine, but refers to its file {place}")));
        }
        Ok(place)
    }

    fn nearby(&self, target: &Url) -> Option<Self> {
        let key = |url: &Url| Path::from_url_path(url.path()).ok();
        let scheme = target.scheme().strip_suffix("+ddb").unwrap_or(target.scheme());
        let wanted =
            key(target).filter(|_| (scheme, target.authority()) == (self.url.scheme(), self.url.authority()))?;
        let mut ancestors = std::iter::successors(Some(Self { attachment: None, ..self.clone() }), Self::parent);
        ancestors.find_map(|ancestor| {
            let rest: Path = wanted.prefix_match(&key(&ancestor.url)?)?.collect();
            if rest.is_root() { Some(ancestor) } else { ancestor.child(rest.as_ref()).ok() }
        })
    }

    /// The place that a file of `version` with this base id is in, which without one is the table here.
    pub fn base(&self, version: &Manifest, id: Option<u32>) -> Result<Self> {
        id.map_or_else(|| Ok(self.clone()), |id| self.follow(&self.base_path(version, id)?.path))
    }

    /// The folder that the data files of that base are in.
    pub fn data_folder(&self, version: &Manifest, id: Option<u32>) -> Result<Self> {
        let is_table = id.map_or(Ok(true), |id| self.base_path(version, id).map(|base| base.is_dataset_root))?;
        let base = self.base(version, id)?;
        if is_table { base.child(DATA_DIR) } else { Ok(base) }
    }

    /// The table that has the deletion file of `fragment`.
    pub(crate) fn home_of_deletions(&self, version: &Manifest, fragment: &Fragment) -> Result<Self> {
        self.base(version, fragment.deletion_file()?.and_then(|file| file.base_id))
    }

    /// The files of blobs beside one of the table's own data files.
    pub async fn sidecars(&self, data_file: &str) -> Result<Vec<Path>> {
        let files = self.list(&self.data_path(sidecar_directory(data_file))).await?;
        Ok(files.into_iter().map(|file| file.location).collect())
    }

    fn base_path<'a>(&self, version: &'a Manifest, id: u32) -> Result<&'a pb::BasePath> {
        let base = version.base_paths.iter().find(|base| base.id == id);
        base.ok_or_else(|| Error::corrupt(self, format_args!("version {} has no base path {id}", version.version)))
    }
}
