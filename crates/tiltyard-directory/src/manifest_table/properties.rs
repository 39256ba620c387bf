//! What the catalog says of a partitioned table: the properties of its namespace, and the namespaces of its partitions.
//!
//! The tables carry all that in their own metadata, and it is copied here by the commit that decides their versions.

use tiltyard_commit::partitioned::{self, DATASET, HASH_PROPERTY, SCHEMA_PROPERTY, SPEC_PROPERTY};
use tiltyard_commit::{Name, Properties, Result, Snapshot};

use super::request::Located;
use crate::names::Names;
use crate::rows::{NAMESPACE, Row};

/// Among the root's properties: the location of its anchor, which is so found without reading any row.
pub(crate) const ANCHOR_PROPERTY: &str = "tiltyard.anchor";

/// The ids and the JSON of the specs among the root's properties.
pub(crate) fn specs_in(head: Option<&Snapshot>) -> impl Iterator<Item = (u32, &String)> {
    let properties = head.into_iter().flat_map(|head| &head.manifest().table_metadata);
    properties.filter_map(|(key, json)| Some((key.strip_prefix(SPEC_PROPERTY)?.parse().ok()?, json)))
}

/// Whether this property of the root goes with its anchor.
pub(super) fn is_of_anchor(key: &str) -> bool {
    [SCHEMA_PROPERTY, ANCHOR_PROPERTY, HASH_PROPERTY.0].contains(&key) || key.starts_with(SPEC_PROPERTY)
}

impl Located {
    /// The namespaces that the table describes, outermost first, and its own properties.
    pub(super) fn described(&self) -> Result<(Vec<(Name, &Properties)>, Properties)> {
        let name = self.claim.table.name.as_ref();
        let is_part = |name: &&Name| partitioned::table_of(name).is_some() || name.parts().ends_with(&[DATASET.into()]);
        let (Some(name), Some((own, above))) = (name.filter(is_part), self.claim.note.rows.split_last()) else {
            return Ok(Default::default());
        };
        let depths = (0..name.parts().len()).rev();
        let namespaces = depths.zip(above.iter().rev()).map(|(depth, of)| Ok((Name::new(&name.parts()[..depth])?, of)));
        let mut namespaces = namespaces.collect::<Result<Vec<_>>>()?;
        namespaces.reverse();
        Ok((namespaces, own.clone()))
    }

    /// The partitioned table and its properties, if this is an anchor.
    fn partitioned(&self) -> Option<(Name, &Properties)> {
        partitioned::table_of(self.claim.table.name.as_ref()?).zip(self.claim.note.rows.first())
    }

    /// The row that its namespace is to have, if that is not the one in `names`.
    pub(super) fn new_namespace_row(&self, names: &Names) -> Option<Row> {
        let (table, wanted) = self.partitioned()?;
        let row = names.namespace(&table).ok()??;
        let mut properties = row.properties().unwrap_or_default();
        let is_outdated = wanted.iter().any(|(key, value)| properties.get(key) != Some(value));
        properties.extend(wanted.clone());
        is_outdated.then(|| Row::new(row.id.clone(), NAMESPACE, None, &properties))
    }

    /// The properties that the root is to have, and does not in `head`.
    pub(crate) fn new_root_properties(&self, head: Option<&Snapshot>) -> Properties {
        let Some((_, wanted)) = self.partitioned().filter(|(table, _)| *table == Name::ROOT) else {
            return Properties::new();
        };
        let mut wanted = wanted.clone();
        wanted.insert(ANCHOR_PROPERTY.into(), self.location.clone());
        let is_new =
            |key: &str, value: &String| head.and_then(|head| head.manifest().table_metadata.get(key)) != Some(value);
        wanted.retain(|key, value| is_of_anchor(key) && is_new(key, value));
        wanted
    }
}
