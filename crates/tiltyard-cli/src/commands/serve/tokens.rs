//! The tokens file. No message quotes it.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use tiltyard::rest::server::{Grant, Tokens};

pub(super) fn parse(file: &Path, text: std::io::Result<String>) -> Result<Tokens> {
    let (name, mut tokens) = (file.display(), Tokens::default());
    let text = text.with_context(|| format!("cannot read the tokens in {name}"))?;
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    for (number, line) in lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
        add(&mut tokens, line).with_context(|| format!("{name}, line {number}"))?;
    }
    Ok(tokens)
}

fn add(tokens: &mut Tokens, line: &str) -> Result<()> {
    let parts = line
        .split_once(char::is_whitespace)
        .and_then(|(caller, rest)| Some((caller, rest.trim().rsplit_once(char::is_whitespace)?)));
    let Some((caller, (grants, secret))) = parts else {
        bail!("expected NAME GRANT... SECRET, such as: etl write=sales read SECRET")
    };
    ensure!(secret.parse::<Grant>().is_err(), "it ends with a grant, and has no secret");
    // A part of a name that has a space is in double quotes.
    let mut is_quoted = false;
    let grants = grants.split(|character: char| {
        is_quoted ^= character == '"';
        character.is_whitespace() && !is_quoted
    });
    let grants = grants.filter(|grant| !grant.is_empty()).map(str::parse).collect::<Result<Vec<Grant>, _>>()?;
    Ok(tokens.add(caller, grants, secret)?)
}
