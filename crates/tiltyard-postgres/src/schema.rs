//! Creates the schema `tiltyard`, and checks its version.

use tiltyard_commit::{Error, Result};

use crate::pool::Pool;

const VERSION: i32 = 1;
const CREATE: &str = concat!("SET TRANSACTION ISOLATION LEVEL READ COMMITTED;\n", include_str!("schema.sql"));
const EXISTS: &str = "SELECT FROM pg_tables WHERE schemaname = 'tiltyard' AND tablename = 'store'";

/// Returns the id that the schema got when it was created.
pub(crate) async fn prepare(pool: &Pool) -> Result<String> {
    if pool.query(EXISTS, &[]).await?.is_empty() {
        pool.execute(CREATE).await?;
    }
    let rows = pool.query("SELECT schema_version, id FROM tiltyard.store", &[]).await?;
    match rows.as_slice() {
        [row] => match row.try_get::<_, i32>(0).map_err(Error::storage)? {
            VERSION => row.try_get(1).map_err(Error::storage),
            other => Err(Error::unsupported(pool.about(format_args!(
                "its schema has version {other}, and this release knows {VERSION}: upgrade Tiltyard"
            )))),
        },
        _ => Err(Error::corrupt(pool.about("tiltyard.store"), "it must have one row")),
    }
}
