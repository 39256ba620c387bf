//! The protocol's operations as calls, with no socket.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use futures::FutureExt;
use serde::Deserialize;
use serde_json::{Value, json};
use tiltyard_commit::{Error, Name, Snapshot, Subject};

use super::call::bad_body;
use super::fault::Fault;
use super::{App, routes};

const COMMIT: &str = "create_table_version";

/// A Lance namespace for clients in this process, from [`ServerBuilder::in_process`](super::ServerBuilder::in_process).
///
/// It answers as a server would. It also knows which handles it has given out, and refuses those of a dropped table.
pub struct InProcess {
    app: Arc<App>,
    pins: Option<BTreeMap<Name, Snapshot>>,
}

/// An error of the Lance Namespace specification.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refusal {
    /// The specification's number for its kind.
    pub code: u32,
    /// The cause.
    pub message: String,
}

impl InProcess {
    pub(super) fn new(app: App) -> Self {
        Self { app: Arc::new(app), pins: None }
    }

    /// Shows only these tables, each with this version as its latest, and refuses every change.
    #[must_use]
    pub fn pinned(self, versions: impl IntoIterator<Item = (Name, Snapshot)>) -> Self {
        Self { pins: Some(versions.into_iter().collect()), ..self }
    }

    /// Carries out an operation such as `describe_table`. Request and answer are the specification's JSON objects.
    pub async fn call(&self, operation: &str, request: Value) -> Result<Value, Refusal> {
        let answer = async {
            let name =
                Name::new(Option::<Vec<String>>::deserialize(&request["id"]).map_err(bad_body)?.unwrap_or_default())?;
            match &self.pins {
                Some(pins) => self.call_pinned(pins, operation, name, &request).await,
                None if operation == COMMIT => self.commit(name, request).await,
                None => routes::call(self.app.clone(), operation, name, &request).await,
            }
        };
        answer.await.map_err(|Fault { code, message, .. }| Refusal { code, message })
    }

    /// A commit makes about a hundred small calls, which its disk may have a cheaper way to run.
    async fn commit(&self, name: Name, request: Value) -> Result<Value, Fault> {
        let (app, disk) = (self.app.clone(), self.app.handles.as_ref().and_then(|handles| handles.storage(&name)));
        let commit = async move { routes::call(app, COMMIT, name, &request).await }.boxed();
        match disk {
            Some(disk) => disk.drive(commit).await?,
            None => commit.await,
        }
    }

    async fn call_pinned(
        &self,
        pins: &BTreeMap<Name, Snapshot>,
        operation: &str,
        name: Name,
        request: &Value,
    ) -> Result<Value, Fault> {
        let pin =
            || pins.get(&name).ok_or_else(|| Error::not_found(Subject::Table, format_args!("{name} of the snapshot")));
        let ask = async |operation, request| routes::call(self.app.clone(), operation, name.clone(), &request).await;
        let version = async |wanted: Option<u64>| {
            let (pin, table) = (pin()?, self.app.catalog.table(&name).await?);
            let wanted = wanted.unwrap_or(pin.version());
            if wanted > pin.version() {
                return Err(
                    Error::not_found(Subject::Version, format_args!("{wanted} of {name} in the snapshot")).into()
                );
            }
            table.latest_after(pin).await?;
            ask("describe_table_version", json!({ "version": wanted, "branch": request["branch"] })).await
        };
        match operation {
            "describe_namespace" | "namespace_exists" | "list_namespaces" => ask(operation, request.clone()).await,
            "list_tables" => {
                let children = pins.keys().filter_map(Name::split_last).filter(|(parent, _)| *parent == name);
                Ok(json!({ "tables": children.map(|(_, last)| last).collect::<Vec<_>>() }))
            }
            "describe_table" | "table_exists" => {
                let details = &request["load_detailed_metadata"];
                let pinned = pin()?.version();
                ask(
                    operation,
                    json!({ "version": (details == true).then_some(pinned), "load_detailed_metadata": details }),
                )
                .await
            }
            "list_table_versions" => Ok(json!({ "versions": [version(None).await?["version"]] })),
            "describe_table_version" => version(request["version"].as_u64()).await,
            _ => Err(Fault::unsupported("a snapshot is read-only")),
        }
    }
}

impl fmt::Debug for InProcess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InProcess").field("pins", &self.pins).finish_non_exhaustive()
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}
