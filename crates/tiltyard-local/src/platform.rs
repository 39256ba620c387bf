//! The calls that differ between Unix and Windows.

use std::io;
use std::path::Path;

pub(crate) use os::*;

/// Renames `from` unless `to` exists: `RENAME_NOREPLACE`, `RENAME_EXCL` or `MoveFileExW`.
pub(crate) fn rename_exclusive(from: &Path, to: &Path) -> io::Result<()> {
    let mut source = tempfile::TempPath::try_from_path(unabridged(from))?;
    source.disable_cleanup(true);
    source.persist_noclobber(unabridged(to)).map_err(|failure| failure.error)
}

/// Whether the file system may be declining this kind of call altogether. Android and exFAT say so with permission
/// errors, so this is only asked in a directory where we have just created a file.
pub(crate) fn is_declined(error: &io::Error) -> bool {
    is_unimplemented(error) || error.kind() == io::ErrorKind::PermissionDenied
}

#[cfg(unix)]
mod os {
    use std::ffi::OsStr;
    use std::fs::{File, Metadata, OpenOptions};
    use std::io;
    use std::os::unix::fs::{FileExt, MetadataExt};
    use std::path::Path;

    use rustix::fs::{AtFlags, unlinkat};
    use rustix::io::Errno;

    /// One directory, whatever becomes of its name.
    pub(crate) struct Directory(File);

    impl Directory {
        pub(crate) fn open(path: &Path) -> io::Result<Self> {
            File::open(path).map(Self)
        }

        pub(crate) fn remove_file(&self, name: &OsStr) -> io::Result<()> {
            Ok(unlinkat(&self.0, name, AtFlags::empty())?)
        }
    }

    pub(crate) fn is_unimplemented(error: &io::Error) -> bool {
        let codes = [Errno::NOSYS, Errno::NOTSUP, Errno::OPNOTSUPP, Errno::INVAL, Errno::XDEV, Errno::MLINK];
        error.kind() == io::ErrorKind::Unsupported || Errno::from_io_error(error).is_some_and(|e| codes.contains(&e))
    }

    pub(super) fn unabridged(path: &Path) -> &Path {
        path
    }

    pub(crate) fn read_at(file: &File, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut buffer = Vec::new();
        buffer.try_reserve_exact(length)?;
        while buffer.len() < length {
            let position = offset + buffer.len() as u64;
            match rustix::io::pread(file, rustix::buffer::spare_capacity(&mut buffer), position) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(_) | Err(Errno::INTR) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        buffer.truncate(length);
        Ok(buffer)
    }

    pub(crate) fn write_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
        file.write_all_at(bytes, offset)
    }

    pub(crate) fn sync_file(file: &File) -> io::Result<()> {
        match file.sync_all() {
            // On macOS `sync_all` is F_FULLFSYNC, which network and foreign file systems lack.
            Err(error) if is_unimplemented(&error) || Errno::from_io_error(&error) == Some(Errno::NOTTY) => {
                Ok(rustix::fs::fsync(file)?)
            }
            other => other,
        }
    }

    pub(crate) fn sync_directory(directory: &Path) -> io::Result<()> {
        match sync_file(&File::open(directory)?) {
            Err(error) if is_unimplemented(&error) => Ok(()),
            other => other,
        }
    }

    /// Closes the file and reports the write errors that network file systems hold back until then.
    pub(crate) fn close(file: File) -> io::Result<()> {
        Ok(nix::unistd::close(file)?)
    }

    /// The device and inode numbers.
    pub(crate) fn file_id(metadata: &Metadata) -> (u64, u64) {
        (metadata.dev(), metadata.ino())
    }

    pub(crate) fn has_second_name(path: &Path) -> bool {
        path.metadata().is_ok_and(|metadata| metadata.nlink() == 2)
    }

    pub(crate) fn open_lock_file(path: &Path) -> io::Result<File> {
        match OpenOptions::new().write(true).create(true).truncate(false).open(path) {
            // Another user of a shared directory made it. Reading is enough to lock it.
            Err(denied) if denied.kind() == io::ErrorKind::PermissionDenied => File::open(path).map_err(|_| denied),
            other => other,
        }
    }
}

#[cfg(windows)]
mod os {
    use std::ffi::OsStr;
    use std::fs::{File, Metadata, OpenOptions};
    use std::io;
    use std::os::windows::fs::{FileExt, OpenOptionsExt};
    use std::path::{Path, PathBuf};

    const ERROR_INVALID_FUNCTION: i32 = 1;
    const ERROR_NOT_SAME_DEVICE: i32 = 17;
    const ERROR_NOT_SUPPORTED: i32 = 50;
    const ERROR_INVALID_PARAMETER: i32 = 87;
    const FILE_FLAG_BACKUP_SEMANTICS: u32 = 0x0200_0000;
    const FILE_SHARE_READ_AND_WRITE: u32 = 0x3;

    /// The standard library has no calls relative to a handle here, so this is only a name.
    pub(crate) struct Directory(PathBuf);

    impl Directory {
        pub(crate) fn open(path: &Path) -> io::Result<Self> {
            Ok(Self(path.to_owned()))
        }

        pub(crate) fn remove_file(&self, name: &OsStr) -> io::Result<()> {
            std::fs::remove_file(self.0.join(name))
        }
    }

    pub(crate) fn is_unimplemented(error: &io::Error) -> bool {
        let codes = [ERROR_INVALID_FUNCTION, ERROR_NOT_SAME_DEVICE, ERROR_NOT_SUPPORTED, ERROR_INVALID_PARAMETER];
        error.kind() == io::ErrorKind::Unsupported || error.raw_os_error().is_some_and(|code| codes.contains(&code))
    }

    /// The `\\?\` spelling, which calls made outside the standard library need beyond 260 characters.
    pub(super) fn unabridged(path: &Path) -> PathBuf {
        match (path.parent().map(Path::canonicalize), path.file_name()) {
            (Some(Ok(directory)), Some(name)) => directory.join(name),
            _ => path.to_owned(),
        }
    }

    pub(crate) fn read_at(file: &File, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut buffer = Vec::new();
        buffer.try_reserve_exact(length)?;
        buffer.resize(length, 0);
        let mut filled = 0;
        while filled < length {
            match file.seek_read(&mut buffer[filled..], offset + filled as u64)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                read => filled += read,
            }
        }
        Ok(buffer)
    }

    pub(crate) fn write_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut done = 0;
        while done < bytes.len() {
            match file.seek_write(&bytes[done..], offset + done as u64)? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => done += written,
            }
        }
        Ok(())
    }

    pub(crate) fn sync_file(file: &File) -> io::Result<()> {
        file.sync_all()
    }

    pub(crate) fn sync_directory(directory: &Path) -> io::Result<()> {
        let handle = OpenOptions::new().write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(directory);
        match handle.and_then(|handle| handle.sync_all()) {
            Err(error) if super::is_declined(&error) => Ok(()),
            other => other,
        }
    }

    pub(crate) fn close(file: File) -> io::Result<()> {
        drop(file);
        Ok(())
    }

    /// The standard library gives no file ids on Windows, so all files look alike.
    pub(crate) fn file_id(_: &Metadata) -> (u64, u64) {
        (0, 0)
    }

    pub(crate) fn has_second_name(_: &Path) -> bool {
        false
    }

    /// Opens the file so that nobody can delete it meanwhile.
    pub(crate) fn open_lock_file(path: &Path) -> io::Result<File> {
        OpenOptions::new().write(true).create(true).truncate(false).share_mode(FILE_SHARE_READ_AND_WRITE).open(path)
    }
}
