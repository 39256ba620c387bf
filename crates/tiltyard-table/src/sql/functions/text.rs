//! Text and bytes. Positions and lengths count characters, from 1.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;
use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use uuid::Uuid;

use super::{Entry, MANY, generic, overloads};
use crate::sql::bind::Binder;
use crate::sql::convert::{Mode, convert};
use crate::sql::expr::{Expr, Node};
use crate::sql::values::Kind;
use crate::sql::values::carriers::{Rows, Text, position};
use crate::sql::{Outcome, failed};

/// The longest text that a function makes, in bytes.
const MAX_LENGTH: usize = 256 << 20;
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub(super) const ENTRIES: &[Entry] = &[
    strict!("length" | "char_length" | "character_length"(s: Text) -> Int = s.chars().count() as i64),
    strict!("length" | "octet_length"(b: Bytes) -> Int = b.len() as i64),
    strict!("bit_length"(b: Bytes) -> Int = b.len() as i64 * 8),
    generic(&["lower"], 1..=1, |binder, text| {
        recase(binder, text, "lower", <[u8]>::to_ascii_lowercase, str::to_lowercase)
    }),
    generic(&["upper"], 1..=1, |binder, text| {
        recase(binder, text, "upper", <[u8]>::to_ascii_uppercase, str::to_uppercase)
    }),
    strict!("initcap"(s: Text) -> Text = initcap(s)),
    strict!("btrim"(s: Text) -> Text = s.trim_matches(' ')),
    strict!("ltrim"(s: Text) -> Text = s.trim_start_matches(' ')),
    strict!("rtrim"(s: Text) -> Text = s.trim_end_matches(' ')),
    strict!("btrim"(s: Text, set: Text) -> Text = s.trim_matches(|ch| set.contains(ch))),
    strict!("ltrim"(s: Text, set: Text) -> Text = s.trim_start_matches(|ch| set.contains(ch))),
    strict!("rtrim"(s: Text, set: Text) -> Text = s.trim_end_matches(|ch| set.contains(ch))),
    strict!("substring" | "substr"(s: Text, start: Int) -> Text = split_after(s, start.saturating_sub(1)).1),
    strict!("substring" | "substr"(s: Text, start: Int, count: Int) -> Text = substring(s, start, count)?),
    strict!("left"(s: Text, n: Int) -> Text = left(s, n)),
    strict!("right"(s: Text, n: Int) -> Text = right(s, n)),
    strict!("lpad"(s: Text, n: Int) -> Text = padding(s, n, " ")? + split_after(s, n).0),
    strict!("lpad"(s: Text, n: Int, fill: Text) -> Text = padding(s, n, fill)? + split_after(s, n).0),
    strict!("rpad"(s: Text, n: Int) -> Text = [split_after(s, n).0, &padding(s, n, " ")?].concat()),
    strict!("rpad"(s: Text, n: Int, fill: Text) -> Text = [split_after(s, n).0, &padding(s, n, fill)?].concat()),
    strict!("repeat"(s: Text, n: Int) -> Text = s.repeat(bounded(count(n), s.len())?)),
    strict!("replace"(s: Text, from: Text, to: Text) -> Text = replace(s, from, to)?),
    strict!("translate"(s: Text, from: Text, to: Text) -> Text = translate(s, from, to)),
    strict!("reverse"(s: Text) -> Text = s.chars().rev().collect::<String>()),
    strict!("split_part"(s: Text, separator: Text, n: Int) -> Text = split_part(s, separator, n)?),
    strict!("strpos" | "instr"(s: Text, part: Text) -> Int = s.find(part).map_or(0, |at| length(&s[..at]) + 1)),
    strict!("ascii"(s: Text) -> Int = s.chars().next().map_or(0, u32::from).into()),
    strict!("chr"(n: Int) -> Text = character(n)?.to_string()),
    strict!("to_hex"(n: Int) -> Text = format!("{n:x}")),
    strict!("encode"(b: Bytes, format: Text) -> Text = encode(b, format)?),
    strict!("decode"(s: Text, format: Text) -> Bytes = decode(s, format)?),
    generic(&["||"], 2..=2, join),
    strict!("||"(a: Text, b: Text) -> Text = bounded(a.len() + b.len(), 1).map(|_| [a, b].concat())?),
    strict!("||"(a: Bytes, b: Bytes) -> Bytes = bounded(a.len() + b.len(), 1).map(|_| [a, b].concat())?),
    generic(&["concat"], 1..=MANY, |binder, parts| concat(binder, [Expr::text("")].into_iter().chain(parts).collect())),
    generic(&["concat_ws"], 2..=MANY, concat),
    generic(&["uuid"], 0..=0, |_, _| Expr::new(Node::Random(uuids), DataType::Utf8)),
];

/// `expr`, if it is text or NULL.
pub(super) fn text_argument(binder: &mut Binder, expr: Expr, name: &str) -> Outcome<Expr> {
    match expr.kind() {
        Kind::Text | Kind::Null => convert(binder, expr, &DataType::Utf8, Mode::Exact),
        _ => Err(format!("`{name}` takes text, and not {}", expr.describe())),
    }
}

/// `count`, if so many pieces of `bytes` each are within the limit.
pub(super) fn bounded(count: usize, bytes: usize) -> Outcome<usize> {
    if count.saturating_mul(bytes) <= MAX_LENGTH {
        Ok(count)
    } else {
        Err(format!("text would pass {MAX_LENGTH} bytes"))
    }
}

fn recase(
    binder: &mut Binder,
    mut text: Vec<Expr>,
    name: &str,
    ascii: fn(&[u8]) -> Vec<u8>,
    unicode: fn(&str) -> String,
) -> Outcome<Expr> {
    Expr::call(vec![text_argument(binder, text.remove(0), name)?], DataType::Utf8, move |text| {
        let given = text[0].as_string::<i32>();
        let bytes = &given.values()[given.offsets()[0] as usize..given.offsets()[given.len()] as usize];
        if bytes.is_ascii() {
            let offsets = OffsetBuffer::from_lengths(given.offsets().lengths());
            let recased = StringArray::try_new(offsets, ascii(bytes).into(), given.nulls().cloned());
            return Ok(Arc::new(recased.map_err(failed)?));
        }
        Text::collect(&Rows::complete(text), |row| Ok(Some(unicode(given.value(row)))))
    })
}

/// Text is joined to the text of anything else.
fn join(binder: &mut Binder, sides: Vec<Expr>) -> Outcome<Expr> {
    let has = |kind| sides.iter().any(|side| side.kind() == kind);
    if has(Kind::List) {
        let name = match [&sides[0], &sides[1]].map(|side| matches!(side.kind(), Kind::List | Kind::Null)) {
            [true, true] => "array_concat",
            [true, false] => "array_append",
            _ => "array_prepend",
        };
        return binder.call(name, sides);
    }
    let sides = if has(Kind::Text) && !has(Kind::Bytes) { texts(binder, sides)? } else { sides };
    overloads::call(binder, "||", sides)
}

fn texts(binder: &mut Binder, parts: Vec<Expr>) -> Outcome<Vec<Expr>> {
    parts.into_iter().map(|part| convert(binder, part, &DataType::Utf8, Mode::Cast)).collect()
}

/// Joins the parts that are not NULL with the first.
fn concat(binder: &mut Binder, parts: Vec<Expr>) -> Outcome<Expr> {
    Expr::call(texts(binder, parts)?, DataType::Utf8, |parts| {
        let separator = Text::reader(&parts[0]);
        let columns: Vec<_> = parts[1..].iter().map(|part| (part.as_string::<i32>(), position(part))).collect();
        Text::collect(&Rows::all(parts).having(&parts[0]), |row| {
            let present =
                columns.iter().filter(|(part, at)| part.is_valid(at(row))).map(|(part, at)| part.value(at(row)));
            joined(present.collect(), separator(row)).map(Some)
        })
    })
}

pub(super) fn joined(parts: Vec<&str>, separator: &str) -> Outcome<String> {
    bounded(parts.iter().map(|part| part.len() + separator.len()).sum(), 1).map(|_| parts.join(separator))
}

fn length(text: &str) -> i64 {
    text.chars().count() as i64
}

fn count(number: i64) -> usize {
    usize::try_from(number.max(0)).unwrap_or(usize::MAX)
}

fn split_after(text: &str, characters: i64) -> (&str, &str) {
    text.split_at(text.char_indices().nth(count(characters)).map_or(text.len(), |(at, _)| at))
}

/// A count below zero says how many to leave out.
fn left(text: &str, characters: i64) -> &str {
    split_after(text, if characters < 0 { length(text) + characters } else { characters }).0
}

fn right(text: &str, characters: i64) -> &str {
    split_after(text, if characters < 0 { characters.saturating_neg() } else { length(text) - characters }).1
}

fn substring(text: &str, start: i64, characters: i64) -> Outcome<&str> {
    if characters < 0 {
        return Err(format!("a substring cannot have the length {characters}"));
    }
    let skipped = start.saturating_sub(1);
    Ok(split_after(split_after(text, skipped.saturating_add(characters)).0, skipped).1)
}

fn padding(text: &str, width: i64, fill: &str) -> Outcome<String> {
    let missing = bounded(count(width.saturating_sub(length(text))), char::MAX.len_utf8())?;
    Ok(fill.chars().cycle().take(missing).collect())
}

fn replace<'a>(text: &'a str, from: &str, to: &str) -> Outcome<Cow<'a, str>> {
    if from.is_empty() {
        return Ok(text.into());
    }
    bounded(text.matches(from).count(), to.len()).map(|_| text.replace(from, to).into())
}

fn translate(text: &str, from: &str, to: &str) -> String {
    let swap = |ch| from.chars().position(|listed| listed == ch).map_or(Some(ch), |at| to.chars().nth(at));
    text.chars().filter_map(swap).collect()
}

fn split_part<'a>(text: &'a str, separator: &str, number: i64) -> Outcome<&'a str> {
    let parts = if separator.is_empty() { vec![text] } else { text.split(separator).collect() };
    let position = match number {
        0 => return Err("split_part counts from 1".to_owned()),
        1.. => number - 1,
        _ => number + parts.len() as i64,
    };
    Ok(usize::try_from(position).ok().and_then(|position| parts.get(position)).copied().unwrap_or_default())
}

/// Letters keep their number, so `ß` stays as it is.
fn initcap(text: &str) -> String {
    let mut in_word = false;
    let recase = |ch: char| match std::mem::replace(&mut in_word, ch.is_alphanumeric()) {
        true => ch.to_lowercase().next().unwrap_or(ch),
        false => ch.to_uppercase().next().filter(|_| ch.to_uppercase().len() == 1).unwrap_or(ch),
    };
    text.chars().map(recase).collect()
}

fn character(code: i64) -> Outcome<char> {
    let found = u32::try_from(code).ok().filter(|code| *code != 0).and_then(char::from_u32);
    found.ok_or_else(|| format!("{code} is not the code of a character"))
}

fn encode(bytes: &[u8], format: &str) -> Outcome<String> {
    match format {
        "hex" => bounded(bytes.len(), 2).map(|_| hex::encode(bytes)),
        "base64" => bounded(bytes.len().div_ceil(3), 4).map(|_| BASE64.encode(bytes)),
        _ => Err(unknown_encoding(format)),
    }
}

fn decode(text: &str, format: &str) -> Outcome<Vec<u8>> {
    let bytes = match format {
        "hex" => hex::decode(text).ok(),
        "base64" => BASE64.decode(text).ok(),
        _ => return Err(unknown_encoding(format)),
    };
    bytes.ok_or_else(|| format!("'{text}' is not {format}"))
}

fn unknown_encoding(format: &str) -> String {
    format!("the encoding '{format}' is not supported; use 'hex' or 'base64'")
}

fn uuids(count: usize) -> ArrayRef {
    Arc::new(StringArray::from_iter_values((0..count).map(|_| Uuid::new_v4().to_string())))
}
