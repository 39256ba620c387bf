//! The token of a server that was given none, in a file that only the server's owner can read.
//!
//! Each start makes a new one, so whoever listens at that address in between is shown nothing of use.

use std::net::SocketAddr;
use std::path::PathBuf;

/// Where the token of the server at `address` is kept.
fn path(address: SocketAddr) -> Option<PathBuf> {
    let name = format!("{}-{}", address.ip().to_canonical(), address.port()).replace(':', "_");
    Some(std::env::home_dir()?.join(".tiltyard").join("tokens").join(name))
}

/// The token of this user's server at `address`, if there is one.
pub(crate) fn find(address: SocketAddr) -> Option<String> {
    std::fs::read_to_string(path(address)?).ok()
}

#[cfg(feature = "server")]
pub(crate) use file::TokenFile;

#[cfg(feature = "server")]
mod file {
    use std::io::{self, Write};
    use std::net::SocketAddr;
    use std::path::{Path, PathBuf};

    use tiltyard_commit::{Error, Result};

    /// A new token. Dropping it removes its file.
    pub(crate) struct TokenFile {
        pub(crate) path: PathBuf,
        pub(crate) secret: String,
    }

    impl TokenFile {
        pub(crate) fn create(address: SocketAddr) -> Result<Self> {
            let refusal = |cause: &dyn std::fmt::Display| {
                Error::invalid_input(format!(
                    "cannot keep the server's token: {cause}. Give it tokens (--tokens), or say that every account on \
                     this machine may change the catalog (--allow-unauthenticated)"
                ))
            };
            let path = super::path(address).ok_or_else(|| refusal(&"this user has no home directory"))?;
            let secret = format!("{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>());
            write_private(&path, &secret).map_err(|cause| refusal(&format_args!("{}: {cause}", path.display())))?;
            Ok(Self { path, secret })
        }
    }

    impl Drop for TokenFile {
        fn drop(&mut self) {
            // A server that stops frees its address first, so the file may be its successor's by now.
            if std::fs::read_to_string(&self.path).is_ok_and(|secret| secret == self.secret) {
                _ = std::fs::remove_file(&self.path);
            }
        }
    }

    fn write_private(path: &Path, secret: &str) -> io::Result<()> {
        let directory = path.parent().unwrap_or(path);
        std::fs::create_dir_all(directory)?;
        // On Unix it has mode 0600 from the start. On Windows a home directory is private.
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::mode(&file.as_file().metadata()?) & 0o077 != 0 {
            return Err(io::Error::other("this file system lets other users read it"));
        }
        file.write_all(secret.as_bytes())?;
        Ok(file.persist(path).map(drop)?)
    }
}
