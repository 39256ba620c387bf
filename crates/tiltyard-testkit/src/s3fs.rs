//! A bucket on moto, mounted as a folder.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::{NamedTempFile, TempDir};

use crate::Aws;

/// One machine's `s3fs` mount of a bucket, with a cache of its own. It is unmounted when dropped.
pub struct S3fs {
    daemon: Child,
    folder: TempDir,
    _keys: NamedTempFile,
}

impl S3fs {
    /// Mounts the bucket on a fresh folder.
    pub fn mount(aws: &Aws) -> Self {
        let (folder, mut keys) = (tempfile::tempdir().expect("a folder"), NamedTempFile::new().expect("a file"));
        writeln!(keys, "{}:{}", Aws::ACCESS_KEY_ID, Aws::SECRET_ACCESS_KEY).expect("write the keys");
        let device = || folder.path().metadata().expect("examine the folder").dev();
        let unmounted = device();

        let (url, file) = (aws.endpoint(), keys.path().display());
        let options = format!("url={url},endpoint={},use_path_request_style,passwd_file={file}", Aws::REGION);
        let mut s3fs = Command::new("s3fs");
        aws.configure(&mut s3fs).arg(aws.bucket()).arg(folder.path()).args(["-f", "-o", &options]);
        let mut daemon = s3fs.stdout(Stdio::null()).spawn().expect("start s3fs");
        while device() == unmounted {
            assert!(daemon.try_wait().expect("ask after s3fs").is_none(), "s3fs could not mount the bucket");
            std::thread::sleep(Duration::from_millis(10));
        }
        Self { daemon, folder, _keys: keys }
    }

    /// Where the bucket appears.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Stops the daemon, so that every further call on the mount hangs.
    pub fn freeze(&self) {
        let stopped = Command::new("sh").arg("-c").arg(format!("kill -STOP {}", self.daemon.id())).status();
        assert!(stopped.expect("run kill").success());
    }
}

impl Drop for S3fs {
    fn drop(&mut self) {
        drop(self.daemon.kill());
        drop(self.daemon.wait());
        drop(Command::new("fusermount").args(["-u", "-z"]).arg(self.path()).status());
    }
}
