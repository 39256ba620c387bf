//! A manifest store of your own, and the conformance suite run on it.
//!
//! The records of all tables are one JSON file, changed under the operating system's file lock. So processes on one
//! machine can share tables in a bucket that has no conditional writes, and commit to several at once.
//!
//! ```sh
//! cargo run -p tiltyard-commit --features conformance --example file_store
//! ```

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::slice;
use std::sync::Arc;

use async_trait::async_trait;
use tiltyard_commit::conformance::Suite;
use tiltyard_commit::object_store::path::Path;
use tiltyard_commit::{Claim, Error, ManifestStore, Record, Reservation, Result, TableRef};

/// The path and size of each version's manifest.
type Versions = BTreeMap<u64, (String, Option<u64>)>;
type Tables = BTreeMap<String, Versions>;

#[derive(Debug)]
struct FileStore {
    directory: PathBuf,
}

impl FileStore {
    /// Runs `action` alone among all clients. What it changes is on the disk before this returns.
    async fn locked<T: Send + 'static>(&self, action: impl FnOnce(&mut Tables) -> T + Send + 'static) -> Result<T> {
        let directory = self.directory.clone();
        let work = move || -> io::Result<T> {
            let (current, next) = (directory.join("records.json"), directory.join("next.json"));
            let lock = File::create(directory.join("lock"))?;
            lock.lock()?;
            let before: Tables = match fs::read(&current) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Tables::new(),
                other => serde_json::from_slice(&other?)?,
            };
            let mut tables = before.clone();
            let answer = action(&mut tables);
            tables.retain(|_, versions| !versions.is_empty());
            if tables != before {
                let mut file = File::create(&next)?;
                file.write_all(&serde_json::to_vec(&tables)?)?;
                file.sync_all()?;
                fs::rename(&next, &current)?;
                #[cfg(unix)]
                File::open(&directory)?.sync_all()?;
            }
            Ok(answer)
        };
        // `Error::Storage` tells the caller that the change may have been made all the same.
        tokio::task::spawn_blocking(work).await.map_err(Error::storage)?.map_err(Error::storage)
    }

    async fn records(&self, table: &TableRef) -> Result<Vec<Record>> {
        let key = key(table);
        let versions = self.locked(move |tables| tables.get(&key).cloned().unwrap_or_default()).await?;
        let record = |(version, (path, size))| {
            let path = Path::parse(path).map_err(|error| Error::corrupt("records.json", error))?;
            Ok(Record::new(version, path, size))
        };
        versions.into_iter().map(record).collect()
    }
}

fn key(table: &TableRef) -> String {
    table.storage.url().to_string()
}

#[async_trait]
impl ManifestStore for FileStore {
    async fn get(&self, table: &TableRef, version: u64) -> Result<Option<Record>> {
        Ok(self.records(table).await?.into_iter().find(|record| record.version == version))
    }

    async fn latest(&self, table: &TableRef) -> Result<Option<Record>> {
        Ok(self.records(table).await?.pop())
    }

    async fn list(&self, table: &TableRef, after: u64, limit: usize) -> Result<Vec<Record>> {
        Ok(self.records(table).await?.into_iter().filter(|record| record.version > after).take(limit).collect())
    }

    async fn create(&self, claim: &Claim) -> Result<Reservation> {
        self.create_all(slice::from_ref(claim)).await
    }

    fn max_tables(&self) -> usize {
        usize::MAX
    }

    async fn create_all(&self, claims: &[Claim]) -> Result<Reservation> {
        let claims = claims.to_vec();
        self.locked(move |tables| {
            for Claim { table, record, follows, .. } in &claims {
                let highest = tables.entry(key(table)).or_default().keys().next_back().copied();
                if highest != *follows || highest >= Some(record.version) {
                    return Reservation::Taken;
                }
            }
            for Claim { table, record, .. } in &claims {
                tables.entry(key(table)).or_default().insert(record.version, (record.path.to_string(), record.size));
            }
            Reservation::Reserved
        })
        .await
    }

    async fn finalize(&self, table: &TableRef, staged: &Record, placed: &Record) -> Result<()> {
        let (key, staged, placed) = (key(table), staged.clone(), placed.clone());
        self.locked(move |tables| {
            let entry = tables.entry(key).or_default().get_mut(&staged.version);
            if let Some(entry) = entry.filter(|(path, _)| path == staged.path.as_ref()) {
                *entry = (placed.path.to_string(), placed.size);
            }
        })
        .await
    }

    async fn delete(&self, table: &TableRef, through: u64) -> Result<()> {
        let key = key(table);
        self.locked(move |tables| tables.entry(key).or_default().retain(|version, _| *version > through)).await
    }
}

#[tokio::main]
pub(crate) async fn main() -> io::Result<()> {
    let directory = tempfile::tempdir()?;
    let client = || Arc::new(FileStore { directory: directory.path().into() }) as Arc<dyn ManifestStore>;
    let report = Suite::new().check_store([client(), client()]).await;
    print!("{report}");
    report.assert_passed();
    Ok(())
}
