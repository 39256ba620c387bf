//! An expression as it was written.

use std::fmt;

use super::Outcome;

/// The deepest nesting of operators, calls and parentheses, which keeps every later step off the end of the stack.
pub(super) const MAX_DEPTH: usize = 100;

#[derive(Debug)]
pub(super) enum Syntax {
    Null,
    Bool(bool),
    Number(String),
    Text(String),
    DoubleQuoted(String),
    Bytes(Vec<u8>),
    /// `a.b.c`
    Column(Vec<Name>),
    Apply {
        operation: Operation,
        operands: Vec<Syntax>,
        depth: usize,
    },
}

#[derive(Debug)]
pub(super) enum Operation {
    /// An operator or function, by its name in the table of [`functions`](super::functions).
    Call(String),
    Cast {
        target: TypeName,
        or_null: bool,
    },
    Field(Name),
}

#[derive(Debug, Clone)]
pub(super) struct Name {
    pub(super) text: String,
    /// Whether the case must match too.
    pub(super) exact: bool,
}

/// Such as `decimal(10, 2)[]`.
#[derive(Debug)]
pub(super) struct TypeName {
    /// In lower case, with one space between words.
    pub(super) words: String,
    pub(super) sizes: Vec<u8>,
    pub(super) is_list: bool,
}

impl Syntax {
    pub(super) fn apply(operation: Operation, operands: Vec<Self>) -> Outcome<Self> {
        let depth_of = |operand: &Self| if let Self::Apply { depth, .. } = operand { *depth } else { 0 };
        let depth = operands.iter().map(depth_of).max().unwrap_or(0) + 1;
        if depth > MAX_DEPTH { Err(too_deep()) } else { Ok(Self::Apply { operation, operands, depth }) }
    }

    pub(super) fn call(name: &str, operands: Vec<Self>) -> Outcome<Self> {
        Self::apply(Operation::Call(name.to_owned()), operands)
    }
}

impl Name {
    pub(super) fn exact(text: &str) -> Self {
        Self { text: text.to_owned(), exact: true }
    }

    pub(super) fn in_any_case(text: &str) -> Self {
        Self { text: text.to_owned(), exact: false }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.text)
    }
}

pub(super) fn too_deep() -> String {
    format!("it is nested too deeply: the limit is {MAX_DEPTH} levels")
}
