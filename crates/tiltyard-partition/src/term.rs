//! What a user writes to ask for a partitioning, such as `day(ts)` or `bucket(16, id)`.

use std::fmt;

use tiltyard_commit::{Error, Result};

use crate::calendar::PARTS;
use crate::{Rule, Transform};

const FORMS: &str = "a column, year(c), month(c), day(c), hour(c), month_of_year(c), day_of_month(c), hour_of_day(c), \
                     bucket(N, c, ...), truncate(W, c) or sql('lower(col0)', c, ...)";
const PARTS_ALONE: [&str; 4] = ["year", "month_of_year", "day_of_month", "hour_of_day"];

/// One field of a spec, with its columns by name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Term {
    /// As SQL names them.
    pub columns: Vec<String>,
    /// What it makes of them.
    pub rule: Rule,
}

impl Term {
    /// The fields that `text` stands for. The specification's `day` is the day of the month, so `day(c)` is three: the
    /// year, the month and that.
    pub fn parse(text: &str) -> Result<Vec<Self>> {
        let bad = |fault: &str| Error::invalid_input(format!("cannot partition by {text:?}: {fault}"));
        let call = text.trim().strip_suffix(')').and_then(|call| call.split_once('('));
        let Some((function, arguments)) = call else { return Ok(vec![Self::of(Transform::Identity, &[text.trim()])]) };
        let (function, arguments) = (function.trim().to_lowercase(), split(arguments));
        // Programs differ in whether the number comes first or last.
        let numbered = |most: i64| {
            let (number, columns) = match arguments.as_slice() {
                [number, columns @ ..] if number.parse::<i128>().is_ok() => (number, columns),
                [columns @ .., number] => (number, columns),
                [] => (&"", &[][..]),
            };
            let number = number.parse().ok().filter(|number| (1..=most).contains(number) && !columns.is_empty());
            number
                .map(|number| (number, columns))
                .ok_or_else(|| bad(&format!("give a number from 1 to {most}, and a column")))
        };
        let down_to = PARTS.iter().position(|part| part.name() == function.strip_suffix('s').unwrap_or(&function));
        let alone = PARTS_ALONE.iter().position(|name| *name == function);
        Ok(match (function.as_str(), arguments.as_slice(), down_to, alone) {
            (_, [_], Some(last), _) => PARTS[..=last].iter().map(|part| Self::of(*part, &arguments)).collect(),
            (_, [_], _, Some(part)) => vec![Self::of(PARTS[part], &arguments)],
            ("identity", [_], ..) => vec![Self::of(Transform::Identity, &arguments)],
            ("bucket" | "multi_bucket", ..) => match numbered(i32::MAX.into())? {
                (num_buckets, columns @ [_]) if function == "bucket" => {
                    vec![Self::of(Transform::Bucket { num_buckets }, columns)]
                }
                (num_buckets, columns) => vec![Self::of(Transform::MultiBucket { num_buckets }, columns)],
            },
            ("truncate", [_, _], ..) => {
                numbered(i64::MAX).map(|(width, column)| vec![Self::of(Transform::Truncate { width }, column)])?
            }
            ("sql", [sql, columns @ ..], ..) if !columns.is_empty() => {
                let sql = sql.strip_prefix('\'').and_then(|sql| sql.strip_suffix('\''));
                let expression = Some(sql.ok_or_else(|| bad("put the SQL in single quotes"))?.replace("''", "'"));
                vec![Self { rule: Rule { transform: None, expression }, ..Self::of(Transform::Identity, columns) }]
            }
            _ => return Err(bad(&format!("expected {FORMS}"))),
        })
    }

    fn of(transform: Transform, columns: &[&str]) -> Self {
        Self { columns: columns.iter().map(|column| (*column).to_owned()).collect(), rule: transform.into() }
    }

    /// The reverse of [`Self::parse`].
    pub fn describe(mut terms: &[Self]) -> Vec<String> {
        let mut texts = Vec::new();
        while let Some(first) = terms.first() {
            let is_part =
                |(term, part): &(&Self, Transform)| *term.columns == *first.columns && term.rule == (*part).into();
            let parts = terms.iter().zip(PARTS).take_while(is_part).count();
            texts.push(match parts.checked_sub(1) {
                Some(last) => format!("{}({})", PARTS[last].name(), first.columns.join(", ")),
                None => first.to_string(),
            });
            terms = &terms[parts.max(1)..];
        }
        texts
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns = self.columns.join(", ");
        match self.rule.transform {
            Some(Transform::Identity) => f.write_str(&columns),
            Some(
                transform @ (Transform::Bucket { num_buckets: number }
                | Transform::MultiBucket { num_buckets: number }
                | Transform::Truncate { width: number }),
            ) => write!(f, "{}({number}, {columns})", transform.name()),
            Some(other) => {
                let name = PARTS.iter().position(|part| *part == other).map_or(other.name(), |part| PARTS_ALONE[part]);
                write!(f, "{name}({columns})")
            }
            None => {
                write!(f, "sql('{}', {columns})", self.rule.expression.as_deref().unwrap_or("").replace('\'', "''"))
            }
        }
    }
}

/// At the commas outside quotes.
fn split(arguments: &str) -> Vec<&str> {
    let mut quote = None;
    let is_separator = |character| {
        match (quote, character) {
            (None, '\'' | '`' | '"') => quote = Some(character),
            (Some(open), _) if open == character => quote = None,
            _ => {}
        }
        character == ',' && quote.is_none()
    };
    arguments.split(is_separator).map(str::trim).collect()
}
