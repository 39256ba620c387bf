//! The condition that a table has no items, which DynamoDB cannot state.
//!
//! The store replaces a table's guard whenever it writes the table's first item. So it has written none since the table
//! was seen to have none, for as long as the guard is the one that was read before. A drop leaves the guard, which would
//! otherwise be absent again for a request from before it.

use aws_sdk_dynamodb::types::{ConditionCheck, Put, TransactWriteItem};
use tiltyard_commit::{ManifestStore, Result, TableRef};

use crate::DynamoStore;
use crate::item::has_id_of;
use crate::request::{Failure, malformed};

impl DynamoStore {
    /// The action that fails a transaction if `table` has an item. `first` is the version that the transaction writes
    /// there, unless it has only read the table.
    pub(crate) async fn while_vacant(&self, table: &TableRef, first: Option<u64>) -> Result<TransactWriteItem> {
        let partition = self.partition(table).await?;
        let guard = self.item(&partition, partition.guard_key()).await?.unwrap_or_default();
        self.await_siblings(&partition, &guard).await?;
        let (condition, values) = has_id_of(&guard);
        if self.latest(table).await?.is_some() {
            // This fails the transaction, and any earlier copy of it too.
            let put = self.client.put_item().table_name(&self.table_name).set_item(Some(partition.guard(None)));
            let put = put.condition_expression(condition).set_expression_attribute_values(values.clone());
            match self.send(partition.env(), || put.clone().send()).await {
                Ok(_) | Err(Failure::Condition) => {}
                Err(failure) => return Err(failure.into()),
            }
        }

        let action = if first.is_some() {
            let put = Put::builder().table_name(&self.table_name).set_item(Some(partition.guard(first)));
            let put = put.condition_expression(condition).set_expression_attribute_values(values);
            TransactWriteItem::builder().put(put.build().map_err(malformed)?)
        } else {
            let check = ConditionCheck::builder().table_name(&self.table_name).set_key(Some(partition.guard_key()));
            let check = check.condition_expression(condition).set_expression_attribute_values(values);
            TransactWriteItem::builder().condition_check(check.build().map_err(malformed)?)
        };
        Ok(action.build())
    }
}
