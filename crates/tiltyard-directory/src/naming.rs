//! Which names a catalog creates, and what their rows and folders are called.

use sha2::{Digest, Sha256};
use tiltyard_commit::partitioned::{ANCHOR, spec_id};
use tiltyard_commit::{Error, Name, Result};

/// Joins the parts of a name in a row's id.
pub(crate) const DELIMITER: char = '$';
/// Ends the folders that are tables even without a row.
const EXTENSION: &str = ".lance";

/// Leaves room for a prefix within the 255 bytes of a folder's name.
const MAX_ID_BYTES: usize = 240;
/// What separates parts, or means something in a path or URL on some system.
const RESERVED: &str = r#".$/\:*?"<>|%#"#;

/// How the ids of a catalog's rows spell the parts of a name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Spelling {
    /// As they are, so no part can hold the delimiter.
    #[default]
    Literal,
    /// With `%25` for `%` and `%24` for `$`, which sorts as the parts themselves do.
    Escaped,
}

impl Spelling {
    pub(crate) fn write(self, part: &str) -> String {
        match self {
            Self::Literal => part.to_owned(),
            Self::Escaped => part.replace('%', "%25").replace(DELIMITER, "%24"),
        }
    }

    pub(crate) fn read(self, part: &str) -> String {
        match self {
            Self::Literal => part.to_owned(),
            Self::Escaped => part.replace("%24", "$").replace("%25", "%"),
        }
    }

    /// The id of a name's row. Any name that another program can have made has one.
    pub(crate) fn id(self, name: &Name) -> Result<String> {
        let parts: Vec<String> = name.parts().iter().map(|part| self.write(part)).collect();
        if parts.iter().any(|part| part.contains(DELIMITER)) {
            return Err(bad(name, format_args!("it holds {DELIMITER:?}")));
        }
        Ok(parts.join("$"))
    }
}

/// Fails unless a table or a namespace can be given this name.
pub(crate) fn check_new(name: &Name) -> Result<()> {
    let (_, last) = name.split_last().ok_or_else(|| bad(name, "it is empty"))?;
    if let Some(reserved) = last.chars().find(|character| RESERVED.contains(*character)) {
        Err(bad(name, format_args!("it holds {reserved:?}")))
    } else if last.trim() != last {
        Err(bad(name, "it starts or ends with a space"))
    } else if last.starts_with("__") {
        Err(bad(name, "names that start with two underscores are the catalog's own"))
    } else if name.parts().join("$").len() > MAX_ID_BYTES {
        Err(bad(name, format_args!("it is longer than {MAX_ID_BYTES} bytes")))
    } else {
        Ok(())
    }
}

/// The same for the anchor or a partition of the partitioned `table`.
pub(crate) fn check_new_part(name: &Name, table: &Name) -> Result<()> {
    if table.parts().iter().any(|part| spec_id(part).is_some()) {
        return Err(bad(table, "names like v1 are those of partition specs"));
    }
    if *table != Name::ROOT {
        check_new(table)?;
    }
    if name.parts().join("$").len() > MAX_ID_BYTES {
        return Err(bad(
            table,
            "it leaves no room for the names of its partitions: shorten it, or partition by fewer fields",
        ));
    }
    Ok(())
}

fn bad(name: &Name, reason: impl std::fmt::Display) -> Error {
    Error::invalid_input(format!("bad name {:?}: {reason}", name.to_string()))
}

/// The same for all spellings that a case-folding disk takes for one.
pub(crate) fn folded(text: &str) -> String {
    if text.is_ascii() { text.to_ascii_lowercase() } else { text.to_uppercase().to_lowercase() }
}

/// The folder in the root that is this table if there is no row: `name.lance`.
pub(crate) fn plain_folder(name: &Name) -> Option<String> {
    match name.parts() {
        [only] if !only.contains(['/', '\\', DELIMITER]) && only.len() <= MAX_ID_BYTES => {
            Some(format!("{only}{EXTENSION}"))
        }
        _ => None,
    }
}

/// The name by which pylance and LanceDB reach whatever is at this location, whatever the rows say.
pub(crate) fn name_by_folder(location: &str) -> Option<&str> {
    location.strip_suffix(EXTENSION).filter(|name| !name.contains('/'))
}

/// Whether this is the folder that those programs take for the table `name`.
pub(crate) fn is_plain_folder_of(location: &str, name: &Name) -> bool {
    plain_folder(name).as_deref() == Some(location)
}

/// The folders that a new table may get, best first.
///
/// They follow from the name alone, so writers that create one table at once meet in one folder. They hold no
/// combining mark, which some disks merge with its letter, and no character that programs escape differently.
pub(crate) fn folders(name: &Name) -> impl Iterator<Item = String> + Send + use<> {
    let id = name.parts().join("$");
    let is_portable = |character: char| character.is_alphanumeric() || " _-=$".contains(character);
    // pylance and LanceDB would list an anchor that had a plain folder.
    let plain = plain_folder(name).filter(|_| id.chars().all(is_portable) && !is_windows_device(&id) && id != ANCHOR);
    let readable = id.replace(|character| !is_portable(character), "_");
    let prefixed = (0u32..).map(move |attempt| {
        let digest = Sha256::digest(format!("{attempt} {id}"));
        format!("{:08x}_{readable}", u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]))
    });
    plain.into_iter().chain(prefixed)
}

fn is_windows_device(stem: &str) -> bool {
    matches!(
        stem.to_ascii_lowercase().as_bytes(),
        b"con" | b"prn" | b"aux" | b"nul" | [b'c', b'o', b'm', b'0'..=b'9'] | [b'l', b'p', b't', b'0'..=b'9']
    )
}
