//! Sends statements, and sorts PostgreSQL's errors by whether a statement can have taken effect.

use std::time::Duration;

use deadpool_postgres::{Manager, Object, PoolError};
use tiltyard_commit::{Error, Result, with_causes};
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::settings::Settings;

const CONNECTIONS: usize = 8;
/// After this long a connection is taken for dead, so that another can be tried before the commit's deadline.
const ATTEMPT_TIME: Duration = Duration::from_secs(20);
/// A standby answers with what was true a while ago.
const IS_STANDBY: &str = "SELECT pg_is_in_recovery()";

pub(crate) type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

#[derive(Clone)]
pub(crate) struct Pool {
    connections: deadpool_postgres::Pool,
    pub(crate) name: String,
}

/// A connection that is closed unless its statement has succeeded, so that no later one waits behind that.
struct InUse(Option<Object>);

impl Drop for InUse {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

impl Pool {
    pub(crate) fn new(Settings { config, tls, name }: Settings) -> Result<Self> {
        let pool = deadpool_postgres::Pool::builder(Manager::new(config, MakeRustlsConnect::new(tls)));
        Ok(Self { connections: pool.max_size(CONNECTIONS).build().map_err(Error::internal)?, name })
    }

    /// One statement, which is a transaction of its own. It is sent once, and whole, so a client that stalls holds no lock.
    pub(crate) async fn query(&self, sql: &str, parameters: &[Parameter<'_>]) -> Result<Vec<Row>> {
        self.on_a_connection(async |client| client.query_typed(sql, parameters).await).await
    }

    /// Likewise for several statements without parameters.
    pub(crate) async fn execute(&self, script: &str) -> Result<()> {
        self.on_a_connection(async |client| client.batch_execute(script).await).await
    }

    async fn on_a_connection<T>(
        &self,
        work: impl AsyncFnOnce(&Object) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T> {
        let attempt = async {
            let mut in_use = InUse(None);
            let client = in_use.0.insert(self.connections.get().await.map_err(|error| match error {
                PoolError::Backend(error) => self.classify(&error),
                other => Error::unavailable(self.about(other)),
            })?);
            if Object::metrics(client).recycle_count == 0 {
                let rows = client.query_typed(IS_STANDBY, &[]).await.map_err(|error| self.classify(&error))?;
                if rows.iter().any(|row| row.try_get(0).unwrap_or(true)) {
                    return Err(Error::unavailable(
                        self.about("it is a standby, and only the primary can decide commits"),
                    ));
                }
            }
            let answer = work(client).await.map_err(|error| self.classify(&error))?;
            drop(in_use.0.take());
            Ok(answer)
        };
        let answer = tokio::time::timeout(ATTEMPT_TIME, attempt).await;
        answer.map_err(|_| Error::unavailable(self.about(format_args!("no answer within {ATTEMPT_TIME:?}"))))?
    }

    fn classify(&self, error: &tokio_postgres::Error) -> Error {
        let message = self.about(error.as_db_error().map_or_else(|| with_causes(error), |it| it.message().to_owned()));
        match error.code().map(|state| state.code().split_at_checked(2).unwrap_or_default()) {
            // The driver keeps its kinds of error private. These come before any statement is sent.
            None if message.contains("invalid peer certificate") || message.contains("does not support TLS") => {
                Error::denied(format!(
                    "{message}. Name its authority with sslrootcert, or do without TLS by sslmode=disable"
                ))
            }
            None if message.contains("invalid configuration") || message.contains("authentication error") => {
                Error::denied(message)
            }
            // Lost connections, rollbacks, exhausted resources, shutdowns, and a primary that has been demoted.
            None | Some(("08" | "40" | "53" | "55" | "57", _) | ("25", "006")) => Error::unavailable(message),
            Some(("28", _) | ("42", "501")) => Error::denied(message),
            Some(("22" | "3D" | "3F" | "42" | "54", _)) => Error::invalid_input(message),
            Some(_) => Error::storage(message),
        }
    }

    pub(crate) fn about(&self, what: impl std::fmt::Display) -> String {
        format!("the store {}: {what}", self.name)
    }
}
