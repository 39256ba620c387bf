//! A schema in the JSON form of Lance's catalogs.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};
use tiltyard_format::{Schema, pb};

/// Clients' JSON parsers refuse deeper ones.
const MAX_NESTING: usize = 32;

/// `schema` as Lance's namespaces spell it, or `None` if it nests too deeply. With `field_ids`, each field's metadata
/// has its id.
pub fn json_schema(schema: &Schema, field_ids: bool) -> Option<Value> {
    let mut children: HashMap<i32, Vec<&pb::Field>> = HashMap::new();
    schema.fields.iter().for_each(|field| children.entry(field.parent_id).or_default().push(field));
    let fields = take_fields(&mut children, -1, 0, field_ids)?;
    Some(with_metadata(json!({ "fields": fields }), &schema.metadata))
}

/// Each field is taken once, so ids that repeat or form a circle cost nothing.
fn take_fields(
    children: &mut HashMap<i32, Vec<&pb::Field>>,
    parent: i32,
    depth: usize,
    ids: bool,
) -> Option<Vec<Value>> {
    if depth > MAX_NESTING {
        return None;
    }
    let fields = children.remove(&parent).unwrap_or_default();
    let describe = |field: &pb::Field| {
        let data_type = data_type(&field.logical_type, take_fields(children, field.id, depth + 1, ids)?);
        let mut metadata = field.metadata.clone();
        metadata.extend(ids.then(|| ("lance:field_id".into(), field.id.to_string().into())));
        Some(with_metadata(json!({ "name": field.name, "nullable": field.nullable, "type": data_type }), &metadata))
    };
    fields.into_iter().map(describe).collect()
}

fn with_metadata(mut object: Value, metadata: &BTreeMap<String, Vec<u8>>) -> Value {
    if !metadata.is_empty() {
        object["metadata"] = metadata.iter().map(|(key, value)| (key, String::from_utf8_lossy(value))).collect();
    }
    object
}

/// From a Lance logical type, such as `fixed_size_list:float:8`.
fn data_type(logical: &str, mut fields: Vec<Value>) -> Value {
    let (family, parameters) = logical.split_once(':').unwrap_or((logical, ""));
    let (first, last) = parameters.rsplit_once(':').unwrap_or(("", parameters));
    let can_descend = logical.matches(':').count() <= 2 * MAX_NESTING;
    let mut length = None;
    let name = match family {
        "halffloat" => "float16",
        "float" => "float32",
        "double" => "float64",
        "string" => "utf8",
        "large_string" => "large_utf8",
        "json" => "large_binary",
        "list.struct" => "list",
        "large_list.struct" => "large_list",
        "timestamp" | "duration" if !matches!(parameters, "us" | "us:-") => logical,
        "decimal" => {
            let (bits, precision) = first.split_once(':').unwrap_or_default();
            let digits = precision.parse::<u8>().ok().zip(last.parse::<i8>().ok());
            length = digits.map(|(precision, scale)| i64::from(precision) * 1000 + i64::from(scale));
            if bits == "256" { "decimal256" } else { "decimal128" }
        }
        // The values' type, the keys', and whether it is ordered.
        "dict" if can_descend => return data_type(first.rsplit_once(':').unwrap_or_default().0, fields),
        "fixed_size_binary" | "fixed_size_list" => {
            length = last.parse().ok();
            if fields.is_empty() && !first.is_empty() && can_descend {
                fields.push(json!({ "name": "item", "nullable": true, "type": data_type(first, Vec::new()) }));
            }
            family
        }
        same => same,
    };
    let mut described = json!({ "type": name });
    length.into_iter().for_each(|length: i64| described["length"] = length.into());
    if !fields.is_empty() {
        described["fields"] = fields.into();
    }
    described
}
