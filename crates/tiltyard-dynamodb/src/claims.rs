//! The commit point: one conditional write, over one table or many.

use std::collections::BTreeSet;

use aws_sdk_dynamodb::config::retry::RetryConfig;
use aws_sdk_dynamodb::types::{AttributeValue, ConditionCheck, Get, Put, TransactGetItem, TransactWriteItem, Update};
use aws_sdk_dynamodb::{Config, config};
use futures::future::try_join_all;
use tiltyard_commit::{Claim, Error, ReadClaim, Reservation, Result, TableRef};

use crate::DynamoStore;
use crate::item::{Item, Partition, has_id_of};
use crate::request::{Failure, malformed};

/// The most actions that DynamoDB takes in one transaction. Its limit of 4 MB is out of reach with S3's 1 KB keys.
pub(crate) const MAX_ACTIONS: usize = 100;
/// Each table takes a put, and a mark on the item before it or a new guard.
pub(crate) const MAX_TABLES: usize = MAX_ACTIONS / 2;
/// A read is cancelled by a write to any of its items, so several small ones get through sooner than a large one.
const SIBLINGS_PER_READ: usize = 10;

const IS_ABSENT: &str = "attribute_not_exists(base_uri)";
/// The mark outlasts the item that followed, so a claim that comes late cannot take that item's place once it is deleted.
const IS_LAST: &str = "attribute_exists(base_uri) AND attribute_not_exists(followed)";

impl DynamoStore {
    pub(crate) async fn reserve(&self, claims: &[Claim], reads: &[ReadClaim]) -> Result<Reservation> {
        check_limits(claims.iter().map(|claim| &claim.table).chain(reads.iter().map(|read| &read.table)).collect())?;
        let Some(first) = claims.first() else { return Ok(Reservation::Reserved) };
        let partition = self.partition(&first.table).await?;
        let is_lone = claims.len() + reads.len() == 1;
        let written =
            claims.iter().map(|claim| self.follow(&claim.table, claim.follows, Some(claim.record.version), is_lone));
        let read = reads.iter().map(|read| self.follow(&read.table, read.follows, None, is_lone));
        let actions = [self.puts(claims)?, self.checks(reads)?, try_join_all(written.chain(read)).await?].concat();
        let write = self.client.transact_write_items().set_transact_items(Some(actions));
        let request = || write.clone().customize().config_override(no_retries()).send();
        match self.send_at_most_once(partition.env(), request).await {
            Ok(_) => Ok(Reservation::Reserved),
            Err(Failure::Condition) => Ok(Reservation::Taken),
            Err(failure) => Err(failure.into()),
        }
    }

    fn puts(&self, claims: &[Claim]) -> Result<Vec<TransactWriteItem>> {
        let partitions = claims.iter().map(|claim| Partition::of(&claim.table.storage)).collect::<Result<Vec<_>>>()?;
        let keys: Vec<Item> = claims.iter().zip(&partitions).map(|(claim, of)| of.key(claim.record.version)).collect();
        let mut actions = Vec::new();
        for ((claim, partition), key) in claims.iter().zip(&partitions).zip(&keys) {
            let siblings = keys.iter().filter(|other| *other != key).cloned().collect();
            let put = Put::builder().table_name(&self.table_name).condition_expression(IS_ABSENT);
            let put = put.set_item(Some(partition.item(&claim.record, &self.committer, siblings))).build();
            actions.push(TransactWriteItem::builder().put(put.map_err(malformed)?).build());
        }
        Ok(actions)
    }

    /// That the next version of each table has no item.
    fn checks(&self, reads: &[ReadClaim]) -> Result<Vec<TransactWriteItem>> {
        let checks = reads.iter().map(|read| {
            let next = Partition::of(&read.table.storage)?.key(read.version.saturating_add(1));
            let check = ConditionCheck::builder().table_name(&self.table_name).set_key(Some(next));
            let check = check.condition_expression(IS_ABSENT).build().map_err(malformed)?;
            Ok(TransactWriteItem::builder().condition_check(check).build())
        });
        checks.collect()
    }

    /// The action that fails a transaction unless `follows` is the last item of `table`. `next` is the version that the
    /// transaction writes there, unless it has only read the table.
    async fn follow(
        &self,
        table: &TableRef,
        follows: Option<u64>,
        next: Option<u64>,
        is_lone: bool,
    ) -> Result<TransactWriteItem> {
        let Some(version) = follows else { return self.while_vacant(table, next).await };
        let partition = Partition::of(&table.storage)?;
        let key = partition.key(version);
        // A lone claim that lands on a later table is void, or taken back. One of several cannot be.
        let (condition, values) = if is_lone {
            (IS_LAST.to_owned(), None)
        } else {
            let (is_same, values) = has_id_of(&self.item(&partition, key.clone()).await?.unwrap_or_default());
            (format!("{IS_LAST} AND {is_same}"), values)
        };
        let action = if next.is_some() {
            let mark = (Update::builder().table_name(&self.table_name).set_key(Some(key)))
                .condition_expression(condition)
                .update_expression("SET followed = :yes")
                .set_expression_attribute_values(values)
                .expression_attribute_values(":yes", AttributeValue::Bool(true));
            TransactWriteItem::builder().update(mark.build().map_err(malformed)?)
        } else {
            let check = ConditionCheck::builder().table_name(&self.table_name).set_key(Some(key));
            let check = check.condition_expression(condition).set_expression_attribute_values(values);
            TransactWriteItem::builder().condition_check(check.build().map_err(malformed)?)
        };
        Ok(action.build())
    }

    /// Returns once the transaction that wrote `item` shows in all of its items.
    ///
    /// DynamoDB applies a transaction item by item, and even a consistent read can come in between. A transactional
    /// read cannot: it is cancelled while a transaction is under way on any of its items.
    pub(crate) async fn await_siblings(&self, partition: &Partition<'_>, item: &Item) -> Result<()> {
        let siblings = partition.siblings(item)?;
        let reads = siblings.chunks(SIBLINGS_PER_READ).map(|keys| async move {
            let gets = keys.iter().map(|key| {
                let get = Get::builder().table_name(&self.table_name).set_key(Some(key.clone())).build();
                Ok(TransactGetItem::builder().get(get.map_err(malformed)?).build())
            });
            let read = self.client.transact_get_items().set_transact_items(Some(gets.collect::<Result<_>>()?));
            self.send(partition.env(), || read.clone().send()).await.map(drop).map_err(Error::from)
        });
        try_join_all(reads).await.map(drop)
    }
}

/// A retry inside the SDK would hide that an earlier copy of the request may have succeeded, or may yet.
fn no_retries() -> config::Builder {
    Config::builder().retry_config(RetryConfig::disabled())
}

fn check_limits(tables: Vec<&TableRef>) -> Result<()> {
    if tables.len() > MAX_TABLES {
        return Err(Error::invalid_input(format!(
            "one DynamoDB transaction can cover {MAX_TABLES} tables, not {}",
            tables.len()
        )));
    }
    let mut seen = BTreeSet::new();
    match tables.iter().map(|table| table.storage.root()).find(|key| !seen.insert(*key)) {
        Some(key) => Err(Error::invalid_input(format!("two tables in one DynamoDB transaction have the key {key}"))),
        None => Ok(()),
    }
}
