//! Lance's functions on JSON text. A path is JSONPath, and a key is one member's name or an array's index.

use lance_arrow::json::{encode_json, json_path_exists, parse_json_path, select_json_path, select_json_path_values};
use lance_jsonb::{OwnedJsonb, RawJsonb};

use super::Entry;
use crate::codec::screen::check_json_depth;
use crate::sql::{Outcome, excerpt, failed};

/// A chain of operators is parsed by recursion too.
const MAX_PATH_BYTES: usize = 1000;

pub(super) const ENTRIES: &[Entry] = &[
    strict!("json_extract"(json: Text, path: Text) -> Text = or_null!(select(json, path)?).to_string()),
    strict!("json_exists"(json: Text, path: Text) -> Bool = exists(json, path)?),
    strict!("json_get"(json: Text, key: Text) -> Text = or_null!(member(json, key)?).to_string()),
    strict!("json_get_string"(json: Text, key: Text) -> Text = or_null!(scalar(json, key, |it| it.to_str().ok())?)),
    strict!("json_get_int"(json: Text, key: Text) -> Int = or_null!(scalar(json, key, |it| it.to_i64().ok())?)),
    strict!("json_get_float"(json: Text, key: Text) -> Double = or_null!(scalar(json, key, |it| it.to_f64().ok())?)),
    strict!("json_get_bool"(json: Text, key: Text) -> Bool = or_null!(scalar(json, key, boolean)?)),
    strict!("json_array_length"(json: Text, path: Text) -> Int = or_null!(arrays(json, path)?.into_iter().next().flatten()).len() as i64),
    strict!("json_array_contains"(json: Text, path: Text, item: Text) -> Bool = contains(json, path, item)?),
    strict!("json_array_contains"(json: Text, path: Text, item: Int) -> Bool = contains(json, path, &item.to_string())?),
    strict!("json_array_contains"(json: Text, path: Text, item: Bool) -> Bool = contains(json, path, &item.to_string())?),
    strict!("json_array_contains"(json: Text, path: Text, x: Double) -> Bool = contains(json, path, &format!("{x:?}"))?),
];

fn parse(json: &str) -> Outcome<Vec<u8>> {
    check_json_depth(json)?;
    encode_json(json).map_err(|cause| format!("'{}' is not JSON: {cause}", excerpt(json, 40)))
}

fn bounded(path: &str) -> Outcome<&str> {
    if path.len() > MAX_PATH_BYTES {
        return Err(format!("a JSON path has at most {MAX_PATH_BYTES} bytes"));
    }
    check_json_depth(path).map(|()| path)
}

fn select(json: &str, path: &str) -> Outcome<Option<OwnedJsonb>> {
    select_json_path(&parse(json)?, &parse_json_path(bounded(path)?).map_err(failed)?).map_err(failed)
}

fn exists(json: &str, path: &str) -> Outcome<bool> {
    json_path_exists(&parse(json)?, &parse_json_path(bounded(path)?).map_err(failed)?).map_err(failed)
}

fn member(json: &str, key: &str) -> Outcome<Option<OwnedJsonb>> {
    let encoded = parse(json)?;
    let document = RawJsonb::new(&encoded);
    match key.parse().ok().filter(|_| document.is_array().unwrap_or(false)) {
        Some(index) => document.get_by_index(index).map_err(failed),
        None => document.get_by_name(key, false).map_err(failed),
    }
}

fn scalar<T>(json: &str, key: &str, convert: impl Fn(RawJsonb<'_>) -> Option<T>) -> Outcome<Option<T>> {
    Ok(member(json, key)?.and_then(|value| convert(value.as_raw())))
}

fn boolean(value: RawJsonb<'_>) -> Option<bool> {
    if value.is_number().ok()? { Some(value.to_f64().ok()? != 0.0) } else { value.to_bool().ok() }
}

/// For each value that the path leads to, its items if it is an array.
fn arrays(json: &str, path: &str) -> Outcome<Vec<Option<Vec<OwnedJsonb>>>> {
    let values =
        select_json_path_values(&parse(json)?, &parse_json_path(bounded(path)?).map_err(failed)?).map_err(failed)?;
    let each = parse_json_path("$[*]").map_err(failed)?;
    let items = |array: &OwnedJsonb| select_json_path_values(array.as_ref(), &each).map_err(failed);
    values.iter().map(|value| value.as_raw().is_array().unwrap_or(false).then(|| items(value)).transpose()).collect()
}

/// As in Lance, an item counts if it is spelled like `wanted`, with or without quotes.
fn contains(json: &str, path: &str, wanted: &str) -> Outcome<bool> {
    let is_wanted = |item: &OwnedJsonb| item.as_raw().to_str().unwrap_or_else(|_| item.to_string()) == wanted;
    Ok(arrays(json, path)?.iter().flatten().flatten().any(is_wanted))
}
