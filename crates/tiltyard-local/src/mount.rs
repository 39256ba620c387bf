//! Which calls can pick a winner on the file system that a directory is on.
//!
//! A call that works is no proof that it is atomic. A mounted bucket renames by copying, looks for the target in a
//! cache of its own, and may fake a link the same way, so writers on two machines both succeed. No test on one machine
//! shows that. So file systems are known by name, and one that is not known is refused.

use std::io::{self, ErrorKind};
use std::path::Path;

use crate::error::if_present;

/// What a file system is known to do atomically, for everyone who can write to it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(windows, expect(dead_code, reason = "a volume's kind cannot be told there"))]
pub(crate) enum Atomic {
    LinksAndRenames,
    /// It passes calls on to a server or another file system. That may be a bucket, which then declines links.
    Links {
        kind: String,
    },
    Nothing {
        kind: String,
    },
}

impl Atomic {
    /// That of `directory`, or of the nearest directory above it that exists.
    pub(crate) fn at(directory: &Path) -> io::Result<Self> {
        for place in directory.ancestors() {
            if let Some(atomic) = if_present(os::atomic(place))? {
                return Ok(atomic);
            }
        }
        Err(ErrorKind::NotFound.into())
    }

    pub(crate) fn require_links(&self) -> io::Result<()> {
        match self {
            Self::Nothing { kind } => Err(refusal(kind, "is not known to link or rename files atomically")),
            Self::Links { .. } | Self::LinksAndRenames => Ok(()),
        }
    }

    pub(crate) fn require_renames(&self) -> io::Result<()> {
        match self {
            Self::Links { kind } => {
                Err(refusal(kind, "has no hard links, and is not known to rename files atomically"))
            }
            Self::Nothing { .. } | Self::LinksAndRenames => self.require_links(),
        }
    }
}

fn refusal(kind: &str, lack: &str) -> io::Error {
    let message = format!(
        "its file system ({kind}) {lack}, so writers on two machines could both take one version and a commit would \
         be lost. If this is a mounted bucket, use the bucket's own URL (s3://bucket/key, gs://, az://). Otherwise \
         keep the table on another file system or, if there is only ever one writer, pass --commit unsafe"
    );
    io::Error::new(ErrorKind::Unsupported, message)
}

#[cfg(any(target_os = "linux", target_os = "android"))]
mod os {
    use std::io;
    use std::os::unix::fs::MetadataExt;
    use std::path::Path;

    use rustix::fs::{major, minor, statfs};

    use super::Atomic;

    const FUSE: u32 = 0x6573_5546;
    /// File systems in the kernel whose files name no block device, although the kernel or one server decides renames.
    const RENAMING: [u32; 10] = [
        0x9123_683e, // btrfs
        0xca45_1a4e, // bcachefs
        0x2fc1_2fc1, // ZFS
        0x2405_1905, // UBIFS
        0x0102_1994, // tmpfs
        0x8584_58f6, // ramfs
        0x794c_7630, // overlayfs
        0x5dca_2df5, // sdcardfs, Android's storage before version 11
        0xff53_4d42, // CIFS
        0xfe53_4d42, // SMB2
    ];
    /// FUSE file systems whose hard links are real ones, of their own or of whatever they stand on.
    const LINKING: [&str; 17] = [
        "bindfs",
        "ceph",
        "ceph-fuse",
        "dfuse",
        "encfs",
        "fuse-overlayfs",
        "glusterfs",
        "gocryptfs",
        "grpcfuse",
        "juicefs",
        "lizardfs",
        "mergerfs",
        "mfs",
        "osxfs",
        "shfs",
        "sshfs",
        "virtiofs",
    ];

    pub(super) fn atomic(place: &Path) -> io::Result<Atomic> {
        let device = place.metadata()?.dev();
        // Only this kernel writes to a block device, and it takes renames in turn. That holds under FUSE too.
        if major(device) != 0 {
            return Ok(Atomic::LinksAndRenames);
        }
        // The field's type differs between architectures. Magic numbers have 32 bits on all of them.
        let magic = i128::from(statfs(place)?.f_type) as u32;
        Ok(match magic {
            FUSE => {
                let mounts = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
                of_fuse(&String::from_utf8_lossy(&mounts), &format!("0:{}", minor(device)))
            }
            _ if RENAMING.contains(&magic) => Atomic::LinksAndRenames,
            _ => Atomic::Links { kind: format!("of type {magic:#x}") },
        })
    }

    /// A device has one line for each place where it is mounted.
    fn of_fuse(mountinfo: &str, device: &str) -> Atomic {
        let mounts = mountinfo.lines().filter_map(|line| {
            let (mount, file_system) = line.split_once(" - ")?;
            let (mut mount, mut file_system) = (mount.split(' ').skip(2), file_system.split(' '));
            mount.next().filter(|found| *found == device)?;
            Some((mount.nth(1)?, file_system.next()?, file_system.next()?))
        });
        let mut kind = "fuse";
        for (place, found, source) in mounts {
            // Android's shared storage has no name of its own.
            if place.starts_with("/storage/") && (found, source) == ("fuse", "/dev/fuse") {
                return Atomic::LinksAndRenames;
            }
            kind = found;
        }
        match LINKING.contains(&kind.trim_start_matches("fuse.")) {
            true => Atomic::Links { kind: kind.into() },
            false => Atomic::Nothing { kind: kind.into() },
        }
    }

    #[cfg(test)]
    mod tests {
        use super::*;

        #[test]
        fn a_fuse_mount_is_known_by_its_own_lines() {
            let mountinfo = "\
                50 32 0:44 / /mnt/a\\040-\\040b rw,nosuid - fuse.s3fs s3fs rw,user_id=0\n\
                51 32 0:4 / /mnt/user/0/emulated rw shared:38 - fuse /dev/fuse rw,allow_other\n\
                52 32 0:4 / /storage/emulated rw master:38 - fuse /dev/fuse rw,allow_other\n\
                53 32 0:45 / /storage/bucket rw - fuse.rclone remote: rw\n\
                54 32 0:46 / /mnt/blob rw - fuse /dev/fuse rw\n\
                55 32 0:47 / /host rw - virtiofs share rw\n\
                56 32 0:48 / /far rw - fuse.sshfs me@far: rw\n\
                torn - line";
            let (links, nothing) =
                (|kind: &str| Atomic::Links { kind: kind.into() }, |kind: &str| Atomic::Nothing { kind: kind.into() });
            for (device, atomic) in [
                ("0:44", nothing("fuse.s3fs")),
                ("0:4", Atomic::LinksAndRenames),
                ("0:45", nothing("fuse.rclone")),
                ("0:46", nothing("fuse")),
                ("0:47", links("virtiofs")),
                ("0:48", links("fuse.sshfs")),
                ("0:49", nothing("fuse")),
            ] {
                assert_eq!(of_fuse(mountinfo, device), atomic, "{device}");
            }
        }
    }
}

#[cfg(any(target_vendor = "apple", target_os = "freebsd"))]
mod os {
    use std::io;
    use std::path::Path;

    use super::Atomic;

    const RENAMING: [&str; 9] = ["apfs", "exfat", "hfs", "msdos", "msdosfs", "smbfs", "tmpfs", "ufs", "zfs"];

    pub(super) fn atomic(place: &Path) -> io::Result<Atomic> {
        let name = rustix::fs::statfs(place)?.f_fstypename;
        let kind: String = name.iter().take_while(|byte| **byte != 0).map(|byte| char::from(*byte as u8)).collect();
        Ok(match kind.as_str() {
            known if RENAMING.contains(&known) => Atomic::LinksAndRenames,
            fuse if fuse.contains("fuse") => Atomic::Nothing { kind },
            _ => Atomic::Links { kind },
        })
    }
}

#[cfg(not(any(target_os = "linux", target_os = "android", target_vendor = "apple", target_os = "freebsd")))]
mod os {
    use std::io;
    use std::path::Path;

    use super::Atomic;

    /// On Windows a mounted bucket may call itself NTFS, and exFAT has only its renames.
    pub(super) fn atomic(_: &Path) -> io::Result<Atomic> {
        Ok(if cfg!(windows) { Atomic::LinksAndRenames } else { Atomic::Links { kind: "of an unknown kind".into() } })
    }
}
