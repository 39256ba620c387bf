//! Groups entries by partition, in bounded memory.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use tiltyard_commit::{Error, Result};

use super::{Ivf, blocking};
use crate::Resources;

/// Row addresses, and for each the bytes that stand for its vector, one after the other.
#[derive(Default)]
pub(super) struct Entries {
    pub(super) addresses: Vec<u64>,
    pub(super) bytes: Vec<u8>,
}

pub(super) struct Shuffle<'a> {
    resources: &'a Resources,
    entry_bytes: usize,
    /// By partition: each entry after its address.
    held: Vec<Vec<u8>>,
    held_bytes: usize,
    spill: Option<Arc<File>>,
    spill_bytes: u64,
    /// By partition: where its runs are in the spill, and how long.
    spilled: Vec<Vec<(u64, usize)>>,
}

impl<'a> Shuffle<'a> {
    pub(super) fn new(model: &Ivf, resources: &'a Resources) -> Self {
        let (held, spilled) = (vec![Vec::new(); model.partitions()], vec![Vec::new(); model.partitions()]);
        Self { resources, entry_bytes: model.entry_bytes(), held, held_bytes: 0, spill: None, spill_bytes: 0, spilled }
    }

    pub(super) async fn add(&mut self, partitions: &[usize], entries: &Entries) -> Result<()> {
        let entries = entries.addresses.iter().zip(entries.bytes.chunks_exact(self.entry_bytes));
        for (partition, (address, entry)) in partitions.iter().zip(entries) {
            let held = &mut self.held[*partition];
            self.held_bytes -= held.capacity();
            held.extend_from_slice(&address.to_le_bytes());
            held.extend_from_slice(entry);
            self.held_bytes += held.capacity();
        }
        if self.held_bytes > self.resources.memory_bytes { self.spill().await } else { Ok(()) }
    }

    async fn spill(&mut self) -> Result<()> {
        let runs: Vec<Vec<u8>> = self.held.iter_mut().map(std::mem::take).collect();
        for (run, spilled) in runs.iter().zip(&mut self.spilled).filter(|(run, _)| !run.is_empty()) {
            spilled.push((self.spill_bytes, run.len()));
            self.spill_bytes += run.len() as u64;
        }
        let (file, directory) = (self.spill.clone(), self.resources.spill_directory.clone());
        let written = blocking(move || {
            let file = file.map_or_else(|| tempfile::tempfile_in(directory).map(Arc::new), Ok)?;
            let mut writer = BufWriter::new(file.clone());
            runs.iter().try_for_each(|run| writer.write_all(run)).and_then(|()| writer.flush()).map(|()| file)
        });
        (self.spill, self.held_bytes) = (Some(written.await?.map_err(|cause| self.failed(&cause))?), 0);
        Ok(())
    }

    /// The entries of one partition, in the order in which they came. None may be added afterwards.
    pub(super) async fn take(&mut self, partition: usize) -> Result<Entries> {
        let (runs, mut records) = (std::mem::take(&mut self.spilled[partition]), Vec::new());
        if let Some(mut file) = self.spill.clone() {
            let read = blocking(move || {
                for (start, length) in runs {
                    records.resize(records.len() + length, 0);
                    let end = records.len();
                    file.seek(SeekFrom::Start(start)).and_then(|_| file.read_exact(&mut records[end - length..]))?;
                }
                Ok(records)
            });
            records = read.await?.map_err(|cause| self.failed(&cause))?;
        }
        records.append(&mut std::mem::take(&mut self.held[partition]));
        let mut entries = Entries::default();
        for (address, entry) in records.chunks_exact(8 + self.entry_bytes).filter_map(<[u8]>::split_first_chunk) {
            entries.addresses.push(u64::from_le_bytes(*address));
            entries.bytes.extend_from_slice(entry);
        }
        Ok(entries)
    }

    fn failed(&self, cause: &io::Error) -> Error {
        Error::storage(format!("cannot spill vectors to {}: {cause}", self.resources.spill_directory.display()))
    }
}
