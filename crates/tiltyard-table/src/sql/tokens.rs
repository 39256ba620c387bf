//! From text to tokens. As in Lance, backticks quote names, and both kinds of quotation mark quote text.

use super::Outcome;

/// The longest SQL expression, in bytes: room for an `IN` list of 100,000 UUIDs.
pub const MAX_SQL_BYTES: usize = 4 << 20;
/// Longer ones come first. Those that the parser has no use for are here so that it can refuse them whole.
const SYMBOLS: [&str; 38] = [
    "!~*", "<=>", "!~", "~*", "~~", "<=", ">=", "<>", "!=", "==", "||", "::", "<<", ">>", "->", "&&", "@>", "<@", "//",
    "(", ")", ",", "=", "<", ">", "+", "-", "*", "/", "%", "[", "]", ".", ":", "~", "&", "|", "^",
];

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Token {
    /// A keyword, or a name without quotes.
    Word,
    Number,
    Symbol,
    Backticked(String),
    Text(String),
    DoubleQuoted(String),
    Bytes(Vec<u8>),
    /// `$name`
    Parameter,
    End,
}

/// A token, and where and how it was written.
#[derive(Debug, Clone)]
pub(super) struct Lexeme<'a> {
    pub(super) token: Token,
    pub(super) written: &'a str,
    pub(super) offset: usize,
}

/// The tokens of `sql`, without white space and comments. The last is [`Token::End`].
pub(super) fn tokenize(sql: &str) -> Outcome<Vec<Lexeme<'_>>> {
    if sql.len() > MAX_SQL_BYTES {
        return Err(format!("it is {} bytes long, and the limit is {MAX_SQL_BYTES}", sql.len()));
    }
    let (mut lexemes, mut rest) = (Vec::new(), sql.trim_start());
    while !rest.is_empty() {
        let offset = sql.len() - rest.len();
        let (token, length) = next(rest).map_err(|cause| format!("{cause} at {}", place(sql, offset)))?;
        lexemes.extend(token.map(|token| Lexeme { token, written: &rest[..length], offset }));
        rest = rest[length..].trim_start();
    }
    lexemes.push(Lexeme { token: Token::End, written: "the end", offset: sql.len() });
    Ok(lexemes)
}

pub(super) fn place(sql: &str, offset: usize) -> String {
    let mut lines = sql[..offset].rsplit('\n');
    let column = lines.next().map_or(0, |line| line.chars().count()) + 1;
    format!("line {}, column {column}", lines.count() + 1)
}

/// The token that `text` starts with, or none for a comment, and its length.
fn next(text: &str) -> Outcome<(Option<Token>, usize)> {
    let token = |make: fn(String) -> Token, quote| quoted(text, quote).map(|(body, length)| (Some(make(body)), length));
    match text.as_bytes() {
        [b'-', b'-', ..] => Ok((None, text.find(['\n', '\r']).unwrap_or(text.len()))),
        [b'/', b'*', ..] => match text[2..].split_once("*/") {
            Some((comment, _)) if !comment.contains("/*") => Ok((None, comment.len() + 4)),
            _ => Err("a comment is not closed, or has another inside it,".to_owned()),
        },
        [b'\'', ..] => token(Token::Text, '\''),
        [b'"', ..] => token(Token::DoubleQuoted, '"'),
        [b'`', ..] => token(Token::Backticked, '`'),
        [b'x' | b'X', b'\'', ..] => {
            let (digits, length) = quoted(&text[1..], '\'')?;
            let bytes = hex::decode(digits).map_err(|_| "bytes need pairs of hexadecimal digits")?;
            Ok((Some(Token::Bytes(bytes)), length + 1))
        }
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => Ok((Some(Token::Number), number(text)?)),
        [b'$', ..] if word(text) > 1 => Ok((Some(Token::Parameter), word(text))),
        _ if text.starts_with(|ch: char| ch.is_alphabetic() || ch == '_') => Ok((Some(Token::Word), word(text))),
        _ => match SYMBOLS.iter().find(|symbol| text.starts_with(**symbol)) {
            Some(symbol) => Ok((Some(Token::Symbol), symbol.len())),
            None => Err(format!("unexpected {}", text.chars().take(word(text).max(1)).collect::<String>())),
        },
    }
}

fn word(text: &str) -> usize {
    text.find(|ch: char| !(ch.is_alphanumeric() || ch == '_' || ch == '$')).unwrap_or(text.len())
}

fn number(text: &str) -> Outcome<usize> {
    let digits = |from: usize| from + text[from..].bytes().take_while(u8::is_ascii_digit).count();
    let mut end = digits(0);
    if text[end..].starts_with('.') {
        end = digits(end + 1);
    }
    end = match text.as_bytes()[end..] {
        [b'e' | b'E', b'0'..=b'9', ..] => digits(end + 1),
        [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => digits(end + 2),
        _ => end,
    };
    match word(&text[end..]) {
        0 => Ok(end),
        junk => Err(format!("{} is not a number; text goes in single quotes,", &text[..end + junk])),
    }
}

/// What stands between the quote that `text` starts with and its partner, and the length with both.
fn quoted(text: &str, quote: char) -> Outcome<(String, usize)> {
    let (mut body, mut rest) = (String::new(), &text[1..]);
    loop {
        let (part, after) = rest.split_once(quote).ok_or_else(|| format!("no closing quote for the {quote}"))?;
        body.push_str(part);
        let Some(after) = after.strip_prefix(quote) else { return Ok((body, text.len() - after.len())) };
        body.push(quote);
        rest = after;
    }
}
