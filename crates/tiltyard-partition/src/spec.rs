//! Partition specs, in the JSON form of the specification.

use arrow::datatypes::{DataType, TimeUnit};
use serde::{Deserialize, Serialize};
use tiltyard_commit::{Error, Result};

use crate::Transform;

/// Each is a level of namespaces, and a folder's name has room for no more.
const MAX_FIELDS: usize = 13;

/// One way to partition a table's rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    /// Its number among the table's specs, from 1.
    pub id: u32,
    /// A partition has the rows that agree in all of these.
    pub fields: Vec<Field>,
}

/// One value that is worked out from each row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    /// The same in every spec that has these sources and this rule.
    pub field_id: String,
    /// The ids of the columns that it reads.
    pub source_ids: Vec<i32>,
    /// What it makes of them.
    #[serde(flatten)]
    pub rule: Rule,
    result_type: JsonType,
}

/// A transform or an expression. A spec has exactly one of them for each field.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    /// One of those that the specification names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transform: Option<Transform>,
    /// SQL over `col0`, `col1` and so on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expression: Option<String>,
}

impl From<Transform> for Rule {
    fn from(transform: Transform) -> Self {
        Self { transform: Some(transform), expression: None }
    }
}

impl Field {
    /// A field that is yet to get its id from [`Spec::after`]. That will start with `columns`.
    pub fn new(columns: &str, source_ids: Vec<i32>, rule: Rule, result: &DataType) -> Result<Self> {
        let result_type = JsonType::of(result).ok_or_else(|| {
            Error::invalid_input(format!(
                "cannot partition by {columns}, which gives {result}: a partition's value is text, bytes, a boolean, \
                 an integer, a decimal, a date or a timestamp"
            ))
        })?;
        let suffix = rule.transform.map_or("_sql".into(), |transform| match transform {
            Transform::Identity => String::new(),
            other => format!("_{}", other.name()),
        });
        let stem = columns.to_lowercase().replace(|character: char| !character.is_ascii_alphanumeric(), "_");
        Ok(Self { field_id: stem + &suffix, source_ids, rule, result_type })
    }

    /// The type of its values, unless that is one which Tiltyard does not partition by.
    pub fn data_type(&self) -> Option<DataType> {
        self.result_type.to_arrow()
    }

    fn is_same_as(&self, other: &Self) -> bool {
        (&self.source_ids, &self.rule) == (&other.source_ids, &other.rule)
    }
}

impl Spec {
    /// A new spec of `fields`, for a table that has had the `earlier` ones. Repeated fields count once.
    pub fn after(earlier: &[&Self], fields: Vec<Field>) -> Result<Self> {
        let id = earlier.iter().map(|spec| spec.id).max().unwrap_or(0).saturating_add(1);
        let mut spec = Self { id, fields: Vec::new() };
        for mut field in fields {
            let taken = Vec::from_iter(earlier.iter().flat_map(|spec| &spec.fields).chain(&spec.fields));
            field.field_id = match taken.iter().find(|other| other.is_same_as(&field)) {
                Some(same) => same.field_id.clone(),
                None => {
                    let numbered = (2..).map(|number| format!("{}_{number}", field.field_id));
                    let mut ids = std::iter::once(field.field_id.clone()).chain(numbered);
                    ids.find(|id| taken.iter().all(|other| other.field_id != *id)).unwrap_or_default()
                }
            };
            if !spec.fields.contains(&field) {
                spec.fields.push(field);
            }
            if spec.fields.len() > MAX_FIELDS {
                return Err(Error::invalid_input(format!(
                    "a table is partitioned by up to {MAX_FIELDS} fields, of which day() takes three"
                )));
            }
        }
        if spec.fields.is_empty() {
            return Err(Error::invalid_input("name at least one column to partition by"));
        }
        Ok(spec)
    }

    /// The reverse of [`Self::to_json`].
    pub fn from_json(json: &str) -> Result<Self> {
        serde_json::from_str(json).map_err(|cause| Error::corrupt("a partition spec", cause))
    }

    /// As the specification has it.
    pub fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct JsonType {
    #[serde(rename = "type")]
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    length: Option<i32>,
}

const SIMPLE_TYPES: [(&str, DataType); 16] = [
    ("bool", DataType::Boolean),
    ("int8", DataType::Int8),
    ("int16", DataType::Int16),
    ("int32", DataType::Int32),
    ("int64", DataType::Int64),
    ("uint8", DataType::UInt8),
    ("uint16", DataType::UInt16),
    ("uint32", DataType::UInt32),
    ("uint64", DataType::UInt64),
    ("utf8", DataType::Utf8),
    ("large_utf8", DataType::LargeUtf8),
    ("binary", DataType::Binary),
    ("large_binary", DataType::LargeBinary),
    ("date32", DataType::Date32),
    ("date64", DataType::Date64),
    ("timestamp", DataType::Timestamp(TimeUnit::Microsecond, None)),
];

const UNITS: [(&str, TimeUnit); 4] = [
    ("s", TimeUnit::Second),
    ("ms", TimeUnit::Millisecond),
    ("us", TimeUnit::Microsecond),
    ("ns", TimeUnit::Nanosecond),
];

impl JsonType {
    fn of(data_type: &DataType) -> Option<Self> {
        let (name, length) = match (SIMPLE_TYPES.iter().find(|(_, simple)| simple == data_type), data_type) {
            (Some((name, _)), _) => ((*name).into(), None),
            (_, DataType::Timestamp(unit, zone)) => {
                let (unit, _) = UNITS.iter().find(|(_, known)| known == unit)?;
                (format!("timestamp:{unit}:{}", zone.as_deref().unwrap_or("-")), None)
            }
            (_, DataType::Decimal128(precision, scale @ 0..)) => {
                ("decimal128".into(), Some(i32::from(*precision) * 1000 + i32::from(*scale)))
            }
            (_, DataType::FixedSizeBinary(width @ 1..)) => ("fixed_size_binary".into(), Some(*width)),
            _ => return None,
        };
        Some(Self { name, length })
    }

    fn to_arrow(&self) -> Option<DataType> {
        Some(match (self.name.splitn(3, ':').collect::<Vec<_>>().as_slice(), self.length) {
            (["timestamp", unit, zone], _) => {
                let (_, unit) = UNITS.iter().find(|(name, _)| name == unit)?;
                DataType::Timestamp(*unit, (*zone != "-").then(|| (*zone).into()))
            }
            (["decimal128"], Some(length @ 1000..39_000)) if length % 1000 <= length / 1000 => {
                DataType::Decimal128((length / 1000) as u8, (length % 1000) as i8)
            }
            (["fixed_size_binary"], Some(width @ 1..=0xffff)) => DataType::FixedSizeBinary(width),
            _ => SIMPLE_TYPES.iter().find(|(name, _)| *name == self.name)?.1.clone(),
        })
    }
}
