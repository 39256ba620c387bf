//! Lets the differential test prove that it tries everything that is accepted. Not part of the API.

use std::collections::BTreeSet;

use arrow::datatypes::{Field, Schema};

use super::bind::Binder;
use super::{assign, functions};

/// Each spelling and each signature of every operator, function and cast, and each type name.
pub fn accepted() -> BTreeSet<String> {
    functions::accepted().collect()
}

/// The part of [`accepted`] that `sql` uses, as a filter or as the new value of `target`. `None` if it is refused.
pub fn used(sql: &str, schema: &Schema, target: Option<&Field>) -> Option<BTreeSet<String>> {
    let mut binder = Binder::new(schema);
    binder.used = Some(BTreeSet::new());
    let expr = match target {
        Some(target) => assign::existing(&mut binder, sql, target),
        None => binder.filter(sql),
    };
    expr.ok().and(binder.used)
}
