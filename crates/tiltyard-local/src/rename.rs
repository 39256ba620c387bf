//! Moves a directory with all that is in it.

use std::io::ErrorKind;
use std::path::PathBuf;

use object_store::Result;

use crate::{LocalStore, error, paths, sweep};

impl LocalStore {
    pub(crate) async fn move_directory(&self, from: PathBuf, to: PathBuf, lock: Box<dyn Send>) -> Result<()> {
        self.run(move |store| {
            let _held = lock;
            // A rename replaces no directory that holds others, and on Windows none at all.
            sweep::empty_directories(&store.disk, &to)?;
            let renamed = store.disk.rename(&from, &to);
            store.durable.forget();
            renamed.map_err(|cause| match cause.kind() {
                ErrorKind::DirectoryNotEmpty | ErrorKind::AlreadyExists => error::already_exists(&to),
                _ => error::failed("rename", &from, cause),
            })?;
            let (old, new) = (paths::parent(&from), paths::parent(&to));
            store.make_durable(new)?;
            if old == new { Ok(()) } else { store.make_durable(old) }
        })
        .await
    }
}
