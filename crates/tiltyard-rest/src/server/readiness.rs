//! `/ready`: whether the catalog and its storage answer. It needs no token, so it tells only the log why not.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use futures::future::try_join_all;
use serde_json::{Value, json};
use tiltyard_commit::{Error, Name, Storage};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::App;
use super::fault::Fault;
use crate::wire::code;

const PATIENCE: Duration = Duration::from_secs(3);
/// Callers share an answer for this long, so that they cannot load the storage.
const LIFETIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Readiness {
    pub(super) storages: Vec<Storage>,
    last: Mutex<Option<(Instant, bool)>>,
    /// A disk that has been unmounted looks like a catalog that is yet to be made.
    has_existed: AtomicBool,
}

pub(super) async fn ready(State(app): State<Arc<App>>) -> Result<Json<Value>, Fault> {
    let mut last = app.readiness.last.lock().await;
    if last.is_none_or(|(asked, _)| asked.elapsed() > LIFETIME) {
        let tried =
            timeout(PATIENCE, try_storage(&app)).await.unwrap_or_else(|silence| Err(Error::unavailable(silence)));
        let is_ready = tried.inspect_err(|error| tracing::warn!(%error, "the server is not ready")).is_ok();
        *last = Some((Instant::now(), is_ready));
    }
    match *last {
        Some((_, true)) => Ok(Json(json!({ "status": "ready" }))),
        _ => Err(Fault::new(code::UNAVAILABLE, "the catalog's storage fails: see the server's log")),
    }
}

async fn try_storage(app: &App) -> tiltyard_commit::Result<()> {
    let Readiness { storages, has_existed, .. } = &app.readiness;
    let (exists, _) =
        futures::try_join!(app.catalog.exists(), try_join_all(storages.iter().map(Storage::latest_version)))?;
    if has_existed.fetch_or(exists, Ordering::Relaxed) && !exists {
        return Err(Error::unavailable("the catalog has gone"));
    }
    app.catalog.list_namespaces(&Name::ROOT, None, 1).await.map(drop)
}
