//! The store's calls, as statements.

use std::sync::Arc;
use std::{fmt, slice};

use async_trait::async_trait;
use tiltyard_commit::object_store::path::Path;
use tiltyard_commit::{Claim, Error, ManifestStore, ReadClaim, Record, Reservation, Result, TableRef};
use tokio::sync::OnceCell;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::pool::{Parameter, Pool};
use crate::schema;
use crate::settings::Settings;

/// A [`ManifestStore`] in one PostgreSQL database, which can serve any number of tables. Clones share their connections.
#[derive(Clone)]
pub struct PostgresStore {
    pool: Pool,
    /// Known once the schema has been checked.
    id: Arc<OnceCell<String>>,
}

impl PostgresStore {
    /// The store at `postgres://USER@HOST:PORT/DB`, with the `PG*` variables for what that leaves out. It connects, and
    /// creates its schema, when it is first used.
    pub fn new(url: &str) -> Result<Self> {
        Ok(Self { pool: Pool::new(Settings::new(url, |name| std::env::var(name).ok())?)?, id: Arc::default() })
    }

    async fn id(&self) -> Result<&str> {
        Ok(self.id.get_or_try_init(|| schema::prepare(&self.pool)).await?)
    }

    async fn query(&self, sql: &str, parameters: &[Parameter<'_>]) -> Result<Vec<Row>> {
        self.id().await?;
        self.pool.query(sql, parameters).await
    }

    /// `choice` completes the statement, and its `numbers` begin at `$2`.
    async fn records(&self, table: &TableRef, choice: &str, numbers: &[i64]) -> Result<Vec<Record>> {
        let location = location(table);
        let mut parameters: Vec<Parameter<'_>> = vec![(&location, Type::TEXT)];
        parameters.extend(numbers.iter().map(|number| (number as _, Type::INT8)));
        let sql = format!("SELECT version, path, size FROM tiltyard.versions WHERE location = $1 {choice}");
        let malformed = || Error::corrupt(self.pool.about(format_args!("a record of {location}")), "it is malformed");
        self.query(&sql, &parameters).await?.iter().map(|row| record(row).ok_or_else(malformed)).collect()
    }

    /// How often records of each table have been deleted. It tells a claim's table from a later one in its place.
    async fn deletions(&self, locations: &[&str]) -> Result<Vec<i64>> {
        let sql = "SELECT coalesce(deletions, 0) FROM unnest($1) WITH ORDINALITY asked(location, place) \
                   LEFT JOIN tiltyard.tables USING (location) ORDER BY place";
        let rows = self.query(sql, &[(&locations, Type::TEXT_ARRAY)]).await?;
        rows.iter().map(|row| row.try_get(0).map_err(Error::storage)).collect()
    }
}

fn location(table: &TableRef) -> &str {
    table.storage.url().as_str()
}

/// Only a detached version, which no store records, or "all of them" is beyond PostgreSQL's integers.
fn bigint(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn record(row: &Row) -> Option<Record> {
    let size = row.try_get::<_, Option<i64>>(2).ok()?.map(u64::try_from).transpose().ok()?;
    let version = row.try_get::<_, i64>(0).ok()?.try_into().ok()?;
    Some(Record::new(version, Path::parse(row.try_get::<_, &str>(1).ok()?).ok()?, size))
}

#[async_trait]
impl ManifestStore for PostgresStore {
    async fn get(&self, table: &TableRef, version: u64) -> Result<Option<Record>> {
        Ok(self.records(table, "AND version = $2", &[bigint(version)]).await?.pop())
    }

    async fn latest(&self, table: &TableRef) -> Result<Option<Record>> {
        Ok(self.records(table, "ORDER BY version DESC LIMIT 1", &[]).await?.pop())
    }

    async fn list(&self, table: &TableRef, after: u64, limit: usize) -> Result<Vec<Record>> {
        self.records(table, "AND version > $2 ORDER BY version LIMIT $3", &[after, limit as u64].map(bigint)).await
    }

    async fn create(&self, claim: &Claim) -> Result<Reservation> {
        self.create_all(slice::from_ref(claim)).await
    }

    fn max_tables(&self) -> usize {
        usize::MAX
    }

    async fn create_all(&self, claims: &[Claim]) -> Result<Reservation> {
        self.create_checked(claims, &[]).await
    }

    async fn create_checked(&self, claims: &[Claim], reads: &[ReadClaim]) -> Result<Reservation> {
        let written = claims.iter().map(|claim| (&claim.table, claim.record.version, claim.follows));
        let read = reads.iter().map(|read| (&read.table, read.version.saturating_add(1), read.follows));
        let columns =
            written.chain(read).map(|(table, next, follows)| (location(table), bigint(next), follows.map(bigint)));
        let (locations, versions, follows): (Vec<_>, Vec<_>, Vec<_>) = columns.collect();
        let records = claims.iter().map(|claim| (claim.record.path.as_ref(), claim.record.size.map(bigint)));
        let (paths, sizes): (Vec<&str>, Vec<_>) = records.unzip();
        // A lone claim that lands late is void, or taken back. One of several cannot be.
        let deletions =
            if locations.len() > 1 || follows.contains(&None) { self.deletions(&locations).await? } else { Vec::new() };
        let parameters: [Parameter<'_>; 6] = [
            (&locations, Type::TEXT_ARRAY),
            (&versions, Type::INT8_ARRAY),
            (&follows, Type::INT8_ARRAY),
            (&deletions, Type::INT8_ARRAY),
            (&paths, Type::TEXT_ARRAY),
            (&sizes, Type::INT8_ARRAY),
        ];
        let rows = self.query("SELECT tiltyard.claim($1, $2, $3, $4, $5, $6)", &parameters).await?;
        match rows.first().and_then(|row| row.try_get(0).ok()) {
            Some(true) => Ok(Reservation::Reserved),
            Some(false) => Ok(Reservation::Taken),
            None => Err(Error::storage(self.pool.about("its answer to a claim is neither yes nor no"))),
        }
    }

    async fn finalize(&self, table: &TableRef, staged: &Record, placed: &Record) -> Result<()> {
        let (location, version, size) = (location(table), bigint(staged.version), placed.size.map(bigint));
        let (staged, placed): (&str, &str) = (staged.path.as_ref(), placed.path.as_ref());
        let parameters: [Parameter<'_>; 5] = [
            (&location, Type::TEXT),
            (&version, Type::INT8),
            (&staged, Type::TEXT),
            (&placed, Type::TEXT),
            (&size, Type::INT8),
        ];
        self.query("SELECT tiltyard.finalize($1, $2, $3, $4, $5)", &parameters).await.map(drop)
    }

    /// It first looks which records it means, so that a deletion that is held up spares those of a later table.
    async fn delete(&self, table: &TableRef, through: u64) -> Result<()> {
        let (location, through) = (location(table), bigint(through));
        let (place, versions): (Parameter<'_>, Parameter<'_>) = ((&location, Type::TEXT), (&through, Type::INT8));
        let last =
            "SELECT serial FROM tiltyard.versions WHERE location = $1 AND version <= $2 ORDER BY version DESC LIMIT 1";
        let Some(row) = self.query(last, &[place.clone(), versions.clone()]).await?.pop() else { return Ok(()) };
        let serial: i64 = row.try_get(0).map_err(Error::storage)?;
        self.query("SELECT tiltyard.forget($1, $2, $3)", &[place, versions, (&serial, Type::INT8)]).await.map(drop)
    }

    async fn identity(&self) -> Result<Option<String>> {
        Ok(Some(format!("PostgreSQL {}", self.id().await?)))
    }
}

/// Its URL, without a password.
impl fmt::Display for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.pool.name)
    }
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PostgresStore").field(&self.pool.name).finish()
    }
}
