//! Manifests that name another table's files.

use crate::{Error, Fragment, Index, Manifest, Result, flags, pb};

impl Manifest {
    /// The same version for a new table, which reads its files from this one, at the URL `source`. The new base path
    /// comes last.
    ///
    /// Fails if Tiltyard could not write this table, since fragments keep only the fields that it knows.
    pub fn shallow_clone(&self, source: &str) -> Result<Self> {
        flags::check_writable(self)?;
        let id = self.base_paths.iter().map(|base| base.id).max().map_or(Some(0), |highest| highest.checked_add(1));
        let id = id.ok_or_else(|| Error::corrupt("the id of a base path is out of range"))?;
        let borrow_fragment = |fragment: Fragment| {
            let mut fragment = fragment.decode()?;
            fragment.files.iter_mut().for_each(|file| _ = file.base_id.get_or_insert(id));
            fragment.deletion_file.iter_mut().for_each(|file| _ = file.base_id.get_or_insert(id));
            Ok(Fragment::from(&fragment))
        };
        let borrow_segment = |segment: &Index| segment.with_base_id(segment.metadata().base_id.unwrap_or(id));
        let source = pb::BasePath { id, name: self.branch.clone(), is_dataset_root: true, path: source.into() };
        Ok(Self {
            fragments: self.fragments.iter().map(borrow_fragment).collect::<Result<_>>()?,
            indices: self.indices.iter().map(borrow_segment).collect::<Result<_>>()?,
            reader_flags: self.reader_flags | flags::BASE_PATHS,
            writer_flags: self.writer_flags | flags::BASE_PATHS,
            base_paths: self.base_paths.iter().cloned().chain([source]).collect(),
            branch: None,
            transaction_file: String::new(),
            inline_transaction: None,
            ..self.clone()
        })
    }
}
