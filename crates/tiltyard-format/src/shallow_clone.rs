//! Manifests that name another table's files.

use crate::{Fragment, Index, Manifest, Result, flags, wire};

const MANIFEST_BASE_PATHS: u32 = 18;
const INDEX_BASE_ID: u32 = 9;
const BASE_PATH_ID: u32 = 1;
const BASE_PATH_IS_TABLE: u32 = 3;
const BASE_PATH_LOCATION: u32 = 4;
const SOURCE: u32 = 1;

impl Manifest {
    /// The same version for a new table, which reads its files from this one, at the URL `source`.
    ///
    /// Fails if Tiltyard could not write this table, since fragments keep only the fields that it knows.
    pub fn shallow_clone(&self, source: &str) -> Result<Self> {
        flags::check_writable(self)?;
        let borrow_fragment = |fragment: Fragment| {
            let mut fragment = fragment.decode()?;
            fragment.files.iter_mut().for_each(|file| file.base_id = Some(SOURCE));
            fragment.deletion_file.iter_mut().for_each(|file| file.base_id = Some(SOURCE));
            Ok(Fragment::from(&fragment))
        };
        let borrow_segment = |segment: &Index| {
            let base_id = wire::varint_field(INDEX_BASE_ID, SOURCE.into());
            Index::from_bytes(wire::replace(segment.as_bytes(), INDEX_BASE_ID, &base_id)?.into())
        };
        let base_path = [
            wire::varint_field(BASE_PATH_ID, SOURCE.into()),
            wire::varint_field(BASE_PATH_IS_TABLE, 1),
            wire::bytes_field(BASE_PATH_LOCATION, source.as_bytes()),
        ];
        let base_paths = wire::bytes_field(MANIFEST_BASE_PATHS, &base_path.concat());
        Ok(Self {
            fragments: self.fragments.iter().map(borrow_fragment).collect::<Result<_>>()?,
            indices: self.indices.iter().map(borrow_segment).collect::<Result<_>>()?,
            reader_flags: self.reader_flags | flags::BASE_PATHS,
            writer_flags: self.writer_flags | flags::BASE_PATHS,
            transaction_file: String::new(),
            inline_transaction: None,
            carried: wire::replace(&self.carried, MANIFEST_BASE_PATHS, &base_paths)?.into(),
            ..self.clone()
        })
    }
}
