//! The made-up AWS account of tests and benchmarks.

use std::process::Command;

pub(crate) const ACCESS_KEY_ID: &str = "test-access-key";
pub(crate) const SECRET_ACCESS_KEY: &str = "test-secret-key";
pub(crate) const REGION: &str = "us-east-1";

/// Replaces the caller's AWS settings with static keys, so that no client looks for real credentials.
pub(crate) fn use_test_account(command: &mut Command) -> &mut Command {
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_of_an_account(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    command.envs([
        ("AWS_ACCESS_KEY_ID", ACCESS_KEY_ID),
        ("AWS_SECRET_ACCESS_KEY", SECRET_ACCESS_KEY),
        ("AWS_REGION", REGION),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_CONFIG_FILE", "no-such-file"),
        ("AWS_SHARED_CREDENTIALS_FILE", "no-such-file"),
    ])
}

fn is_of_an_account(variable: &str) -> bool {
    ["AWS_", "AZURE_", "GOOGLE_", "PG", "TILTYARD_STORE"].iter().any(|prefix| variable.starts_with(prefix))
}
