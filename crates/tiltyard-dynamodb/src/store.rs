//! The store, and its reads, finalization and deletion.

use std::sync::Arc;
use std::{fmt, slice};

use async_trait::async_trait;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::operation::query::QueryOutput;
use aws_sdk_dynamodb::types::{AttributeValue, Delete, TransactWriteItem};
use tiltyard_commit::format::names::DETACHED_BIT;
use tiltyard_commit::{Claim, ManifestStore, ReadClaim, Record, Reservation, Result, TableRef};
use tokio::sync::OnceCell;

use crate::claims::{MAX_ACTIONS, MAX_TABLES};
use crate::item::{BASE_URI, ID, Item, PATH, Partition, SIBLINGS, SIZE, VERSION, number};
use crate::request::{Failure, malformed};

/// Lance may record detached versions too. They are no part of a table's history.
const HIGHEST_VERSION: u64 = DETACHED_BIT - 1;

/// A [`ManifestStore`] in one DynamoDB table, which can serve any number of Lance tables. Cheap to clone.
///
/// The DynamoDB table's keys are checked before it is first used. Reads are strongly consistent.
#[derive(Clone)]
pub struct DynamoStore {
    pub(crate) client: Client,
    pub(crate) table_name: String,
    pub(crate) committer: String,
    pub(crate) keys_checked: Arc<OnceCell<()>>,
}

impl DynamoStore {
    /// A store that uses your own client. Give that client a time-out, or a lost reply takes the whole deadline.
    pub fn new(client: Client, table_name: impl Into<String>) -> Self {
        Self { client, table_name: table_name.into(), committer: "tiltyard".into(), keys_checked: Arc::default() }
    }

    /// Sets the `committer` attribute of the items that this store creates. The default is `tiltyard`.
    pub fn with_committer(self, committer: impl Into<String>) -> Self {
        Self { committer: committer.into(), ..self }
    }

    /// The items of `table`, once the DynamoDB table is known to be fit for them.
    pub(crate) async fn partition<'a>(&self, table: &'a TableRef) -> Result<Partition<'a>> {
        let partition = Partition::of(&table.storage)?;
        self.keys_checked.get_or_try_init(|| self.check_keys(partition.env())).await?;
        Ok(partition)
    }

    pub(crate) async fn item(&self, partition: &Partition<'_>, key: Item) -> Result<Option<Item>> {
        let get = self.client.get_item().table_name(&self.table_name).set_key(Some(key)).consistent_read(true);
        Ok(self.send(partition.env(), || get.clone().send()).await?.item)
    }

    /// One page of the items from `first` to `last`. It is empty only if there are none.
    async fn query(&self, partition: &Partition<'_>, span: Span, limit: usize) -> Result<QueryOutput> {
        let query = (self.client.query().table_name(&self.table_name).consistent_read(true))
            .key_condition_expression("#base = :base AND #version BETWEEN :first AND :last")
            .expression_attribute_names("#base", BASE_URI)
            .expression_attribute_names("#version", VERSION)
            .expression_attribute_values(":base", partition.base_uri())
            .expression_attribute_values(":first", number(span.first.min(span.last)))
            .expression_attribute_values(":last", number(span.first.max(span.last)))
            .scan_index_forward(span.first <= span.last)
            .limit(limit.try_into().unwrap_or(i32::MAX));
        Ok(self.send(partition.env(), || query.clone().send()).await?)
    }

    async fn records(&self, partition: &Partition<'_>, items: &[Item]) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        for item in items {
            records.push(partition.record(item)?);
            self.await_siblings(partition, item).await?;
        }
        Ok(records)
    }
}

/// The versions that a query visits, in that order.
struct Span {
    first: u64,
    last: u64,
}

#[async_trait]
impl ManifestStore for DynamoStore {
    async fn get(&self, table: &TableRef, version: u64) -> Result<Option<Record>> {
        let partition = self.partition(table).await?;
        let item = self.item(&partition, partition.key(version)).await?;
        Ok(self.records(&partition, item.as_slice()).await?.pop())
    }

    async fn latest(&self, table: &TableRef) -> Result<Option<Record>> {
        let partition = self.partition(table).await?;
        let page = self.query(&partition, Span { first: HIGHEST_VERSION, last: 1 }, 1).await?;
        Ok(self.records(&partition, page.items()).await?.pop())
    }

    async fn list(&self, table: &TableRef, after: u64, limit: usize) -> Result<Vec<Record>> {
        let partition = self.partition(table).await?;
        if limit == 0 || after >= HIGHEST_VERSION {
            return Ok(Vec::new());
        }
        let page = self.query(&partition, Span { first: after + 1, last: HIGHEST_VERSION }, limit).await?;
        self.records(&partition, page.items()).await
    }

    async fn create(&self, claim: &Claim) -> Result<Reservation> {
        self.reserve(slice::from_ref(claim), &[]).await
    }

    fn max_tables(&self) -> usize {
        MAX_TABLES
    }

    async fn create_all(&self, claims: &[Claim]) -> Result<Reservation> {
        self.reserve(claims, &[]).await
    }

    async fn create_checked(&self, claims: &[Claim], reads: &[ReadClaim]) -> Result<Reservation> {
        self.reserve(claims, reads).await
    }

    async fn finalize(&self, table: &TableRef, staged: &Record, placed: &Record) -> Result<()> {
        let partition = self.partition(table).await?;
        let update = (self.client.update_item().table_name(&self.table_name))
            .set_key(Some(partition.key(staged.version)))
            .condition_expression("#path = :staged")
            .expression_attribute_names("#path", PATH)
            .expression_attribute_names("#size", SIZE)
            .expression_attribute_names("#siblings", SIBLINGS)
            .expression_attribute_values(":staged", AttributeValue::S(staged.path.to_string()))
            .expression_attribute_values(":placed", AttributeValue::S(placed.path.to_string()));
        let update = match placed.size {
            Some(size) => update
                .update_expression("SET #path = :placed, #size = :size REMOVE #siblings")
                .expression_attribute_values(":size", number(size)),
            None => update.update_expression("SET #path = :placed REMOVE #size, #siblings"),
        };
        match self.send(partition.env(), || update.clone().send()).await {
            Ok(_) | Err(Failure::Condition) => Ok(()),
            Err(failure) => Err(failure.into()),
        }
    }

    async fn delete(&self, table: &TableRef, through: u64) -> Result<()> {
        let partition = self.partition(table).await?;
        loop {
            let page = self.query(&partition, Span { first: 0, last: through }, MAX_ACTIONS).await?;
            if page.items().is_empty() {
                return Ok(());
            }
            // A batch write keeps no order, and a record must never outlive the one above it. A transaction is safe.
            let deletions = page.items().iter().map(|item| {
                let key = partition.key(partition.version(item)?);
                let delete = Delete::builder().table_name(&self.table_name).set_key(Some(key));
                // If this is held up, the key may be a later table's by then.
                let delete = match item.get(ID) {
                    Some(id) => delete
                        .condition_expression("attribute_not_exists(base_uri) OR id = :id")
                        .expression_attribute_values(":id", id.clone()),
                    None => delete.condition_expression("attribute_not_exists(id)"),
                };
                Ok(TransactWriteItem::builder().delete(delete.build().map_err(malformed)?).build())
            });
            let write = self.client.transact_write_items().set_transact_items(Some(deletions.collect::<Result<_>>()?));
            match self.send(partition.env(), || write.clone().send()).await {
                Ok(_) => {}
                Err(Failure::Condition) => return Ok(()),
                Err(failure) => return Err(failure.into()),
            }
            // Another look would find the records of a table that was created here just now.
            if page.last_evaluated_key().is_none() {
                return Ok(());
            }
        }
    }
}

/// Leaves the client out, since it holds credentials.
impl fmt::Debug for DynamoStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut store = f.debug_struct("DynamoStore");
        store.field("table_name", &self.table_name).field("committer", &self.committer).finish_non_exhaustive()
    }
}
