//! What an anchor's metadata says: the specs, and the indices that every partition is to have.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tiltyard_commit::partitioned::{
    CURRENT_SPEC, FOREIGN, HASH_PROPERTY, INDEX, NEXT_FIELD_ID, ROWS, SCHEMA_PROPERTY, SPEC, SPEC_PROPERTY,
};
use tiltyard_commit::{Error, Properties, Result, json_schema};
use tiltyard_format::{Manifest, Schema};
use tiltyard_partition::{Spec, Term, Transform};

use super::Formula;
use crate::schema::TableSchema;
use crate::sql::ColumnPath;

#[derive(Clone, Debug, Default)]
pub(crate) struct Layout {
    pub(crate) specs: BTreeMap<u32, Arc<Spec>>,
    current: u32,
    pub(crate) next_field_id: i32,
    /// By name.
    pub(crate) indices: BTreeMap<String, IndexRecipe>,
}

/// What it takes to give a new partition an index.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct IndexRecipe {
    pub(crate) column: String,
    pub(crate) kind: String,
    pub(crate) metric: Option<String>,
    pub(crate) partitions: Option<usize>,
    pub(crate) sub_vectors: Option<usize>,
}

impl Layout {
    pub(crate) fn of(anchor: &Manifest) -> Result<Self> {
        let (metadata, mut layout) = (&anchor.table_metadata, Self::default());
        let corrupt =
            |key: &str| Error::corrupt("the partitioned table's metadata", format_args!("{key} is malformed"));
        for (key, value) in metadata {
            if key.starts_with(SPEC) {
                let mut spec = Spec::from_json(value)?;
                if let Some(hash) = metadata.get(FOREIGN) {
                    distrust(&mut spec, hash == HASH_PROPERTY.1);
                }
                layout.specs.insert(spec.id, Arc::new(spec));
            } else if let Some(name) = key.strip_prefix(INDEX) {
                layout.indices.insert(name.into(), serde_json::from_str(value).map_err(|_| corrupt(key))?);
            }
        }
        let number = |key| metadata.get(key).map_or(Ok(0), |text| text.parse::<u32>()).map_err(|_| corrupt(key));
        layout.current = number(CURRENT_SPEC)?;
        layout.next_field_id = number(NEXT_FIELD_ID)?.try_into().map_err(|_| corrupt(NEXT_FIELD_ID))?;
        layout.specs.contains_key(&layout.current).then_some(layout).ok_or_else(|| corrupt(CURRENT_SPEC))
    }

    /// The spec that new rows follow.
    pub(crate) fn spec(&self) -> Result<&Arc<Spec>> {
        let missing = || Error::invalid_input("there is no such table yet: say what to partition it by, to create it");
        self.specs.get(&self.current).ok_or_else(missing)
    }

    /// One for each field of that.
    pub(crate) fn formulas(&self, schema: &TableSchema) -> Result<Vec<Formula>> {
        let bind = |field| {
            Formula::bind(field, schema)?.ok_or_else(|| {
                Error::invalid_input(format!(
                    "the table is partitioned by {}, so the column behind that cannot be dropped or written anew: \
                     partition it by something else first",
                    field.field_id
                ))
            })
        };
        self.spec()?.fields.iter().map(bind).collect()
    }

    /// What would ask for that spec again.
    pub(crate) fn terms(&self, schema: &TableSchema) -> Result<Vec<Term>> {
        let name =
            |id: &i32| schema.path_of(*id).map_or_else(|| format!("<dropped field {id}>"), |path| path.to_string());
        let fields = self.spec()?.fields.iter();
        Ok(fields
            .map(|field| Term { columns: field.source_ids.iter().map(name).collect(), rule: field.rule.clone() })
            .collect())
    }

    /// What a user's `texts` ask for. A column may be named like a call.
    pub(crate) fn parse(texts: &[String], schema: &TableSchema) -> Result<Vec<Term>> {
        let parse = |text: &String| match schema.has(text) {
            true => Ok(vec![Term { columns: vec![text.clone()], rule: Transform::Identity.into() }]),
            false => Term::parse(text),
        };
        Ok(texts.iter().map(parse).collect::<Result<Vec<_>>>()?.concat())
    }

    /// Adds a spec, unless the current one is as asked.
    pub(crate) fn partition_by(&mut self, terms: &[Term], schema: &TableSchema) -> Result<()> {
        let fields = terms.iter().map(|term| Formula::define(term, schema)).collect::<Result<_>>()?;
        let spec = Spec::after(&self.specs.values().map(Arc::as_ref).collect::<Vec<_>>(), fields)?;
        if self.specs.get(&self.current).is_none_or(|current| current.fields != spec.fields) {
            self.current = spec.id;
            self.specs.insert(spec.id, Arc::new(spec));
        }
        Ok(())
    }

    /// Follows a change of columns. An index goes with its column's id, or else stays with its name.
    pub(crate) fn follow(&mut self, before: &TableSchema, after: &TableSchema) {
        self.indices.retain(|_, recipe| {
            let find = |schema: &TableSchema| ColumnPath::parse(&recipe.column, schema.arrow()).ok();
            let renamed = find(before).and_then(|path| after.path_of(before.field_at(&path)?.id));
            renamed.or_else(|| find(after)).map(|path| recipe.column = path.to_string()).is_some()
        });
    }

    /// What has to change in the metadata of `anchor` for it to say all this, once it has `schema`.
    pub(crate) fn entries(&self, schema: &Schema, anchor: Option<&Manifest>) -> BTreeMap<String, Option<String>> {
        let highest_id = schema.fields.iter().map(|field| field.id).max().unwrap_or(-1);
        let mut properties = Properties::from([(HASH_PROPERTY.0.into(), HASH_PROPERTY.1.into())]);
        properties.extend(json_schema(schema, true).map(|json| (SCHEMA_PROPERTY.into(), json.to_string())));
        properties.extend(self.specs.iter().map(|(id, spec)| (format!("{SPEC_PROPERTY}{id}"), spec.to_json())));

        let old = anchor.into_iter().flat_map(|anchor| anchor.table_metadata.keys());
        let mut entries: BTreeMap<_, _> =
            old.filter(|key| key.starts_with(INDEX)).map(|key| (key.clone(), None)).collect();
        let new = [
            (CURRENT_SPEC.into(), self.current.to_string()),
            (NEXT_FIELD_ID.into(), self.next_field_id.max(highest_id.saturating_add(1)).to_string()),
            (ROWS.into(), json!([properties, {}]).to_string()),
        ];
        let specs = self.specs.iter().map(|(id, spec)| (format!("{SPEC}{id}"), spec.to_json()));
        let indices = self.indices.iter().map(|(name, recipe)| (format!("{INDEX}{name}"), json!(recipe).to_string()));
        entries.extend(new.into_iter().chain(specs).chain(indices).map(|(key, value)| (key, Some(value))));
        entries.retain(|key, value| anchor.and_then(|anchor| anchor.table_metadata.get(key)) != value.as_ref());
        entries
    }
}

/// Another program's SQL may mean something else than ours, and its buckets may hash other bytes.
fn distrust(spec: &mut Spec, has_our_hash: bool) {
    for rule in spec.fields.iter_mut().map(|field| &mut field.rule).filter(|_| !has_our_hash) {
        if matches!(rule.transform, None | Some(Transform::Bucket { .. } | Transform::MultiBucket { .. })) {
            *rule = Transform::Unknown.into();
        }
    }
}
