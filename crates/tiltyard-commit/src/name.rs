//! The names of tables and namespaces.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The name of a table or a namespace: its namespaces, outermost first, and then its own. Written `sales.orders`.
/// A part that holds a dot is written in double quotes, with its own quotes doubled: `sales."docs.v3"`.
///
/// Each catalog has its own rules for the names that it will create.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Name(Vec<String>);

impl Name {
    /// The root namespace.
    pub const ROOT: Self = Self(Vec::new());

    /// A name of these parts, none of which may be empty or hold a control character.
    pub fn new(parts: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let name = Self(parts.into_iter().map(Into::into).collect());
        if name.0.iter().any(|part| part.is_empty() || part.contains(char::is_control)) {
            let name = name.to_string();
            return Err(Error::invalid_input(format!("bad name {name:?}: a part is empty or has a control character")));
        }
        Ok(name)
    }

    /// The parts, outermost first.
    pub fn parts(&self) -> &[String] {
        &self.0
    }

    /// The one of `names` that this stands for: itself, or else the only one that reads like it without its quotes.
    pub fn among<'a>(&self, names: impl Iterator<Item = &'a Self> + Clone) -> Option<&'a Self> {
        let mut alike = names.clone().filter(|name| name.0.join(".") == self.0.join("."));
        names.into_iter().find(|name| *name == self).or_else(|| alike.next().filter(|_| alike.next().is_none()))
    }

    pub(crate) fn child(&self, last: &str) -> Self {
        Self([&self.0[..], &[last.to_owned()]].concat())
    }

    /// The enclosing namespace and the last part. The root has neither.
    pub fn split_last(&self) -> Option<(Self, &str)> {
        self.0.split_last().map(|(last, parent)| (Self(parent.to_vec()), last.as_str()))
    }
}

impl FromStr for Name {
    type Err = Error;

    /// Splits at the dots outside quotes. The empty string is the root, and so is a single dot.
    fn from_str(dotted: &str) -> Result<Self> {
        let (mut parts, mut rest) = (Vec::new(), Some(dotted).filter(|dotted| !matches!(*dotted, "" | ".")));
        while let Some(text) = rest {
            let (part, after) = split_quoted(text).unwrap_or_else(|| {
                let (part, after) = text.split_at(text.find('.').unwrap_or(text.len()));
                (part.to_owned(), after)
            });
            parts.push(part);
            rest = after.strip_prefix('.');
        }
        Self::new(parts)
    }
}

impl TryFrom<String> for Name {
    type Error = Error;

    fn try_from(dotted: String) -> Result<Self> {
        dotted.parse()
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        name.to_string()
    }
}

/// The part that `text` starts with, if it is in quotes, and what follows it.
fn split_quoted(text: &str) -> Option<(String, &str)> {
    let (mut part, mut rest) = (String::new(), text.strip_prefix('"')?);
    loop {
        let (piece, after) = rest.split_once('"')?;
        part += piece;
        match after.strip_prefix('"') {
            Some(after) => (part, rest) = (part + "\"", after),
            None => return (after.is_empty() || after.starts_with('.')).then_some((part, after)),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let written = |part: &String| match part.contains('.') || part.starts_with('"') {
            true => format!("\"{}\"", part.replace('"', "\"\"")),
            false => part.clone(),
        };
        f.pad(&self.0.iter().map(written).collect::<Vec<_>>().join("."))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_reads_back_from_its_written_form() {
        let parts = ["a", "a.b", ".", "x.", "\"", "\"\"", "\"a\"", "a\"", "\".\"", "a\".\"b", "$%"];
        for name in parts.iter().flat_map(|outer| parts.map(|inner| Name::new([*outer, inner]).unwrap())) {
            assert_eq!(name.to_string().parse::<Name>().unwrap(), name);
        }
        assert_eq!(Name::new(["sales", "docs.v3"]).unwrap().to_string(), r#"sales."docs.v3""#);
        for empty_part in ["a.", ".a", "a..b", r#"a."""#] {
            empty_part.parse::<Name>().unwrap_err();
        }
    }
}
