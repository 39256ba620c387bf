//! From tokens to [`Syntax`], with PostgreSQL's order of operators. It never backtracks by more than a type name.

mod operands;

use super::Outcome;
use super::syntax::{MAX_DEPTH, Name, Operation, Syntax, too_deep};
use super::tokens::{Lexeme, Token, place, tokenize};

/// How tightly an operator binds, loosest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    Whole,
    Or,
    And,
    Not,
    Is,
    Comparison,
    Membership,
    Other,
    Sum,
    Product,
    Zone,
    Sign,
}

const IS_TESTS: [(&str, &str); 4] =
    [("null", "IS NULL"), ("true", "IS TRUE"), ("false", "IS FALSE"), ("unknown", "IS UNKNOWN")];

/// Parses `sql` as exactly one expression.
pub(super) fn expression(sql: &str) -> Outcome<Syntax> {
    let mut parser = Parser { sql, lexemes: tokenize(sql)?, next: 0, depth: 0 };
    if parser.peek(0).token == Token::End {
        return Err("it is empty".to_owned());
    }
    let syntax = parser.above(Level::Whole)?;
    if parser.peek(0).token == Token::End { Ok(syntax) } else { Err(parser.expected("the end of the expression")) }
}

/// The names in `text`, if it has the form `a.b.c`.
pub(super) fn dotted_names(text: &str) -> Option<Vec<Name>> {
    let mut parser = Parser { sql: text, lexemes: tokenize(text).ok()?, next: 0, depth: 0 };
    parser.names().ok().filter(|_| parser.peek(0).token == Token::End)
}

struct Parser<'a> {
    sql: &'a str,
    lexemes: Vec<Lexeme<'a>>,
    next: usize,
    depth: usize,
}

impl<'a> Parser<'a> {
    /// An expression whose operators all bind tighter than `floor`.
    fn above(&mut self, floor: Level) -> Outcome<Syntax> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let mut left = self.prefixed()?;
        while let Some(level) = self.level().filter(|level| *level > floor) {
            left = self.infix(left, level)?;
        }
        self.depth -= 1;
        Ok(left)
    }

    /// The level of the operator that comes next, if one does.
    fn level(&self) -> Option<Level> {
        let is_membership = |ahead| ["in", "between", "like", "ilike", "similar"].iter().any(|w| self.is(ahead, w));
        match (&self.peek(0).token, self.peek(0).written) {
            (Token::Symbol, "=" | "==" | "!=" | "<>" | "<" | "<=" | ">" | ">=") => Some(Level::Comparison),
            (Token::Symbol, "+" | "-") => Some(Level::Sum),
            (Token::Symbol, "*" | "/" | "%") => Some(Level::Product),
            (Token::Symbol, "(" | ")" | "[" | "]" | "," | ":" | "::" | ".") => None,
            (Token::Symbol, _) => Some(Level::Other),
            _ if self.is(0, "or") => Some(Level::Or),
            _ if self.is(0, "and") => Some(Level::And),
            _ if self.is(0, "is") => Some(Level::Is),
            _ if self.is(0, "at") => Some(Level::Zone),
            _ => is_membership(usize::from(self.is(0, "not"))).then_some(Level::Membership),
        }
    }

    fn infix(&mut self, left: Syntax, level: Level) -> Outcome<Syntax> {
        match level {
            Level::Or | Level::And => {
                let (name, mut operands) = (if level == Level::Or { "OR" } else { "AND" }, vec![left]);
                while self.take(name) {
                    operands.push(self.above(level)?);
                }
                Syntax::call(name, operands)
            }
            Level::Is => self.is_test(left),
            Level::Membership => self.membership(left),
            Level::Zone => {
                self.expect("at time zone")?;
                Syntax::call("AT TIME ZONE", vec![left, self.above(level)?])
            }
            Level::Comparison if self.take("= any (") => {
                let list = self.above(Level::Whole)?;
                self.expect(")")?;
                Syntax::call("= ANY", vec![left, list])
            }
            _ => {
                let name = self.advance().written;
                let right = if level == Level::Comparison { self.last_operand(level) } else { self.above(level) };
                Syntax::call(name, vec![left, right?])
            }
        }
    }

    /// The right side of an operator that does not chain, as `a < b < c` must not.
    fn last_operand(&mut self, level: Level) -> Outcome<Syntax> {
        let operand = self.above(level)?;
        if self.level() == Some(level) { Err(self.expected("AND, OR or parentheses")) } else { Ok(operand) }
    }

    fn is_test(&mut self, left: Syntax) -> Outcome<Syntax> {
        self.expect("is")?;
        let negated = self.take("not");
        let test = if self.take("distinct from") {
            Syntax::call("IS DISTINCT FROM", vec![left, self.last_operand(Level::Is)?])
        } else {
            let found = IS_TESTS.iter().find(|(word, _)| self.take(word));
            Syntax::call(found.ok_or_else(|| self.expected("NULL, TRUE, FALSE or DISTINCT FROM"))?.1, vec![left])
        };
        if negated { Syntax::call("NOT", vec![test?]) } else { test }
    }

    fn membership(&mut self, left: Syntax) -> Outcome<Syntax> {
        let negated = self.take("not");
        let (name, mut operands) = (self.advance().written.to_ascii_uppercase(), vec![left]);
        match name.as_str() {
            // What an empty list parameter becomes. The subject must still make sense.
            "IN" if self.take("[ ]") => {
                let operands = vec![Syntax::Bool(negated), Syntax::call("IS NULL", operands)?];
                return Syntax::call(if negated { "OR" } else { "AND" }, operands);
            }
            "IN" => {
                self.expect("(")?;
                operands.extend(self.list(")")?);
            }
            "BETWEEN" => {
                operands.push(self.above(Level::Membership)?);
                self.expect("and")?;
                operands.push(self.last_operand(Level::Membership)?);
            }
            "SIMILAR" => return Err("SIMILAR TO is not supported; use LIKE or regexp_like".to_owned()),
            _ => {
                operands.push(self.last_operand(Level::Membership)?);
                if self.take("escape") {
                    operands.push(self.last_operand(Level::Membership)?);
                }
            }
        }
        let test = Syntax::call(&name, operands);
        if negated { Syntax::call("NOT", vec![test?]) } else { test }
    }

    fn prefixed(&mut self) -> Outcome<Syntax> {
        if self.take("not") {
            Syntax::call("NOT", vec![self.above(Level::Not)?])
        } else if self.take("+") {
            Syntax::call("+", vec![self.above(Level::Sign)?])
        } else if self.take("-") {
            match self.above(Level::Sign)? {
                // The least integer has no positive twin to negate.
                Syntax::Number(digits) if !digits.starts_with('-') => Ok(Syntax::Number(format!("-{digits}"))),
                operand => Syntax::call("-", vec![operand]),
            }
        } else {
            let operand = self.primary()?;
            self.suffixed(operand)
        }
    }

    fn suffixed(&mut self, mut operand: Syntax) -> Outcome<Syntax> {
        loop {
            operand = if self.take("::") {
                Syntax::apply(Operation::Cast { target: self.type_name()?, or_null: false }, vec![operand])?
            } else if self.take(".") {
                Syntax::apply(Operation::Field(self.name()?), vec![operand])?
            } else if self.take("[") {
                let mut operands = vec![operand, self.above(Level::Whole)?];
                if self.take(":") {
                    operands.push(self.above(Level::Whole)?);
                }
                self.expect("]")?;
                Syntax::call(if operands.len() == 2 { "[]" } else { "[:]" }, operands)?
            } else {
                return Ok(operand);
            };
        }
    }

    fn peek(&self, ahead: usize) -> &Lexeme<'a> {
        &self.lexemes[(self.next + ahead).min(self.lexemes.len() - 1)]
    }

    fn advance(&mut self) -> Lexeme<'a> {
        let lexeme = self.peek(0).clone();
        self.next += 1;
        lexeme
    }

    fn is(&self, ahead: usize, word: &str) -> bool {
        self.peek(ahead).written.eq_ignore_ascii_case(word)
    }

    /// Steps over the words and symbols of `phrase`, if they come next.
    fn take(&mut self, phrase: &str) -> bool {
        let matches = |count, word| self.is(count, word).then_some(count + 1);
        phrase.split_ascii_whitespace().try_fold(0, matches).map(|count| self.next += count).is_some()
    }

    fn expect(&mut self, phrase: &str) -> Outcome<()> {
        if self.take(phrase) { Ok(()) } else { Err(self.expected(&phrase.to_uppercase())) }
    }

    fn expected(&self, what: &str) -> String {
        let Lexeme { written, offset, .. } = self.peek(0);
        format!("expected {what}, found {} at {}", super::excerpt(written, 40), place(self.sql, *offset))
    }
}
