//! `cargo xtask api`: nothing in the last release's public API may change or go.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::lint::cargo_doc;
use crate::process::{CommandExt, all_pass};
use crate::workspace::Workspace;

pub(crate) fn run(workspace: &Workspace, record: bool) -> Result<()> {
    let listings = list_api(workspace)?;
    let released = workspace.root.join("xtask/released-api");
    fs::create_dir_all(&released)?;
    let read = |name: &str| {
        let listing = fs::read_to_string(listings.join(format!("{}.txt", name.replace('-', "_"))));
        Ok((name.to_owned(), listing.with_context(|| format!("the API of {name} was not listed"))?))
    };
    // The command line's contract is its commands, not Rust items.
    let libraries = workspace.published().filter(|package| package.name != "tiltyard-cli");
    let listings: Vec<(String, String)> = libraries.map(|package| read(&package.name)).collect::<Result<_>>()?;
    let modules = listings.iter().flat_map(|(_, listing)| listing.lines()).filter_map(|it| it.strip_prefix("pub mod "));
    let modules = modules.collect();
    all_pass(listings.iter().map(|(name, listing)| {
        let present = promised(listing, &modules);
        let baseline = released.join(format!("{name}.txt"));
        if record {
            return Ok(fs::write(baseline, present)?);
        }
        let baseline = fs::read_to_string(baseline)
            .with_context(|| format!("{name} has no released API: run `cargo xtask api --record`"))?;
        eprintln!("{name}: {} items added since the last release", only_in(&present, &baseline).len());
        let gone = only_in(&baseline, &present);
        ensure!(gone.is_empty(), "{name} changed or removed released items:\n  {}", gone.join("\n  "));
        Ok(())
    }))
}

/// Runs `cargo doc` with the lister in rustdoc's place, and returns the directory with one listing per crate.
fn list_api(workspace: &Workspace) -> Result<PathBuf> {
    let build = workspace.scratch("api-lister")?;
    let manifest = "--manifest-path=xtask/api-lister/Cargo.toml";
    workspace.cargo().args(["build", "--locked", manifest, "--target-dir"]).arg(&build).run()?;

    let listings = workspace.scratch("api")?;
    // Cargo documents a crate again only if its page is missing.
    let pages = workspace.target.join("doc");
    if pages.exists() {
        fs::remove_dir_all(pages)?;
    }
    let lister = build.join("debug").join(format!("api-lister{}", std::env::consts::EXE_SUFFIX));
    cargo_doc(workspace).env("RUSTDOC", lister).env("API_LISTINGS", &listings).run()?;
    Ok(listings)
}

fn only_in<'a>(listing: &'a str, other: &str) -> Vec<&'a str> {
    let other: BTreeSet<_> = other.lines().collect();
    listing.lines().filter(|line| !other.contains(line)).collect()
}

/// The listing without the protobuf types, which follow the Lance format, and without the names of private modules.
fn promised(listing: &str, public_modules: &BTreeSet<&str>) -> String {
    let is_in_path = |character: char| character.is_alphanumeric() || matches!(character, '_' | ':');
    let lines = listing.lines().filter(|line| !is_generated(line)).map(|line| {
        line.split_inclusive(|it| !is_in_path(it)).map(|word| public_path(word, public_modules)).collect::<String>()
    });
    lines.map(|line| line + "\n").collect()
}

fn is_generated(line: &str) -> bool {
    let subject = line.rsplit_once(" for ").filter(|_| line.starts_with("impl")).map_or(line, |(_, subject)| subject);
    subject.find("tiltyard").is_some_and(|start| subject[start..].starts_with("tiltyard_format::pb::"))
}

/// Rustdoc names a type by where it is defined. Each is exported from the nearest public module above that.
fn public_path(word: &str, public_modules: &BTreeSet<&str>) -> String {
    let Some((parents, last)) = word.rsplit_once("::").filter(|_| word.starts_with("tiltyard")) else {
        return word.to_owned();
    };
    let mut path: Vec<&str> = Vec::new();
    for segment in parents.split("::") {
        path.push(segment);
        if segment.starts_with(char::is_lowercase) && !public_modules.contains(path.join("::").as_str()) {
            path.pop();
        }
    }
    path.push(last);
    path.join("::")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_modules_and_generated_types_are_no_part_of_the_promise() {
        let modules = ["tiltyard_rest", "tiltyard_rest::server", "tiltyard_format", "tiltyard_format::pb"].into();
        let listing = "\
pub fn tiltyard_rest::server::Server::new(tiltyard_rest::server::policy::Policy) -> tiltyard_format::pb::Field
pub struct tiltyard_format::pb::Field
impl core::convert::From<tiltyard_rest::a::B> for tiltyard_format::pb::Field
";
        let expected =
            "pub fn tiltyard_rest::server::Server::new(tiltyard_rest::server::Policy) -> tiltyard_format::pb::Field\n";
        assert_eq!(promised(listing, &modules), expected);
    }
}
