//! Single values in text: what they are, what a column of them is, and their Arrow form.

mod convert;
mod dress;
mod evidence;
mod moment;
mod number;

use std::borrow::Cow;

pub(crate) use convert::{Column, Spelling};
pub(crate) use evidence::{Evidence, Habits};

use crate::options::DecimalMark;

/// One value that is not null.
#[derive(Debug, Clone)]
pub(crate) struct Cell<'a> {
    pub(crate) text: Cow<'a, str>,
    pub(crate) syntax: Syntax,
}

/// What the file's syntax says about a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Syntax {
    /// A CSV field, which may be anything.
    Field,
    /// A JSON string, which is never inferred to be a number.
    String,
    /// A JSON number or boolean, which has one spelling everywhere.
    Literal,
}

/// Whether the text stands for "no value" among numbers, dates or booleans. Among text it is text.
fn means_missing(text: &str) -> bool {
    text.len() <= 4
        && ["", "na", "n/a", "#n/a", "null", "none", "nat"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// Whether the text is a number or a date, and so is unlikely to be a column's name.
pub(crate) fn looks_like_data(text: &str) -> bool {
    readings(text).iter().any(Option::is_some) || moment::Moment::parse(text).is_some()
}

/// The text as a number, with a decimal point and with a decimal comma.
pub(crate) fn readings(text: &str) -> [Option<f64>; 2] {
    [DecimalMark::Point, DecimalMark::Comma].map(|mark| {
        let mut standard = String::new();
        number::Number::parse(text.trim(), mark)?.write_float(&mut standard);
        standard.parse().ok()
    })
}
