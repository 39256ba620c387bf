//! `LIKE` and regular expressions.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Datum};
use arrow::compute::kernels::comparison::{contains, ends_with, ilike, like, starts_with};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use regex::{Captures, Regex, RegexBuilder};

use super::text::{bounded, text_argument};
use super::{Entry, exactly, generic};
use crate::sql::bind::Binder;
use crate::sql::condition::Condition;
use crate::sql::expr::{Expr, Node};
use crate::sql::values::Kind;
use crate::sql::values::order::datum;
use crate::sql::{Outcome, failed};

const CACHED_REGEXES: usize = 32;

pub(super) const ENTRIES: &[Entry] = &[
    generic(&["LIKE"], 2..=3, |binder, operands| {
        let [subject, pattern] = with_backslashes(binder, operands, "LIKE")?;
        test_column(&subject, pattern.constant_text().map(str::to_owned))
            .unwrap_or_else(|| search(binder, vec![subject, pattern], "LIKE", like))
    }),
    generic(&["ILIKE"], 2..=3, |binder, operands| {
        let operands = with_backslashes(binder, operands, "ILIKE")?;
        search(binder, operands.into(), "ILIKE", ilike)
    }),
    strict!("ESCAPE"(pattern: Text, escape: Text) -> Text = backslashed(pattern, escape)?),
    generic(&["starts_with"], 2..=2, |binder, operands| {
        let literal = |prefix: &str| prefix.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_") + "%";
        test_column(&operands[0], operands[1].constant_text().map(literal))
            .unwrap_or_else(|| search(binder, operands, "starts_with", starts_with))
    }),
    generic(&["ends_with"], 2..=2, |binder, operands| search(binder, operands, "ends_with", ends_with)),
    generic(&["contains"], 2..=2, |binder, operands| search(binder, operands, "contains", contains)),
    strict!("regexp_like" | "~"(s: Text, p: Text) -> Bool = regex(p, "")?.is_match(s)),
    strict!("regexp_like"(s: Text, p: Text, flags: Text) -> Bool = regex(p, flags)?.is_match(s)),
    strict!("~*"(s: Text, p: Text) -> Bool = regex(p, "i")?.is_match(s)),
    strict!("!~"(s: Text, p: Text) -> Bool = !regex(p, "")?.is_match(s)),
    strict!("!~*"(s: Text, p: Text) -> Bool = !regex(p, "i")?.is_match(s)),
    strict!("regexp_count"(s: Text, p: Text) -> Int = matches(&*regex(p, "")?, s).count() as i64),
    strict!("regexp_match"(s: Text, p: Text) -> List = or_null!(groups(&*regex(p, "")?, s))),
    strict!("regexp_match"(s: Text, p: Text, f: Text) -> List = or_null!(groups(&*regex(p, f)?, s))),
    strict!("regexp_replace"(s: Text, p: Text, to: Text) -> Text = replace(s, p, to, "")?),
    strict!("regexp_replace"(s: Text, p: Text, to: Text, f: Text) -> Text = replace(s, p, to, f)?),
];

type Search = fn(&dyn Datum, &dyn Datum) -> Result<BooleanArray, ArrowError>;

fn search(binder: &mut Binder, operands: Vec<Expr>, name: &str, kernel: Search) -> Outcome<Expr> {
    let texts = operands.into_iter().map(|operand| text_argument(binder, operand, name)).collect::<Outcome<_>>()?;
    Expr::call(texts, DataType::Boolean, move |texts: &[ArrayRef]| {
        Ok(Arc::new(kernel(&*datum(&texts[0]), &*datum(&texts[1])).map_err(failed)?))
    })
}

fn test_column(subject: &Expr, pattern: Option<String>) -> Option<Outcome<Expr>> {
    let column = subject.as_column().filter(|_| subject.kind() == Kind::Text)?;
    Some(Expr::condition(Node::Test(column.clone(), Condition::Like(pattern?))))
}

fn with_backslashes(binder: &mut Binder, mut operands: Vec<Expr>, name: &str) -> Outcome<[Expr; 2]> {
    operands.resize(3, Expr::text("\\"));
    let [subject, pattern, escape] = exactly(operands)?;
    let pattern = text_argument(binder, pattern, name)?;
    Ok([subject, binder.call("ESCAPE", vec![pattern, escape])?])
}

/// `pattern` with a backslash before each `%`, `_` and backslash that stands for itself, and nowhere else.
fn backslashed(pattern: &str, escape: &str) -> Outcome<String> {
    if escape.chars().count() > 1 {
        return Err(format!("ESCAPE takes one character, and not '{escape}'"));
    }
    let (mut result, mut chars) = (String::new(), pattern.chars());
    while let Some(mut ch) = chars.next() {
        let is_escaped = escape.starts_with(ch);
        if is_escaped {
            ch = chars.next().ok_or_else(|| format!("the pattern '{pattern}' ends with its escape character"))?;
        }
        if ch == '\\' || (is_escaped && matches!(ch, '%' | '_')) {
            result.push('\\');
        }
        result.push(ch);
    }
    Ok(result)
}

fn regex(pattern: &str, flags: &str) -> Outcome<Rc<Regex>> {
    thread_local! {
        /// The latest patterns, each with whether it ignores case.
        static COMPILED: RefCell<Vec<(bool, Rc<Regex>)>> = const { RefCell::new(Vec::new()) };
    }
    if let Some(flag) = flags.chars().find(|flag| *flag != 'i') {
        return Err(format!("the flag '{flag}' is not supported here"));
    }
    let any_case = !flags.is_empty();
    COMPILED.with_borrow_mut(|compiled| {
        if let Some((_, regex)) = compiled.iter().find(|known| known.0 == any_case && known.1.as_str() == pattern) {
            return Ok(regex.clone());
        }
        let regex = Rc::new(RegexBuilder::new(pattern).case_insensitive(any_case).build().map_err(|error| {
            format!("'{pattern}' is not a regular expression: {}", error.to_string().lines().last().unwrap_or_default())
        })?);
        compiled.truncate(CACHED_REGEXES - 1);
        compiled.insert(0, (any_case, regex.clone()));
        Ok(regex)
    })
}

/// The groups of the first match, or the match itself if the pattern has none.
fn groups<'a>(regex: &Regex, text: &'a str) -> Option<Vec<Option<&'a str>>> {
    let found = regex.captures(text)?;
    Some(found.iter().skip(usize::from(found.len() > 1)).map(|group| Some(group?.as_str())).collect())
}

/// Unlike the `regex` crate's own iterator, this finds an empty match right after another match, as PostgreSQL does.
fn matches<'a>(regex: &Regex, text: &'a str) -> impl Iterator<Item = Captures<'a>> {
    let mut next = Some(0);
    std::iter::from_fn(move || {
        let found = regex.captures_at(text, next?)?;
        let whole = found.get_match();
        let step = if whole.is_empty() { text[whole.end()..].chars().next().map(char::len_utf8) } else { Some(0) };
        next = step.map(|step| whole.end() + step);
        Some(found)
    })
}

/// `$1`, `${1}`, `$name`, `$$` and `\0` are text to PostgreSQL, and not to pylance.
fn is_foreign_group(first: char, second: char) -> bool {
    matches!((first, second), ('$', '0'..='9' | 'a'..='z' | 'A'..='Z' | '_' | '{' | '$') | ('\\', '0'))
}

/// In `replacement`, `\1` to `\9` are groups, `\&` is the whole match, and `\\` is a backslash.
fn replace(text: &str, pattern: &str, replacement: &str, flags: &str) -> Outcome<String> {
    let regex = regex(pattern, &flags.replace('g', ""))?;
    let (mut result, mut copied) = (String::new(), 0);
    for found in matches(&regex, text).take(if flags.contains('g') { usize::MAX } else { 1 }) {
        result.push_str(&text[copied..found.get_match().start()]);
        copied = found.get_match().end();
        let mut chars = replacement.chars().peekable();
        while let Some(ch) = chars.next() {
            if chars.peek().is_some_and(|next| is_foreign_group(ch, *next)) {
                return Err(format!(
                    r"the replacement '{replacement}' is not supported: write a group as \1, the match as \&"
                ));
            }
            match chars.next_if(|next| ch == '\\' && matches!(next, '1'..='9' | '&' | '\\')) {
                None | Some('\\') => result.push(ch),
                Some(group) => {
                    result.extend(found.get(group.to_digit(10).unwrap_or(0) as usize).map(|group| group.as_str()))
                }
            }
            bounded(result.len(), 1)?;
        }
    }
    Ok(result + &text[copied..])
}
