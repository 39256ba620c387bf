//! What a token allows, and where.

use std::fmt;
use std::str::FromStr;

use tiltyard_commit::{Error, Name, Result};

/// What may be done to a table. Each right includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Right {
    /// Listing, describing and counting.
    Read,
    /// Creating tables, and committing to them.
    Write,
    /// Whatever changes names or takes history away: drops, renames, tags, branches, cleanup and repair.
    Administer,
}

/// A right to a table, or to a namespace and all within it. As text it is `write=sales.orders`, or `read` for the
/// whole catalog.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    right: Right,
    name: Name,
}

/// A grant on the whole catalog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Listing and describing.
    ReadOnly,
    /// Also every change that the [policies](super::Policy) allow.
    ReadWrite,
}

impl Grant {
    /// `right` to `name`, which for the whole catalog is [`Name::ROOT`].
    pub fn new(right: Right, name: Name) -> Self {
        Self { right, name }
    }

    pub(super) fn allows(&self, right: Right, name: &Name) -> bool {
        self.right >= right && name.parts().starts_with(self.name.parts())
    }

    /// Whether `namespace` is on the way to what is granted.
    pub(super) fn lies_within(&self, namespace: &Name) -> bool {
        self.name.parts().starts_with(namespace.parts())
    }
}

impl From<Access> for Grant {
    fn from(access: Access) -> Self {
        Self::new(if access == Access::ReadOnly { Right::Read } else { Right::Administer }, Name::ROOT)
    }
}

impl FromStr for Grant {
    type Err = Error;

    /// The error leaves the text out, which may be a secret in the wrong place.
    fn from_str(text: &str) -> Result<Self> {
        let invalid = || Error::invalid_input("a grant is read, write or administer, perhaps with =NAME behind it");
        let (word, name) = match text.split_once('=') {
            Some((word, name)) => (word, name.parse().ok().filter(|name| *name != Name::ROOT).ok_or_else(invalid)?),
            None => (text, Name::ROOT),
        };
        match word {
            "read" | "read-only" => Ok(Self::new(Right::Read, name)),
            "write" => Ok(Self::new(Right::Write, name)),
            "administer" | "read-write" => Ok(Self::new(Right::Administer, name)),
            _ => Err(invalid()),
        }
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
