//! The shipped REST client and server, at the two ends of the simulated network.

use std::collections::BTreeMap;
use std::slice;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use roaring::RoaringBitmap;
use tiltyard_commit::{Catalog, CommitOptions, Error, GroupCommit, Name, Properties, Result, Storage, Table};
use tiltyard_directory::RowCodec;
use tiltyard_rest::server::{RowService, RowWrite, Server};
use tiltyard_rest::{OpenTable, RestCatalog, Written};
use url::Url;

use super::client::Client;
use super::commit::Terms;
use super::connect::{directory, first_name};
use super::draft::Draft;
use super::group::RowAppender;
use super::names::JsonRows;
use crate::log::Receipt;
use crate::rows;
use crate::world::{Http, Process};

pub(super) fn rest_client(process: &Arc<Process>, bucket: Storage) -> Result<RestCatalog> {
    RestCatalog::builder("http://server")
        .simulated(Arc::new(Http(process.clone())), process.env())
        .build(Bucket(bucket))
}

#[derive(Debug)]
struct Bucket(Storage);

#[async_trait]
impl OpenTable for Bucket {
    async fn open(&self, location: &Url, _: &Properties) -> Result<Table> {
        Ok(JsonRows.equip(Table::new(self.0.child(location.path().trim_matches('/'))?)))
    }
}

/// One life of the server `host`.
pub(super) async fn serve(process: Arc<Process>, host: usize) -> Result<()> {
    let catalog = Arc::new(directory(&process)?);
    let rows = Appends { catalog: catalog.clone(), groups: Mutex::default() };
    let router = Server::builder(catalog).rows(rows).into_router(process.env());
    Http(process).listen(host, router).await;
    Ok(())
}

/// Groups the appends to each name, as the table layer would.
#[derive(Debug)]
struct Appends {
    catalog: Arc<dyn Catalog>,
    groups: Mutex<BTreeMap<Name, GroupCommit<RowAppender>>>,
}

#[async_trait]
impl RowService for Appends {
    async fn write(&self, name: &Name, write: RowWrite, options: CommitOptions) -> Result<Written> {
        let RowWrite::Append(file) = write else { return Err(Error::unsupported("only appends are simulated")) };
        let table = self.catalog.table(name).await?;
        let new = GroupCommit::new(table.clone(), table.latest().await?, RowAppender);
        let group =
            self.groups.lock().unwrap_or_else(PoisonError::into_inner).entry(name.clone()).or_insert(new).clone();
        let rows = rows::live(&file, &RoaringBitmap::new()).into_iter().map(|(_, row)| row).collect();
        let (committed, mut written) = (group.append(rows, file.len(), options).await?, Written::default());
        (written.version, written.already_applied) = (committed.version, committed.already_applied);
        Ok(written)
    }

    async fn count(&self, _: &Name, _: Option<String>, _: Option<u64>) -> Result<u64> {
        Err(Error::unsupported("counts are not simulated"))
    }

    async fn columns(&self, _: &Name) -> Result<Vec<u8>> {
        Err(Error::unsupported("Arrow is not simulated"))
    }
}

impl Client {
    pub(super) async fn append_over_http(&self, draft: Draft, terms: Terms) {
        let (Some(server), Ok(name)) = (self.server(), first_name(&self.world.scenario, draft.table)) else { return };
        let terms = Terms { way: Some("as rows over HTTP"), is_resent: true, ..terms };
        let (call, options) = self.begin(slice::from_ref(&draft), &terms);
        // It is the server that writes the file, for the columns that it knows of.
        self.world.state().log.commits[call].edits[0].columns.clear();
        let work = async {
            let written = server.append(&name, rows::encode(&draft.new_rows(call)).into(), &options).await?;
            Ok(vec![Receipt {
                life: String::new(),
                version: written.version,
                already_applied: written.already_applied,
            }])
        };
        self.finish(call, &terms, work).await;
    }
}
