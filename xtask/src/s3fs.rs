//! Whether the tests can mount a bucket, which each does for itself.

use std::fs::File;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::CommandExt;

pub(crate) fn check() -> Result<()> {
    let needs = "it needs Linux, the s3fs package and /dev/fuse";
    Command::new("s3fs").arg("--version").read().context(needs)?;
    File::options().read(true).write(true).open("/dev/fuse").map(drop).context(needs)
}
