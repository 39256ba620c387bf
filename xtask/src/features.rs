//! `cargo xtask features`: what each crate may depend on, and that each feature builds alone.

use anyhow::{Result, ensure};

use crate::process::{CommandExt, all_pass};
use crate::workspace::Workspace;

const ARROW: &[&str] = &["arrow", "datafusion", "lance", "parquet"];
/// It takes a third of a build. Lance's codec needs only `datafusion-common`.
const QUERY_ENGINE: &[&str] = &["datafusion-expr", "datafusion-functions", "datafusion-sql", "sqlparser"];
const AWS_SDK: &[&str] = &["aws-config", "aws-sdk", "aws-smithy"];

/// Crates that must not be in a package's tree of dependencies, by the first words of their names.
struct Ban {
    package: &'static str,
    all_features: bool,
    families: &'static [&'static [&'static str]],
}

const BANS: &[Ban] = &[
    Ban { package: "tiltyard-format", all_features: true, families: &[ARROW, AWS_SDK, &["object_store", "tokio"]] },
    Ban { package: "tiltyard-commit", all_features: true, families: &[ARROW, AWS_SDK, &["tiltyard-local"]] },
    Ban { package: "tiltyard-dynamodb", all_features: true, families: &[ARROW] },
    Ban { package: "tiltyard-postgres", all_features: true, families: &[ARROW, AWS_SDK] },
    Ban { package: "tiltyard-rest", all_features: true, families: &[ARROW, AWS_SDK] },
    Ban { package: "tiltyard-table", all_features: true, families: &[AWS_SDK, QUERY_ENGINE] },
    Ban { package: "tiltyard-index", all_features: true, families: &[AWS_SDK, &["lance-file", "tiltyard-table"]] },
    Ban { package: "tiltyard-partition", all_features: true, families: &[AWS_SDK, &["lance-file", "tiltyard-table"]] },
    Ban { package: "tiltyard-input", all_features: true, families: &[&["tiltyard"]] },
    Ban { package: "tiltyard-python", all_features: true, families: &[&["tiltyard-input"]] },
    Ban { package: "tiltyard", all_features: false, families: &[AWS_SDK] },
];

pub(crate) fn run(workspace: &Workspace) -> Result<()> {
    all_pass(BANS.iter().map(|ban| check_ban(workspace, ban)).chain([check_no_table_layer(workspace)]))?;
    check_each_feature(workspace)
}

fn check_ban(workspace: &Workspace, ban: &Ban) -> Result<()> {
    let mut cargo = workspace.cargo();
    cargo.args(["tree", "--edges=normal", "--prefix=none", "--package", ban.package]);
    let tree = cargo.args(ban.all_features.then_some("--all-features")).read()?;
    let mut names = tree.lines().skip(1).filter_map(|line| line.split(' ').next());
    let banned = names.find(|name| ban.families.concat().iter().any(|family| is_in_family(name, family)));
    ensure!(banned.is_none(), "{} must not depend on {}", ban.package, banned.unwrap_or_default());
    eprintln!("{} is free of {}", ban.package, ban.families.concat().join(", "));
    Ok(())
}

/// Lance's table layer is what Tiltyard replaces. Only direct dependencies count: `lance-io` needs `lance-namespace`.
fn check_no_table_layer(workspace: &Workspace) -> Result<()> {
    for package in &workspace.packages {
        for dependency in &package.dependencies {
            let name = &dependency.name;
            ensure!(!is_table_layer(name), "{} must not depend on {name}, part of Lance's table layer", package.name);
        }
    }
    Ok(())
}

fn check_each_feature(workspace: &Workspace) -> Result<()> {
    let facade = workspace.package("tiltyard")?;
    // `protoc` is always on, so that the machine needs none. Its own turn checks the facade with nothing else.
    all_pass(facade.features.keys().filter(|name| *name != "default").map(|name| {
        let alone = ["check", "--package=tiltyard", "--no-default-features", "--features=protoc", "--features", name];
        workspace.cargo().args(alone).run()
    }))
}

fn is_table_layer(name: &str) -> bool {
    name == "lance"
        || ["lancedb", "lance-index", "lance-namespace", "lance-table"].iter().any(|f| is_in_family(name, f))
}

fn is_in_family(name: &str, family: &str) -> bool {
    name.strip_prefix(family).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ban_names_the_crate_that_breaks_it() {
        let ban = Ban { package: "xtask", all_features: false, families: &[&["clap"]] };
        let error = check_ban(&Workspace::load().unwrap(), &ban).unwrap_err();
        assert_eq!(error.to_string(), "xtask must not depend on clap");
    }

    #[test]
    fn the_file_codec_is_not_the_table_layer() {
        assert!(["lance", "lancedb", "lance-namespace-impls"].into_iter().all(is_table_layer));
        assert!(!["lance-file", "lance-io", "lancet"].into_iter().any(is_table_layer));
    }
}
