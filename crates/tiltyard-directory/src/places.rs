//! From a row's location to storage, and back.

use object_store::path::Path;
use tiltyard_commit::{Error, Result, Storage};
use tiltyard_local::LocalStore;
use url::Url;

/// The folder of the catalog's own table.
pub(crate) const MANIFEST: &str = "__manifest";

/// Where a catalog's tables can be.
///
/// A *location* is a path relative to the root, or the URL of a folder in the warehouse. Each folder has one.
#[derive(Clone, Debug)]
pub(crate) struct Places {
    pub(crate) root: Storage,
    pub(crate) warehouse: Option<Storage>,
}

impl Places {
    /// The directory that new tables are made in.
    pub(crate) fn home(&self) -> &Storage {
        self.warehouse.as_ref().unwrap_or(&self.root)
    }

    /// The folder of a location.
    pub(crate) fn open(&self, location: &str) -> Result<Storage> {
        self.open_from(&self.root, location)
    }

    /// The folder that a URL, a whole path or a path from `base` names. It lies within the root or the warehouse.
    pub(crate) fn open_from(&self, base: &Storage, place: &str) -> Result<Storage> {
        let url = if std::path::Path::new(place).is_absolute() {
            LocalStore::locate(place.as_ref())?.1
        } else if let Some(url) = Url::parse(place).ok().filter(|_| place.contains(":/")) {
            url
        } else {
            return base.child(place.trim_start_matches("./"));
        };
        let mut homes = std::iter::once(&self.root).chain(&self.warehouse);
        homes.find_map(|home| Some(home.child(&within(home, &url)?))).unwrap_or_else(|| Err(self.outside(&url)))
    }

    /// The location of a table's folder.
    pub(crate) fn location(&self, table: &Storage) -> Result<String> {
        let url = table.url();
        let in_warehouse = || within(self.warehouse.as_ref()?, url).map(|_| url.to_string());
        within(&self.root, url).or_else(in_warehouse).ok_or_else(|| self.outside(url))
    }

    /// Our spelling of a location that another program may have written.
    pub(crate) fn respell(&self, place: String) -> String {
        if !place.contains('/') {
            return place;
        }
        self.open(&place).and_then(|table| self.location(&table)).unwrap_or(place)
    }

    /// The URL of a location, even of one that this client cannot open.
    pub(crate) fn url(&self, location: &str) -> Result<Url> {
        self.open(location).map(|table| table.url().clone()).or_else(|error| Url::parse(location).map_err(|_| error))
    }

    fn outside(&self, url: &Url) -> Error {
        let warehouse = self.warehouse.as_ref().map(|warehouse| format!(" or its warehouse {warehouse}"));
        // Without the parts of a URL that can hold secrets.
        let place = format!("{}://{}{}", url.scheme(), url.host_str().unwrap_or_default(), url.path());
        Error::invalid_input(format!(
            "{place} is not inside the catalog {}{}",
            self.root,
            warehouse.unwrap_or_default()
        ))
    }
}

/// The path from `home` to a folder below it.
fn within(home: &Storage, url: &Url) -> Option<String> {
    let scheme = url.scheme().trim_end_matches("+ddb");
    if (scheme, url.authority()) != (home.url().scheme(), home.url().authority()) {
        return None;
    }
    let (path, prefix) = (Path::from_url_path(url.path()).ok()?, Path::from_url_path(home.url().path()).ok()?);
    let rest: Path = path.prefix_match(&prefix)?.collect();
    (!rest.is_root()).then(|| rest.into())
}
